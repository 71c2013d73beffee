// A view as text, as JSON, and in Prometheus's text format.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/report/report.hpp"
#include "tools/top/view.hpp"
#include "topology/units.hpp"

namespace meshccl::top {
namespace {

constexpr const char* kCableStates[] = {"up", "slow", "down", "standby"};
constexpr const char* kRankStates[] = {"running", "calling", "waiting", "failed",
                                       "silent",  "dead",    "left"};
constexpr std::size_t kRanksNamed = 8;

std::string show_rate(double rate) {
  if (rate < 1e5) return "-";
  return rate < 1e9 ? report::show_number(rate / 1e6) + "M" : report::show_number(rate / 1e9) + "G";
}

std::string show_share(double share) {
  const auto tenths = static_cast<std::size_t>(std::lround(share * 10));
  return fmt::format("{:.<10} {:3.0f}%", std::string(tenths, '#'), share * 100);
}

std::string name_ranks(const std::set<Rank>& ranks, const JobView* hosts) {
  std::vector<std::string> names;
  for (const Rank rank : ranks) {
    if (names.size() == kRanksNamed) {
      names.push_back(fmt::format("and {} more", ranks.size() - kRanksNamed));
      break;
    }
    names.push_back(hosts != nullptr ? fmt::format("rank {} on {}", rank, hosts->ranks[rank].host)
                                     : std::to_string(rank));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

// These lines come first, so that they fit any terminal.
std::vector<std::string> headlines(const JobView& job) {
  std::vector<std::string> lines;
  std::set<Rank> waiting;
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    if (!job.ranks[rank].waits_for.empty()) waiting.insert(static_cast<Rank>(rank));
  }
  if (!job.held_up_by.empty()) {
    lines.push_back(fmt::format("The job waits for {}.", name_ranks(job.held_up_by, &job)));
  } else if (!waiting.empty()) {
    lines.push_back(fmt::format("Ranks {} wait for each other.", name_ranks(waiting, nullptr)));
  }
  const auto failed = std::find_if(job.ranks.begin(), job.ranks.end(),
                                   [](const RankView& rank) { return !rank.error.empty(); });
  if (failed != job.ranks.end()) lines.push_back("A communicator has failed: " + failed->error);
  for (const CableView& cable : job.cables) {
    const std::string_view state = cable.state;
    if (lines.size() >= kRanksNamed || (state != "down" && state != "slow")) continue;
    lines.push_back(fmt::format("{} to {} is {}.", cable.ends[0], cable.ends[1], state));
  }
  return lines;
}

report::Report job_report(const JobView& job) {
  report::Section cables{"Cables"}, ranks{"Ranks"};
  cables.table.header = {"From", "To", "State", "Speed", "Out", "Back", "In use"};
  for (const CableView& cable : job.cables) {
    cables.table.rows.push_back({cable.ends[0], cable.ends[1], cable.state,
                                 format_speed(cable.speed), show_rate(cable.rate[0]),
                                 show_rate(cable.rate[1]), show_share(cable.share())});
  }
  ranks.table.header = {"Rank", "Host", "PID", "State", "Calls/s", "Waits for", "Call"};
  std::set<std::string> hosts;
  for (const RankView& rank : job.ranks) {
    hosts.insert(rank.host);
    const std::string waits =
        fmt::format("{} ({:.0f} s)", name_ranks(rank.waits_for, nullptr), rank.stalled_seconds);
    ranks.table.rows.push_back({std::to_string(ranks.table.rows.size()), rank.host,
                                rank.pid == 0 ? "-" : std::to_string(rank.pid), rank.state,
                                fmt::format("{:.0f}", rank.calls_per_second),
                                rank.waits_for.empty() ? "-" : waits,
                                rank.call.empty() ? "-" : rank.call});
  }
  return {fmt::format("Ranks: {}, hosts: {}", job.ranks.size(), hosts.size()),
          {{"", headlines(job)}, cables, ranks}};
}

nlohmann::ordered_json job_json(const JobView& job) {
  using Json = nlohmann::ordered_json;
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  Json json;
  json["slot"] = job.slot;
  json["held_up_by"] = job.held_up_by;
  json["cables"] = Json::array();
  for (const CableView& cable : job.cables) {
    Json& each = json["cables"].emplace_back();
    each["ends"] = cable.ends;
    each["state"] = cable.state;
    each["speed_gbps"] = static_cast<double>(cable.speed) / 1e9;
    each["rate_gbps"] = std::array{cable.rate[0] / 1e9, cable.rate[1] / 1e9};
    each["share"] = cable.share();
    each["bytes"] = cable.bytes;
  }
  for (const RankView& rank : job.ranks) {
    Json& each = json["ranks"].emplace_back();
    each["rank"] = json["ranks"].size() - 1;
    each["host"] = rank.host;
    each["pid"] = rank.pid == 0 ? Json() : Json(rank.pid);
    each["state"] = rank.state;
    each["call"] = text_or_null(rank.call);
    each["stalled_seconds"] = rank.stalled_seconds;
    each["waits_for"] = rank.waits_for;
    each["calls"] = rank.calls;
    each["calls_per_second"] = rank.calls_per_second;
    each["error"] = text_or_null(rank.error);
  }
  return json;
}

// All samples of a metric must stand together, whatever job they are of.
class Metrics {
 public:
  void add(const char* name, const char* help, const std::string& labels, double value) {
    std::string& text = texts_[name];
    if (text.empty()) {
      text = fmt::format("# HELP meshccl_{0} {1}\n# TYPE meshccl_{0} {2}\n", name, help,
                         std::string_view(name).ends_with("_total") ? "counter" : "gauge");
    }
    text += fmt::format("meshccl_{}{{{}}} {}\n", name, labels, value);
  }
  std::string text() const {
    std::string all;
    for (const auto& entry : texts_) all += entry.second;
    return all;
  }

 private:
  std::map<std::string, std::string> texts_;
};

void add_cable_metrics(Metrics& metrics, const JobView& job, std::size_t index) {
  const CableView& cable = job.cables[index];
  const auto labels = [&](int from) {
    return fmt::format(R"(slot="{}",cable="{}",from={},to={})", job.slot, index,
                       report::quote_string(cable.ends[from]),
                       report::quote_string(cable.ends[1 - from]));
  };
  for (const std::string_view state : kCableStates) {
    metrics.add("cable_state", "1 for the state that the cable is in.",
                fmt::format(R"({},state="{}")", labels(0), state), state == cable.state);
  }
  metrics.add("cable_speed_bytes_per_second", "The speed that plans count on, each way.", labels(0),
              static_cast<double>(cable.speed) / 8);
  metrics.add("cable_use_ratio", "The share in use of the busier direction.", labels(0),
              cable.share());
  for (const int from : {0, 1}) {
    // Prometheus would take a counter that goes down for a restart.
    if (!cable.is_counted[from]) continue;
    metrics.add("cable_bytes_total", "Bytes of this job that have crossed the cable.", labels(from),
                static_cast<double>(cable.bytes[from]));
  }
}

void add_rank_metrics(Metrics& metrics, const JobView& job, Rank number) {
  const RankView& rank = job.ranks[number];
  const std::string labels = fmt::format(R"(slot="{}",rank="{}",host={})", job.slot, number,
                                         report::quote_string(rank.host));
  for (const std::string_view state : kRankStates) {
    metrics.add("rank_state", "1 for the state that the rank is in.",
                fmt::format(R"({},state="{}")", labels, state), state == rank.state);
  }
  metrics.add("rank_holds_up_job", "1 if others wait for the rank, and it waits for nobody.",
              labels, job.held_up_by.contains(number));
  if (rank.pid == 0) return;
  metrics.add("rank_stalled_seconds", "How long the current call has not moved.", labels,
              rank.stalled_seconds);
  metrics.add("rank_calls", "Collective calls made on the communicators that exist.", labels,
              static_cast<double>(rank.calls));
}

}  // namespace

std::string to_text(const std::vector<JobView>& jobs) {
  std::string text;
  for (const JobView& job : jobs)
    text += (text.empty() ? "" : "\n") + report::to_text(job_report(job));
  return text;
}

std::string to_json(const std::vector<JobView>& jobs) {
  nlohmann::ordered_json json;
  json["format"] = "meshccl-top";
  json["version"] = 1;
  for (const JobView& job : jobs) json["jobs"].push_back(job_json(job));
  return json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

std::string to_prometheus(const std::vector<JobView>& jobs) {
  Metrics metrics;
  for (const JobView& job : jobs) {
    for (std::size_t cable = 0; cable < job.cables.size(); ++cable)
      add_cable_metrics(metrics, job, cable);
    for (Rank rank = 0; rank < static_cast<Rank>(job.ranks.size()); ++rank)
      add_rank_metrics(metrics, job, rank);
  }
  return metrics.text();
}

}  // namespace meshccl::top
