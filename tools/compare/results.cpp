#include "tools/compare/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <meshccl/error.hpp>
#include <nlohmann/json.hpp>

#include "algorithms/names.hpp"
#include "topology/file.hpp"
#include "topology/import/cells.hpp"
#include "topology/import/text.hpp"

namespace meshccl::compare {
namespace {

constexpr double kLargestSavedBytes = 1ULL << 50;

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
    ranks_ = file.at("ranks").get<int>();
    if (const auto lab = file.find("lab_wiring"); lab != file.end() && !lab->is_null()) {
      results_.lab = parse_topology(lab->get<std::string>(), source_);
    }
    for (const nlohmann::json& row : file.at("results")) {
      if (row.at("ranks").get<int>() != ranks_) continue;  // A group of a split job.
      const nlohmann::json& timing =
          row.at(row.at("out_of_place").is_null() ? "in_place" : "out_of_place");
      if (timing.is_null()) continue;
      add(predictable(row.at("collective").get<std::string>()), row.at("bytes").get<double>(),
          timing.at("time_us").get<double>(), row.value("algorithm", ""));
    }
  }

  // A row is size, count, type, two columns that old versions lack, then time.
  void read_table(std::string_view text, std::optional<Collective> collective) {
    int number = 0;
    for (const std::string_view line : split_lines(text)) {
      ++number;
      const std::vector<std::string> words = words_in(line);
      if (words.size() > 2 && words[0] == "#") {
        if (words[1] == "rank") ranks_ = std::max(ranks_, std::atoi(words[2].c_str()) + 1);
        if (words[2] == "out-of-place") collective = predictable(words[1]);
        if (words.back().ends_with("_perf")) {
          collective = predictable(words.back().substr(0, words.back().size() - 5));
        }
      }
      if (words.size() < 7 || !is_whole(words[0]) || !is_whole(words[1])) continue;
      const bool has_op = !is_whole(words[3].substr(0, 1)) && words[3] != "-1";
      std::size_t column = has_op ? 4 : 3;
      if ((words.size() - column) % 4 != 0 && (is_whole(words[column]) || words[column] == "-1"))
        ++column;
      if (words[column] == "n/a" && column + 4 < words.size()) column += 4;
      char* end = nullptr;
      const double time = std::strtod(words[column].c_str(), &end);
      if (*end != 0) {
        refuse_results(fmt::format("{}, line {}", source_, number),
                       fmt::format("\"{}\" is not a time in microseconds", words[column]));
      }
      add(collective, std::strtod(words[0].c_str(), nullptr), time,
          words.size() > 13 && words[13] != "n/a" ? words[13] : "");
    }
  }

  SavedResults finish() {
    for (const auto& entry : samples_) {
      Measurement& measurement = results_.measurements.emplace_back(Measurement{
          source_.substr(source_.rfind('/') + 1), Origin::Cluster, entry.first, ranks_});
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
  // Nothing for what compare cannot predict: barriers, sendrecv and the variable-count forms.
  std::optional<Collective> predictable(std::string_view name) const {
    if (name.ends_with('v')) return std::nullopt;
    try {
      const Collective collective = parse_collective(trim_blanks(name));
      return collective < Collective::Barrier ? std::optional(collective) : std::nullopt;
    } catch (const Error& error) {
      refuse_results(source_, error.what());
    }
  }

  static bool is_whole(const std::string& word) {
    return word.find_first_not_of("0123456789") == std::string::npos;
  }

  static std::vector<std::string> words_in(std::string_view line) {
    std::vector<std::string> words;
    for (; !line.empty(); line = trim_blanks(line.substr(words.back().size()))) {
      words.push_back(fold_case(line.substr(0, line.find_first_of(" \t"))));
    }
    return words;
  }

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
  }

  const std::string& source_;
  int ranks_ = 0;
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

SavedResults parse_results(std::string_view text, const std::string& source, Collective assumed) {
  ResultsReader reader(source);
  if (trim_blanks(text).starts_with('{') || fold_case(source).ends_with(".json")) {
    try {
      reader.read_json(nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true));
    } catch (const nlohmann::json::exception& error) {
      const std::string what = error.what();
      refuse_results(source,
                     "this is not the JSON of `meshccl bench`:" + what.substr(what.find(']') + 1));
    }
  } else {
    reader.read_table(text, assumed);
  }
  return reader.finish();
}

void add_results(Comparison& comparison, const std::string& argument) {
  std::string path = argument;
  std::vector<ComparedWiring*> owners;
  for (ComparedWiring& wiring : comparison.wirings) {
    if (!argument.starts_with(wiring.topology.name + '=')) continue;
    path = argument.substr(wiring.topology.name.size() + 1);
    owners = {&wiring};
  }
  SavedResults results = parse_results(read_text_file(path), path, comparison.collective);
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
