#include "tools/compare/results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "tools/compare/perf_log.hpp"
#include "topology/file.hpp"
#include "topology/import/json.hpp"
#include "topology/import/text.hpp"

namespace meshccl::compare {
namespace {

constexpr double kLargestSavedBytes = 1ULL << 50;
// Each is simulated. nccl-tests' default step gives this many between 1 MiB and 32 GiB.
constexpr std::size_t kMaxSavedSizes = 32768;

[[noreturn]] void refuse_results(const std::string& source, const std::string& why) {
  throw Error(ErrorCode::InvalidArgument, fmt::format("{}: {}", source, why));
}

class ResultsReader {
 public:
  explicit ResultsReader(const std::string& source) : source_(source) {}

  void read_json(const nlohmann::json& file) {
    if (fold_case(file.value("format", "")) != "meshccl-bench" || file.at("version") != 1) {
      refuse_results(source_, "this is not version 1 of the JSON that `meshccl bench -J` writes");
    }
    const double ranks = file.at("ranks").get<double>();
    ranks_ = static_cast<int>(std::clamp(ranks, 0.0, 1e6));
    if (const auto lab = file.find("lab_wiring"); lab != file.end() && !lab->is_null()) {
      results_.lab = parse_topology(lab->get<std::string>(), source_);
    }
    for (const nlohmann::json& row : file.at("results")) {
      if (row.at("ranks") != ranks_) continue;  // The row is of one group of a split job.
      const nlohmann::json& timing =
          row.at(row.at("out_of_place").is_null() ? "in_place" : "out_of_place");
      if (timing.is_null()) continue;
      add(predictable_collective(row.at("collective").get<std::string>()),
          row.at("bytes").get<double>(), timing.at("time_us").get<double>(),
          row.value("algorithm", ""));
    }
  }

  void read_log(std::string_view text, std::optional<Collective> stated) {
    PerfLog log = read_perf_log(text, source_, stated);
    ranks_ = log.ranks;
    for (LoggedCall& call : log.calls) {
      add(call.collective, call.bytes, call.time_us, std::move(call.algorithm));
    }
    if (log.broken_lines.empty()) return;
    note_ =
        fmt::format("Other output cut off {} of the rows, first in line {}; those are left out.",
                    log.broken_lines.size(), log.broken_lines[0]);
  }

  SavedResults finish() {
    for (const auto& entry : samples_) {
      Measurement& measurement = results_.measurements.emplace_back(Measurement{
          source_.substr(source_.rfind('/') + 1), Origin::Cluster, entry.first, ranks_, {}, note_});
      for (const auto& sample : entry.second) measurement.samples.push_back(sample.second);
    }
    if (samples_.empty()) {
      refuse_results(source_,
                     "it has no times of a collective of all ranks; give the JSON or the "
                     "table of `meshccl bench`, or the table of nccl-tests");
    }
    return std::move(results_);
  }

 private:
  // Of several types or operators at one size, the first is kept.
  void add(std::optional<Collective> collective, double bytes, double time_us,
           std::string algorithm) {
    if (!(bytes >= 0 && bytes <= kLargestSavedBytes && time_us > 1e-6 && time_us < 1e12)) {
      refuse_results(source_,
                     fmt::format("{} bytes in {} us cannot be a measurement", bytes, time_us));
    }
    const auto size = static_cast<std::uint64_t>(bytes);
    if (!collective || size == 0) return;
    samples_[*collective].emplace(size, predict::Sample{size, time_us / 1e6, std::move(algorithm)});
    if (samples_[*collective].size() > kMaxSavedSizes) {
      refuse_results(source_, fmt::format("the limit is {} sizes of a collective", kMaxSavedSizes));
    }
  }

  const std::string& source_;
  int ranks_ = 0;
  std::string note_;
  std::map<Collective, std::map<std::uint64_t, predict::Sample>> samples_;
  SavedResults results_;
};

double total_speed(const Topology& topology) {
  double total = 1;
  for (const Cable& cable : topology.cables)
    total += cable.standby ? 0 : static_cast<double>(cable.speed);
  return total;
}

}  // namespace

SavedResults parse_results(std::string_view text, const std::string& source,
                           std::optional<Collective> stated) {
  ResultsReader reader(source);
  // Docker's own log files wrap each line in an object.
  const bool is_log = trim_blanks(text).starts_with("{\"log\":");
  if (!is_log && (trim_blanks(text).starts_with('{') || fold_case(source).ends_with(".json"))) {
    try {
      reader.read_json(parse_json(text, source));
    } catch (const nlohmann::json::exception& error) {
      const std::string what = error.what();
      refuse_results(source,
                     "this is not the JSON of `meshccl bench`:" + what.substr(what.find(']') + 1));
    }
  } else {
    reader.read_log(text, stated);
  }
  return reader.finish();
}

void add_results(Comparison& comparison, const std::string& argument,
                 std::optional<Collective> stated) {
  std::string path = argument;
  std::vector<ComparedWiring*> owners;
  for (ComparedWiring& wiring : comparison.wirings) {
    if (!argument.starts_with(wiring.topology.name + '=')) continue;
    path = argument.substr(wiring.topology.name.size() + 1);
    owners = {&wiring};
  }
  SavedResults results = parse_results(read_text_file(path), path, stated);
  const int ranks = results.measurements.front().ranks;
  for (ComparedWiring& wiring : comparison.wirings) {
    if (path == argument) owners.push_back(&wiring);
  }
  std::erase_if(owners,
                [&](const auto* one) { return ranks != 0 && one->topology.ranks() != ranks; });
  if (owners.empty()) {
    refuse_results(path,
                   fmt::format("it was measured on {} ranks; give a wiring with as many", ranks));
  }
  if (owners.size() > 1) {
    refuse_results(path, fmt::format("say which wiring it was measured on, as in --results {}={}",
                                     owners[0]->topology.name, path));
  }
  for (Measurement& measurement : results.measurements) {
    if (results.lab) {
      const double slowdown = total_speed(owners[0]->topology) / total_speed(*results.lab);
      measurement.origin = slowdown > 1.5 ? Origin::LabBandwidth : Origin::LabLatency;
      measurement.source = "lab, " + measurement.source;
      for (predict::Sample& sample : measurement.samples)
        sample.seconds /= slowdown > 1.5 ? slowdown : 1;
    }
    owners[0]->measurements.push_back(std::move(measurement));
  }
}

std::vector<double> parse_replay(std::string_view text) {
  std::vector<double> seconds = nlohmann::json::parse(text).at("measured_call_us");
  for (double& time : seconds) time /= 1e6;
  return seconds;
}

}  // namespace meshccl::compare
