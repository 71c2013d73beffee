#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "algorithms/names.hpp"
#include "tools/compare/comparison.hpp"
#include "tools/compare/recommendation.hpp"
#include "tools/predict/assumptions.hpp"
#include "tools/report/pictures.hpp"
#include "topology/units.hpp"

namespace meshccl::compare {
namespace {

using report::Section;
using report::show_bytes;
using report::show_number;
using report::show_seconds;

std::string show_crossovers(const std::vector<Crossover>& crossovers) {
  std::string text;
  for (const Crossover& crossover : crossovers) {
    text += fmt::format("{}from {}, {}", text.empty() ? "" : "; ", show_bytes(crossover.bytes),
                        crossover.what);
  }
  return text + '.';
}

std::string show_loss(const ComparedWiring& wiring) {
  const CableLoss& loss = wiring.loss;
  if (loss.cable.empty()) return "-";
  if (loss.disconnects) return "splits the cluster";
  return fmt::format("{}, {} Gbit/s ({:.0f}%)", show_seconds(loss.small.seconds),
                     show_number(loss.large.gbps()),
                     100 * loss.large.gbps() / wiring.samples.back().gbps());
}

std::string show_cap(const Topology& topology) {
  Speed cap = 0;
  for (const Node& node : topology.nodes) {
    if (node.cap != 0 && (cap == 0 || node.cap < cap)) cap = node.cap;
  }
  return cap == 0 ? "none" : format_speed(cap);
}

// Builds the sections, most of which have a column for each wiring.
class ComparisonReport {
 public:
  explicit ComparisonReport(const Comparison& comparison)
      : comparison_(comparison), wirings_(comparison.wirings) {}

  report::Report build() const {
    report::Report report{fmt::format("{} on ", name_of(comparison_.collective))};
    for (const ComparedWiring& wiring : wirings_) {
      report.title += (&wiring == &wirings_.front() ? "" : ", ") + wiring.topology.name;
    }
    report.sections = {verdict(), plots(), summary()};
    if (comparison_.workload) report.sections.push_back(workload(*comparison_.workload));
    if (comparison_.model) report.sections.push_back(model(*comparison_.model));
    report.sections.push_back(by_size());
    report.sections.push_back(algorithms());
    for (const ComparedWiring& wiring : wirings_) {
      for (std::size_t i = 0; i < wiring.measurements.size(); ++i) {
        report.sections.push_back(measured(wiring, i));
      }
    }
    report.sections.push_back(assumptions());
    report.sections.push_back({"Recommendation (simulated)", recommend(comparison_).sentences});
    for (const ComparedWiring& wiring : wirings_) report.sections.push_back(cable_loads(wiring));
    return report;
  }

 private:
  using Cell = std::function<std::string(const ComparedWiring&)>;

  std::vector<std::string> row(const std::string& heading, const Cell& cell) const {
    std::vector<std::string> cells = {heading};
    for (const ComparedWiring& wiring : wirings_) cells.push_back(cell(wiring));
    return cells;
  }
  report::Table table(const std::string& heading) const {
    return {row(heading, [](const auto& w) { return w.topology.name; })};
  }

  std::string bandwidth_verdict() const {
    const auto [least, most] = std::minmax_element(
        wirings_.begin(), wirings_.end(), [](const ComparedWiring& a, const ComparedWiring& b) {
          return a.bound_gbps < b.bound_gbps;
        });
    if (most->bound_gbps > 1.02 * least->bound_gbps) {
      return fmt::format("Bandwidth differs: the bound is {} Gbit/s on {} and {} on {}.",
                         show_number(most->bound_gbps), most->topology.name,
                         show_number(least->bound_gbps), least->topology.name);
    }
    std::string text = fmt::format("Bandwidth is equal: the bound is {} Gbit/s on each",
                                   show_number(least->bound_gbps));
    for (const ComparedWiring& wiring : wirings_) {
      if (wiring.uncapped_bound_gbps <= 1.02 * wiring.bound_gbps) continue;
      return text + fmt::format(", because of the {} cap on a node.", show_cap(wiring.topology));
    }
    return text + '.';
  }

  Section verdict() const {
    Section section{"", {"Figures are predicted by the simulator, unless marked as measured."}};
    if (wirings_.size() > 1) {
      std::string latency = fmt::format("Latency at {}:", show_bytes(comparison_.sizes.front()));
      for (const ComparedWiring& wiring : wirings_) {
        latency += fmt::format(" {} on {}{}", show_seconds(wiring.samples.front().seconds),
                               wiring.topology.name, &wiring == &wirings_.back() ? '.' : ',');
      }
      section.text.push_back(bandwidth_verdict());
      section.text.push_back(latency);
    }
    for (const ComparedWiring& wiring : wirings_) {
      const Topology& topology = wiring.topology;
      if (!topology.note.empty()) section.text.push_back(topology.name + ": " + topology.note);
      section.figures.push_back(report::wiring_figure(
          topology, wiring.loads.cables,
          fmt::format("Speed and predicted load at {}; darker is busier. Node cap: {}.",
                      show_bytes(comparison_.sizes.back()), show_cap(topology))));
    }
    return section;
  }

  Section summary() const {
    Section section{"Summary (predicted)", {}, {}, table("")};
    const auto add = [&](const std::string& heading, const Cell& cell) {
      section.table.rows.push_back(row(heading, cell));
    };
    add("ranks, cables",
        [](const auto& w) { return fmt::format("{}, {}", w.topology.ranks(), w.loss.cables); });
    add("node cap", [](const auto& w) { return show_cap(w.topology); });
    add("time at " + show_bytes(comparison_.sizes.front()),
        [](const auto& w) { return show_seconds(w.samples.front().seconds); });
    add("Gbit/s at " + show_bytes(comparison_.sizes.back()), [&](const auto& w) {
      const double rate = w.samples.back().gbps();
      return fmt::format(
          "{} (bus {})", show_number(rate),
          show_number(rate * bus_factor(comparison_.collective, w.topology.ranks())));
    });
    add("bound, Gbit/s", [](const auto& w) { return show_number(w.bound_gbps); });
    if (std::any_of(wirings_.begin(), wirings_.end(),
                    [](const auto& w) { return w.uncapped_bound_gbps > 0; })) {
      add("  without the cap",
          [](const auto& w) { return show_number(std::max(w.uncapped_bound_gbps, w.bound_gbps)); });
    }
    add("bottleneck", [](const auto& w) { return w.loads.bottleneck; });
    add("worst cable to lose", [](const ComparedWiring& w) {
      if (w.loss.tried == w.loss.cables) return w.loss.cable.empty() ? "-" : w.loss.cable;
      return fmt::format("{} (of the {} likeliest)", w.loss.cable, w.loss.tried);
    });
    add("  without it", show_loss);
    return section;
  }

  Section plots() const {
    std::vector<report::Series> times;
    std::vector<report::Series> rates;
    const auto add = [&](report::Series series, const std::vector<predict::Sample>& samples,
                         Origin origin) {
      report::Series rate = series;
      for (const predict::Sample& sample : samples) {
        const auto bytes = static_cast<double>(sample.bytes);
        // Beyond this the time is the rate again, and would flatten the differences in latency.
        if (sample.bytes <= 1 << 20 || comparison_.sizes.front() >= 1 << 20) {
          series.points.push_back({bytes, sample.seconds});
        }
        rate.points.push_back({bytes, sample.gbps()});
      }
      if (origin != Origin::LabBandwidth && !series.points.empty()) times.push_back(series);
      if (origin != Origin::LabLatency) rates.push_back(rate);
    };
    for (int i = 0; i < static_cast<int>(wirings_.size()); ++i) {
      const std::string& name = wirings_[i].topology.name;
      add({name + ", predicted", i}, wirings_[i].samples, Origin::Cluster);
      for (const Measurement& one : wirings_[i].measurements) {
        if (one.collective != comparison_.collective) continue;
        add({name + ", " + one.label(), i, true}, one.samples, one.origin);
      }
    }
    const report::Axis size{"message size", report::Scale::Bytes};
    return {
        "",
        {},
        {{"Latency", report::plot_svg(times, size, {"time a call", report::Scale::Seconds}), "",
          true},
         {"Bandwidth", report::plot_svg(rates, size, {"algorithm bandwidth, Gbit/s"}), "", true}}};
  }

  Section by_size() const {
    Section section{"Time and Gbit/s by size (predicted)", {}, {}, table("size")};
    const std::size_t count = comparison_.sizes.size();
    for (std::size_t i = 0; i < count; ++i) {
      if (count > 16 && i % 3 != 0 && i + 1 < count) continue;
      section.table.rows.push_back(row(show_bytes(comparison_.sizes[i]), [i](const auto& w) {
        const predict::Sample& sample = w.samples[i];
        return fmt::format("{:<9} {:<7} {}", show_seconds(sample.seconds),
                           show_number(sample.gbps()),
                           sample.algorithm.substr(0, sample.algorithm.find(' ')));
      }));
    }
    return section;
  }

  Section algorithms() const {
    Section section{"Crossovers (predicted)"};
    if (wirings_.size() > 1) {
      section.text.push_back("Quickest wiring: " + show_crossovers(wiring_crossovers(comparison_)));
    }
    for (const ComparedWiring& wiring : wirings_) {
      section.text.push_back(fmt::format("Algorithm on {}: {}", wiring.topology.name,
                                         show_crossovers(algorithm_crossovers(wiring))));
    }
    return section;
  }

  Section workload(const predict::Workload& job) const {
    Section section{fmt::format("Step time of {} (predicted)", job.name),
                    {predict::describe_step(job) +
                     " Smaller jobs use a wiring's first ranks, and the rest relay."},
                    {},
                    table("ranks")};
    std::vector<report::Series> steps;
    std::vector<report::Series> calls;
    std::map<int, std::vector<std::string>> rows;
    for (int i = 0; i < static_cast<int>(wirings_.size()); ++i) {
      calls.push_back(
          steps.emplace_back(report::Series{wirings_[i].topology.name + ", predicted", i}));
      for (const auto& [ranks, step] : wirings_[i].scaling) {
        const double gain = predict::speedup(job, ranks, step.total);
        auto& cells = rows.try_emplace(ranks, wirings_.size() + 1, "-").first->second;
        cells[0] = std::to_string(ranks);
        cells[i + 1] = show_seconds(step.total) + (gain > 0 ? fmt::format(" ({:.2f}x)", gain) : "");
        steps.back().points.push_back({static_cast<double>(ranks), step.total});
        calls.back().points.push_back({static_cast<double>(ranks), step.communication});
      }
    }
    auto& cells = section.table.rows;
    for (const auto& entry : rows) cells.push_back(entry.second);
    cells.push_back(row("in calls, all ranks", [](const auto& w) {
      return show_seconds(w.scaling.back().step.communication);
    }));
    if (wirings_.front().lab_step) {
      cells.push_back(row("  measured (lab)", [](const ComparedWiring& w) {
        return w.lab_step ? show_seconds(w.lab_step->communication) : "-";
      }));
      section.text.emplace_back(
          "Lab times are scaled to full speed, so they hold almost no latency.");
    }
    const report::Axis time{"time a step", report::Scale::Seconds};
    section.figures = {{"Whole step", report::plot_svg(steps, {"ranks"}, time), "", true},
                       {"In calls", report::plot_svg(calls, {"ranks"}, time), "", true}};
    return section;
  }

  Section model(const predict::ModelRun& run) const {
    Section section{
        fmt::format("Communication per token of {} (simulated)", run.shape.name),
        {predict::describe_model(run.shape),
         fmt::format(
             "Decode is of {} at once, and prefill is of {} tokens. Compute is not counted.",
             run.batch == 1 ? "one sequence" : fmt::format("{} sequences", run.batch), run.prompt)},
        {},
        table("parallelism")};
    for (std::size_t i = 0; i < wirings_[0].model_splits.size(); ++i) {
      const std::string name(parallelism_name(wirings_[0].model_splits[i].parallelism));
      for (const bool decode : {true, false}) {
        const auto pass = [&](const ComparedWiring& w) -> const predict::ModelPass& {
          return decode ? w.model_splits[i].decode : w.model_splits[i].prefill;
        };
        section.table.rows.push_back(
            row(name + (decode ? ", decode" : ", prefill"), [&](const auto& w) {
              return show_seconds(pass(w).seconds_per_token) +
                     (w.model_splits[i].misfit.empty() ? "" : " (uneven)");
            }));
        section.table.rows.push_back(row(
            "  mostly", [&](const auto& w) { return predict::describe_call(pass(w).calls[0]); }));
      }
      for (const ComparedWiring& wiring : wirings_) {
        if (wiring.model_splits[i].misfit.empty()) continue;
        const std::string text =
            fmt::format("On {} ranks, {} parallelism is uneven: {}.", wiring.topology.ranks(), name,
                        wiring.model_splits[i].misfit);
        if (std::count(section.text.begin(), section.text.end(), text) == 0)
          section.text.push_back(text);
      }
    }
    return section;
  }

  static Section measured(const ComparedWiring& wiring, std::size_t index) {
    const Measurement& measurement = wiring.measurements[index];
    Section section{fmt::format("{} on {}, {}", name_of(measurement.collective),
                                wiring.topology.name, measurement.label())};
    section.table.header = {"size", "measured", "predicted", "measured Gbit/s", "predicted Gbit/s"};
    for (std::size_t i = 0; i < measurement.samples.size(); ++i) {
      const predict::Sample& real = measurement.samples[i];
      const predict::Sample& model = wiring.beside_measurements[index][i];
      section.table.rows.push_back({show_bytes(real.bytes), show_seconds(real.seconds),
                                    show_seconds(model.seconds), show_number(real.gbps()),
                                    show_number(model.gbps())});
    }
    if (!measurement.note.empty()) section.text.push_back(measurement.note);
    if (measurement.origin == Origin::Cluster && measurement.samples.back().bytes >= 1 << 24 &&
        measurement.samples.back().gbps() > 1.1 * wiring.beside_measurements[index].back().gbps()) {
      section.text.emplace_back(
          "That is faster than this wiring allows; check its speeds and cap.");
    }
    if (measurement.origin == Origin::LabLatency) {
      section.text = {
          "This machine's processor, shared by all ranks, sets these times, not cables."};
      section.table.header.resize(2);
      for (auto& cells : section.table.rows) cells.resize(2);
    }
    return section;
  }

  Section assumptions() const {
    Section section{"Assumptions", {predict::show_assumptions(comparison_.costs)}};
    if (!comparison_.fit) {
      section.text.emplace_back(
          "Those you did not set are guesses; --results with --fit finds yours.");
      return section;
    }
    const Fit& fit = *comparison_.fit;
    section.text.push_back(
        fmt::format("Fitted to {} measured sizes; the typical error went from {:.1f}% to {:.1f}%.",
                    fit.samples, 100 * fit.error_before, 100 * fit.error_after));
    std::string names;
    for (const std::string& name : fit.unsettled) names += " --" + name;
    if (!names.empty()) section.text.push_back("These results do not pin down:" + names);
    return section;
  }

  static Section cable_loads(const ComparedWiring& wiring) {
    const Topology& topology = wiring.topology;
    Section section{"Predicted load on each cable of " + topology.name};
    section.detail = true;
    section.table.header = {"cable", "from", "to", "speed", "load"};
    for (std::size_t i = 0; i < topology.cables.size(); ++i) {
      const auto& [a, b] = topology.cables[i].ends;
      section.table.rows.push_back({std::to_string(i), topology.nodes[a.node].name + ' ' + a.port,
                                    topology.nodes[b.node].name + ' ' + b.port,
                                    format_speed(topology.cables[i].speed),
                                    fmt::format("{:.0f}%", 100 * wiring.loads.cables[i])});
    }
    return section;
  }

  const Comparison& comparison_;
  const std::vector<ComparedWiring>& wirings_;
};

}  // namespace

report::Report comparison_report(const Comparison& comparison) {
  return ComparisonReport(comparison).build();
}

report::Table comparison_table(const Comparison& comparison) {
  report::Table table{
      {"wiring", "source", "operation", "ranks", "bytes", "time_us", "algbw_gbps", "algorithm"}};
  const auto number = [](double value) { return fmt::format("{:.6g}", value); };
  for (const ComparedWiring& wiring : comparison.wirings) {
    const std::string& name = wiring.topology.name;
    const auto add_calls = [&](const std::string& source, Collective collective,
                               const std::vector<predict::Sample>& samples) {
      for (const predict::Sample& sample : samples) {
        table.rows.push_back({name, source, std::string(name_of(collective)),
                              std::to_string(wiring.topology.ranks()), std::to_string(sample.bytes),
                              number(sample.seconds * 1e6), number(sample.gbps()),
                              sample.algorithm});
      }
    };
    const auto add_step = [&](const std::string& source, int ranks, const predict::StepTime& step) {
      table.rows.push_back({name, source, "step of " + comparison.workload->name,
                            std::to_string(ranks), "", number(step.total * 1e6), "", ""});
    };
    add_calls("predicted", comparison.collective, wiring.samples);
    for (const Measurement& one : wiring.measurements)
      add_calls(one.label(), one.collective, one.samples);
    for (const ScalingPoint& point : wiring.scaling) add_step("predicted", point.ranks, point.step);
    for (const predict::ModelSplit& split : wiring.model_splits) {
      for (const bool decode : {true, false}) {
        table.rows.push_back(
            {name, "predicted",
             fmt::format("{} token, {} parallel", decode ? "decode" : "prefill",
                         parallelism_name(split.parallelism)),
             std::to_string(wiring.topology.ranks()), "",
             number((decode ? split.decode : split.prefill).seconds_per_token * 1e6), "", ""});
      }
    }
    if (wiring.lab_step) {
      add_step(Measurement{"lab", Origin::LabBandwidth}.label(), wiring.topology.ranks(),
               *wiring.lab_step);
    }
  }
  return table;
}

}  // namespace meshccl::compare
