#include "tools/predict/predictor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "algorithms/names.hpp"

namespace meshccl::predict {
namespace {

double busiest(const std::vector<double>& busy) {
  return busy.empty() ? 0 : *std::max_element(busy.begin(), busy.end());
}

// Pairs each member with the next, since a broadcast between two moves what a send does.
Partition neighbours_in(const Partition& groups) {
  Partition pairs;
  for (const std::vector<Rank>& members : groups) {
    for (std::size_t i = 1; i < members.size(); ++i) pairs.push_back({members[i - 1], members[i]});
  }
  return pairs;
}

}  // namespace

Predictor::Predictor(const Topology& topology, PlannerOptions options)
    : network_(std::make_shared<const Network>(build_network(topology))),
      cables_(topology.cables.size()),
      options_(std::move(options)),
      everyone_(network_->ranks()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
}

Planner& Predictor::planner(const std::vector<Rank>& members) {
  return planners_.try_emplace(members, network_, members, options_).first->second;
}

Sample Predictor::group_call(const std::vector<Rank>& members, Collective collective,
                             std::uint64_t bytes, std::vector<double>* busy) {
  const std::uint64_t unit =
      sizeof(float) * blocks_in_size(collective, static_cast<int>(members.size()));
  const std::uint64_t elements = (bytes + unit - 1) / unit;
  const Choice choice = planner(members).choose(collective, 0, elements, sizeof(float));
  const Plan& plan = *choice.plan;
  if (busy != nullptr) {
    const auto block_bits = static_cast<double>(8 * elements * sizeof(float));
    *busy = {choice.loads->begin(), choice.loads->end()};
    for (std::size_t i = 0; i < busy->size(); ++i) {
      (*busy)[i] *= block_bits / static_cast<double>(network_->resources[i].speed);
    }
  }
  return {bytes, choice.seconds, fmt::format("{} ({})", name_of(plan.algorithm), plan.variant),
          plan.steps};
}

Sample Predictor::call(Collective collective, std::uint64_t bytes, std::vector<double>* busy) {
  return group_call(everyone_, collective, bytes, busy);
}

Sample Predictor::send(Rank from, Rank to, std::uint64_t bytes) {
  return group_call({from, to}, Collective::Broadcast, bytes, nullptr);
}

double Predictor::bound_gbps(Collective collective) {
  return planner(everyone_).bound(collective, 0) / 1e9;
}

double Predictor::call_at_once(const Partition& groups, const WorkloadCall& call,
                               std::vector<double>& busy) {
  const bool is_send = call.collective == Collective::Send;
  double slowest = 0;
  double busiest_alone = 0;
  for (const std::vector<Rank>& members : is_send ? neighbours_in(groups) : groups) {
    if (members.size() < 2) continue;
    std::vector<double> alone;
    const Sample sample =
        group_call(members, is_send ? Collective::Broadcast : call.collective, call.bytes, &alone);
    slowest = std::max(slowest, sample.seconds);
    busiest_alone = std::max(busiest_alone, busiest(alone));
    for (std::size_t i = 0; i < alone.size(); ++i) busy[i] += alone[i];
  }
  return slowest + busiest(busy) - busiest_alone;
}

StepTime Predictor::step(const Workload& workload, int ranks, std::vector<double>* busy) {
  std::vector<double> call_seconds;
  for (const WorkloadCall& call : workload.calls) {
    std::vector<double> used(network_->resources.size());
    call_seconds.push_back(call_at_once(workload.partition(call.group, ranks), call, used));
    if (busy == nullptr) continue;
    busy->resize(used.size());
    for (std::size_t i = 0; i < used.size(); ++i) {
      (*busy)[i] += used[i] * static_cast<double>(call.count);
    }
  }
  return add_up_step(workload, ranks, std::move(call_seconds));
}

Loads Predictor::loads(const std::vector<double>& busy, double seconds) const {
  const double most = busiest(busy);
  if (most == 0) return {std::vector<double>(cables_), "none"};
  Loads loads;
  for (std::size_t cable = 0; cable < cables_; ++cable) {
    loads.cables.push_back(std::max(busy[2 * cable], busy[2 * cable + 1]) / seconds);
  }
  // Of those that tie, name a cap or a bus before a cable: more cables would not help.
  const auto is_full = [&](double time) { return time >= 0.97 * most; };
  const auto caps = busy.begin() + static_cast<std::ptrdiff_t>(2 * cables_);
  auto named = std::max_element(caps, busy.end());
  if (named == busy.end() || !is_full(*named)) named = std::max_element(busy.begin(), busy.end());
  const auto more = std::count_if(busy.begin(), busy.end(), is_full) - 1;
  loads.bottleneck = network_->resources[named - busy.begin()].name +
                     (more > 0 ? fmt::format(" (+{} alike)", more) : "");
  return loads;
}

}  // namespace meshccl::predict
