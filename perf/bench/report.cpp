#include "perf/bench/report.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <meshccl/meshccl.hpp>
#include <nlohmann/json.hpp>

#include "algorithms/names.hpp"

namespace meshccl::bench {
namespace {

using ReportJson = nlohmann::ordered_json;

// In GB/s, as nccl-tests prints them.
double algbw(const Row& row, const Timing& timing) {
  return static_cast<double>(row.bytes()) / timing.mean_us / 1e3;
}
double busbw(const Row& row, const Timing& timing) {
  return algbw(row, timing) * bus_factor(row.what.kind.collective, row.ranks);
}

std::optional<double> share_of_bound(const Row& row, const Timing& timing) {
  if (row.bound_gbps == 0) return std::nullopt;
  return 8 * algbw(row, timing) / row.bound_gbps;
}

// A lab's rate limit lets a burst through after any pause. That must add under 2% to a share.
bool outlasts_burst(const Report& report, const Timing& timing) {
  const Flags& flags = report.sweep.flags;
  const double per_round = flags.graph_launches > 0 ? flags.iterations : 1;
  const double rounds = flags.pauses() ? 1 : flags.timed_rounds();
  return timing.mean_us * flags.aggregated * per_round * rounds >= 50 * report.burst_us;
}

double average_busbw(const Report& report) {
  double total = 0, count = 0;
  for (const Row& row : report.rows) {
    for (const auto& timing : row.timings) {
      total += timing ? busbw(row, *timing) : 0;
      count += timing ? 1 : 0;
    }
  }
  return total / count;
}

std::string_view op_name(const Row& row) {
  return row.what.kind.reduces() ? name_of(row.what.op) : "none";
}
int root_number(const Row& row) { return row.what.kind.has_root() ? row.what.root : -1; }

// A lab's rates need more decimals than real ones.
std::string rate_cell(double rate) { return fmt::format("{:.{}f}", rate, rate < 1 ? 4 : 2); }

std::string time_cell(double time) {
  return fmt::format("  {:>7.{}f}", time, time >= 10000 ? 0 : time >= 100 ? 1 : 2);
}

std::string timing_cells(const Flags& flags, const Row& row, const std::optional<Timing>& timing) {
  if (!timing) return fmt::format("  {0:>7}  {0:>6}  {0:>6}  {0:>6}", "N/A");
  return fmt::format("{}  {:>6}  {:>6}  {:>6}",
                     time_cell(flags.report_cpu_time != 0 ? timing->in_calls_us : timing->mean_us),
                     rate_cell(algbw(row, *timing)), rate_cell(busbw(row, *timing)),
                     timing->wrong ? std::to_string(*timing->wrong) : "N/A");
}

template <class T>
ReportJson or_null(const std::optional<T>& value) {
  return value ? ReportJson(*value) : ReportJson();
}
ReportJson positive_or_null(double value) { return value > 0 ? ReportJson(value) : ReportJson(); }

ReportJson timing_json(const Row& row, const std::optional<Timing>& timing) {
  if (!timing) return nullptr;
  ReportJson json;
  json["time_us"] = timing->mean_us;
  json["median_us"] = positive_or_null(timing->median_us);
  json["p99_us"] = positive_or_null(timing->p99_us);
  json["algbw_gbps"] = 8 * algbw(row, *timing);
  json["busbw_gbps"] = 8 * busbw(row, *timing);
  json["share_of_bound"] = or_null(share_of_bound(row, *timing));
  json["wrong"] = or_null(timing->wrong);
  return json;
}

ReportJson row_json(const Row& row) {
  ReportJson json;
  json["collective"] = row.what.kind.name();
  json["bytes"] = row.bytes();
  json["count"] = row.what.count;
  json["type"] = name_of(row.what.type);
  json["op"] = op_name(row);
  json["root"] = root_number(row);
  json["group"] = row.group;
  json["ranks"] = row.ranks;
  json["algorithm"] = row.algorithm;
  json["steps"] = row.steps;
  json["simulated_gbps"] = positive_or_null(row.simulated_gbps);
  json["bound_gbps"] = positive_or_null(row.bound_gbps);
  json["out_of_place"] = timing_json(row, row.timings[0]);
  json["in_place"] = timing_json(row, row.timings[1]);
  return json;
}

}  // namespace

std::size_t Row::bytes() const {
  return what.count * size_of(what.type) * blocks_in_size(what.kind.collective, ranks);
}

std::size_t Report::wrong() const {
  std::size_t total = 0;
  for (const Row& row : rows) {
    for (const auto& timing : row.timings) total += timing ? timing->wrong.value_or(0) : 0;
  }
  return total;
}

std::string format_header(const Report& report) {
  const Sweep& sweep = report.sweep;
  const auto range = std::minmax_element(sweep.sizes.begin(), sweep.sizes.end());
  std::string text = fmt::format(
      "# meshccl {} minBytes {} maxBytes {} warmup iters: {} iters: {} agg iters: {} "
      "validation: {} graph: {}\n#\n# Using devices\n",
      version(), *range.first, *range.second, sweep.flags.warm_ups, sweep.flags.iterations,
      sweep.flags.aggregated, sweep.flags.checks, sweep.flags.graph_launches);
  for (int rank = 0; rank < static_cast<int>(report.ranks.size()); ++rank) {
    const std::string gpu = report.ranks[rank].gpu.data();
    text += fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10}{}\n", rank,
                        sweep.split ? sweep.split->group_of(rank) : 0, report.ranks[rank].pid,
                        report.ranks[rank].host.data(), gpu.empty() ? "" : " device " + gpu);
  }
  text += fmt::format("#\n# Joined in {:.2f} s.", report.join_seconds);
  for (std::size_t i = 0; i < report.transports.size(); ++i) {
    text += (i == 0 ? " Rank 0 uses " : ", ") + report.transports[i];
  }
  return text + fmt::format("\n# The bound is the most that the {} wiring allows.\n",
                            report.lab_wiring ? "lab's true" : "detected");
}

std::string format_columns(const Report& report, Kind kind) {
  const Flags& flags = report.sweep.flags;
  const std::string times =
      fmt::format("{:>9}   algbw   busbw  #wrong", flags.report_cpu_time != 0 ? "cputime" : "time");
  const char* units = "     (us)  (GB/s)  (GB/s)        ";
  return fmt::format(
      "#\n# {:<52}{:^33}{:^33}\n"
      "#       size         count      type   redop    root{}{}  algorithm  of_bound{}{}{}\n"
      "#        (B)    (elements)                          {}{}                  (%)\n",
      kind.name(), "out-of-place", "in-place", times, times, report.sweep.split ? "  group" : "",
      flags.per_iteration != 0 ? "   median      p99" : "",
      flags.timestamps != 0 ? "            timestamp" : "", units, units);
}

std::string format_row(const Report& report, const Row& row) {
  const Flags& flags = report.sweep.flags;
  const Timing first = row.timings[0].value_or(row.timings[1].value_or(Timing{}));
  const std::optional<double> share =
      outlasts_burst(report, first) ? share_of_bound(row, first) : std::nullopt;
  std::string added = report.sweep.split ? fmt::format("  {:>5}", row.group) : "";
  if (flags.per_iteration != 0) added += time_cell(first.median_us) + time_cell(first.p99_us);
  if (flags.timestamps != 0) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    added += fmt::format("  {:%Y-%m-%d %H:%M:%S}", *::localtime_r(&now, &local));
  }
  // Where there is no in-place form, nccl-tests still prints numbers, and scripts read them.
  std::optional<Timing> second = row.timings[1];
  if (!row.what.kind.works_in_place()) {
    second = row.timings[0].value_or(Timing{});
    second->wrong.reset();
  }
  // Only the first word of the algorithm, so that every row has the same number of columns.
  return fmt::format(
      "{:>12}  {:>12}  {:>8}  {:>6}  {:>6}{}{}  {:>9}  {:>8}{}\n", row.bytes(), row.what.count,
      name_of(row.what.type), op_name(row), root_number(row),
      timing_cells(flags, row, row.timings[0]), timing_cells(flags, row, second),
      row.algorithm.empty() ? "N/A" : row.algorithm.substr(0, row.algorithm.find(' ')),
      share ? fmt::format("{:.1f}", 100 * *share) : "N/A", added);
}

std::string format_footer(const Report& report) {
  return fmt::format(
      "# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n"
      "# Peak memory of a rank: {:.1f} MiB beyond its buffers\n#\n",
      report.wrong(), report.wrong() == 0 ? "OK" : "FAILED", average_busbw(report),
      static_cast<double>(report.own_memory_bytes) / (1 << 20));
}

std::string format_json(const Report& report) {
  const Flags& flags = report.sweep.flags;
  ReportJson json;
  json["format"] = "meshccl-bench";
  json["version"] = 1;
  json["library_version"] = version();
  json["ranks"] = report.ranks.size();
  for (const RankInfo& rank : report.ranks) json["hosts"].push_back(rank.host.data());
  json["transports"] = report.transports;
  json["topology"] = report.topology;
  json["lab_wiring"] = or_null(report.lab_wiring);
  json["device"] = flags.device;
  json["gpu"] = flags.on_gpu() ? ReportJson(report.ranks.front().gpu.data()) : ReportJson();
  json["graph_launches"] = flags.graph_launches;
  json["iterations"] = flags.iterations;
  json["warm_ups"] = flags.warm_ups;
  json["aggregated"] = flags.aggregated;
  json["blocking"] = flags.blocking != 0;
  json["registered"] = flags.registered != 0;
  json["statistic"] = std::array{"first", "mean", "min", "max"}[flags.average];
  json["join_seconds"] = report.join_seconds;
  json["own_memory_bytes"] = report.own_memory_bytes;
  for (const Row& row : report.rows) json["results"].push_back(row_json(row));
  json["wrong"] = report.wrong();
  json["average_busbw_gbps"] = 8 * average_busbw(report);
  return json.dump(2, ' ', false, ReportJson::error_handler_t::replace) + "\n";
}

}  // namespace meshccl::bench
