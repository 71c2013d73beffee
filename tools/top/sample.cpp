#include "tools/top/sample.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <meshccl/error.hpp>
#include <sstream>

#include "lib/os/host.hpp"
#include "lib/os/socket.hpp"
#include "lib/runtime/monitor_socket.hpp"
#include "topology/file.hpp"

namespace meshccl::top {
namespace {

// It leaves time for another `top` that is ahead in the queue.
constexpr auto kReportLimit = 3 * runtime::kGatherLimit;

// Empty if the rank does not finish its report in time.
std::string fetch_report(int socket) {
  const os::Deadline deadline = os::deadline_in(kReportLimit);
  if (::send(socket, "?", 1, MSG_NOSIGNAL) != 1) return {};
  std::string report;
  while (!os::has_passed(deadline)) {
    os::Waiter waiter;
    waiter.watch(socket);
    waiter.until(deadline);
    waiter.wait();
    char block[16 << 10];
    const ssize_t got = ::read(socket, block, sizeof block);
    if (got == 0) return report;
    if (got < 0 && errno != EAGAIN && errno != EINTR) break;
    report.append(block, std::max<ssize_t>(got, 0));
  }
  return {};
}

template <class T>
T next(std::istream& words) {
  T value{};
  words >> value;
  return value;
}

std::string rest_of(std::istream& words) {
  std::string text;
  std::getline(words >> std::ws, text);
  return text;
}

void read_rank_line(const std::string& key, std::istream& words, RankSample& rank,
                    std::uint64_t& group) {
  if (key == "link") {
    std::array<std::uint64_t, 2>& bytes = rank.bytes[next<LinkId>(words)];
    words >> bytes[0] >> bytes[1];
  } else if (key == "group") {
    words >> group;
    words >> rank.calls_made[group];
  } else if (key == "failed") {
    rank.error = rest_of(words);
  } else if (key == "call") {
    CallSample call{group, next<std::uint64_t>(words), next<double>(words) / 1e3};
    for (int count = next<int>(words); count > 0 && words; --count) {
      call.needs.push_back(next<Rank>(words));
    }
    call.text = rest_of(words);
    rank.calls.push_back(std::move(call));
  }
}

// lib/runtime/status.hpp describes the lines.
Sample parse_report(const std::string& report, int slot) {
  const auto require_same_version = [](bool same) {
    if (same) return;
    throw Error(ErrorCode::InvalidUsage,
                "a job on this host runs another version of meshccl; use that version's `top`");
  };
  Sample sample{slot};
  std::istringstream lines(report);
  require_same_version(next<std::string>(lines) == "meshccl-top" &&
                       next<int>(lines) == runtime::kStatusFormat);
  sample.asked = next<Rank>(lines);
  const auto links = next<std::size_t>(lines);
  std::vector<std::size_t> earlier_cables;
  RankSample* rank = nullptr;
  std::uint64_t group = 0;
  for (std::string line; std::getline(lines, line) && line != "topology";) {
    std::istringstream words(line);
    const auto key = next<std::string>(words);
    if (key == "down" || key == "slow") {
      (key == "down" ? sample.down_links : sample.slow_links).insert(next<LinkId>(words));
    } else if (key == "dead" || key == "left") {
      (key == "dead" ? sample.dead : sample.left).insert(next<Rank>(words));
    } else if (key == "earlier-cables") {
      earlier_cables.push_back(next<std::size_t>(words));
    } else if (key == "slow-cable") {
      sample.slow_cables.insert(next<int>(words));
    } else if (key == "rank") {
      rank = &sample.ranks[next<Rank>(words)];
      words >> rank->pid >> rank->host >> rank->slot >> rank->clock_ns;
    } else if (rank != nullptr) {
      read_rank_line(key, words, *rank, group);
    }
  }
  sample.topology =
      parse_topology(std::string(std::istreambuf_iterator<char>(lines), {}), "the job's wiring");
  sample.network = build_network(sample.topology, earlier_cables);
  require_same_version(sample.network.links.size() == links);
  return sample;
}

}  // namespace

std::vector<Sample> sample_jobs() {
  std::vector<Sample> jobs;
  std::set<int> known;  // The slots of the ranks of those jobs.
  int foreign = 0, silent = 0;
  for (int slot = 0; slot < runtime::kMonitorSlots; ++slot) {
    if (known.contains(slot)) continue;
    const os::Descriptor socket = os::connect_local(runtime::monitor_tag(slot));
    if (!socket) continue;
    if (!runtime::is_own_user(socket.get())) {
      ++foreign;
      continue;
    }
    const std::string report = fetch_report(socket.get());
    if (report.empty()) {
      ++silent;
      continue;
    }
    Sample sample = parse_report(report, slot);
    bool is_new = true;
    for (const auto& entry : sample.ranks) {
      if (entry.second.host != sample.ranks.at(sample.asked).host) continue;
      is_new = known.insert(entry.second.slot).second && is_new;
    }
    if (is_new) jobs.push_back(std::move(sample));
  }
  if (!jobs.empty()) return jobs;
  if (silent > 0) {
    throw Error(
        ErrorCode::Timeout,
        fmt::format("{} rank(s) on {} did not answer, and may be stopped; run `meshccl top` "
                    "on another host of the job",
                    silent, os::host_name()));
  }
  throw Error(ErrorCode::InvalidUsage,
              foreign > 0
                  ? fmt::format("the {} rank(s) on {} belong to another user, and only that user "
                                "may watch them",
                                foreign, os::host_name())
                  : fmt::format("no job that has finished joining has a rank on {}; run this on a "
                                "host of the job, or in its container",
                                os::host_name()));
}

}  // namespace meshccl::top
