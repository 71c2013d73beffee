#include "tools/compare/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace meshccl::compare {
namespace {

void predict_scaling(const predict::Workload& workload, predict::Predictor& predictor,
                     ComparedWiring& wiring, report::Progress& progress) {
  const int all = wiring.topology.ranks();
  wiring.scaling = {
      {1, predict::add_up_step(workload, 1, std::vector<double>(workload.calls.size()))}};
  for (int ranks = 2; ranks <= all; ++ranks) {
    const bool shown = ranks <= 8 || std::has_single_bit(static_cast<unsigned>(ranks));
    if (ranks < all && (!shown || !workload.misfit(ranks).empty())) continue;
    progress.now(fmt::format("{}: {} on {} ranks", wiring.topology.name, workload.name, ranks));
    wiring.scaling.push_back({ranks, predictor.step(workload, ranks)});
  }
}

void predict_wiring(const Comparison& comparison, ComparedWiring& wiring,
                    report::Progress& progress) {
  predict::Predictor predictor(wiring.topology, {.costs = comparison.costs});
  if (comparison.workload) predict_scaling(*comparison.workload, predictor, wiring, progress);
  std::vector<double> busy;
  for (const std::uint64_t bytes : comparison.sizes) {
    progress.now(fmt::format("{}: simulating {}", wiring.topology.name, report::show_bytes(bytes)));
    wiring.samples.push_back(predictor.call(comparison.collective, bytes,
                                            bytes == comparison.sizes.back() ? &busy : nullptr));
  }
  wiring.loads = predictor.loads(busy, wiring.samples.back().seconds);
  wiring.bound_gbps = predictor.bound_gbps(comparison.collective);
  wiring.all_to_all = predictor.call(Collective::AllToAll, kExpertExchangeBytes);
  if (comparison.model) {
    progress.now(
        fmt::format("{}: simulating {}", wiring.topology.name, comparison.model->shape.name));
    wiring.model_splits =
        predict::predict_model(*comparison.model, predictor, wiring.topology.ranks());
  }
  Topology uncapped = wiring.topology;
  for (Node& node : uncapped.nodes) node.cap = 0;
  if (uncapped != wiring.topology) {
    wiring.uncapped_bound_gbps = predict::Predictor(uncapped, {}).bound_gbps(comparison.collective);
  }
  for (const Measurement& measurement : wiring.measurements) {
    std::vector<predict::Sample>& beside = wiring.beside_measurements.emplace_back();
    for (const predict::Sample& sample : measurement.samples) {
      beside.push_back(predictor.call(measurement.collective, sample.bytes));
    }
  }
  wiring.loss = worst_cable_loss(wiring.topology, comparison.costs, comparison.collective,
                                 comparison.sizes.front(), comparison.sizes.back(), progress);
}

void add_crossover(std::vector<Crossover>& crossovers, std::uint64_t bytes,
                   const std::string& what) {
  if (crossovers.empty() || crossovers.back().what != what) crossovers.push_back({bytes, what});
}

}  // namespace

std::string Measurement::label() const {
  if (origin == Origin::Cluster) return fmt::format("measured ({})", source);
  return fmt::format("measured ({}, {})", source,
                     origin == Origin::LabLatency ? "CPU and hops only" : "scaled to full speed");
}

void predict(Comparison& comparison, report::Progress& progress) {
  for (ComparedWiring& wiring : comparison.wirings) predict_wiring(comparison, wiring, progress);
}

std::vector<Crossover> algorithm_crossovers(const ComparedWiring& wiring) {
  std::vector<Crossover> crossovers;
  for (const predict::Sample& sample : wiring.samples)
    add_crossover(crossovers, sample.bytes, sample.algorithm);
  return crossovers;
}

std::vector<Crossover> wiring_crossovers(const Comparison& comparison) {
  std::vector<Crossover> crossovers;
  for (std::size_t i = 0; i < comparison.sizes.size(); ++i) {
    double least = HUGE_VAL;
    for (const ComparedWiring& wiring : comparison.wirings) {
      least = std::min(least, wiring.samples[i].seconds);
    }
    std::string names;
    std::size_t equals = 0;
    for (const ComparedWiring& wiring : comparison.wirings) {
      if (wiring.samples[i].seconds > 1.03 * least) continue;
      names += (equals++ == 0 ? "" : " = ") + wiring.topology.name;
    }
    add_crossover(crossovers, comparison.sizes[i],
                  equals > 1 && equals == comparison.wirings.size() ? "all equal" : names);
  }
  return crossovers;
}

}  // namespace meshccl::compare
