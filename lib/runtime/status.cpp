#include "lib/runtime/status.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "lib/runtime/monitor_socket.hpp"

namespace meshccl::runtime {
namespace {

// These bound the time for which a report holds the engine's lock.
constexpr std::size_t kCallsLookedAt = 4096, kTransfersShown = 4;

std::string status_text(std::string text) {
  std::replace(text.begin(), text.end(), '\n', ' ');
  return text.substr(0, 1000);
}

std::string call_status(const engine::Group& group, const engine::Operation& call) {
  const std::vector<Rank>& ranks = group.members().ranks();
  const bool transfer = call.arguments.is_transfer();
  std::string line = fmt::format("call {} {} {}", transfer ? 0 : call.number + 1,
                                 group.stalled_for(call).count(), transfer ? 1 : ranks.size());
  for (const Rank rank : transfer ? std::vector{ranks[call.arguments.peer]} : ranks) {
    line += fmt::format(" {}", rank);
  }
  return fmt::format("{} {}\n", line, call.describe());
}

// The oldest collective call, and the sends and receives that have waited longest.
std::string calls_status(const engine::Group& group) {
  const std::span<engine::Operation* const> all = group.operations();
  const engine::Operation* oldest = nullptr;
  std::vector<const engine::Operation*> transfers;
  for (const engine::Operation* call : all.first(std::min(all.size(), kCallsLookedAt))) {
    if (call->arguments.is_transfer()) {
      transfers.push_back(call);
    } else if (oldest == nullptr || call->number < oldest->number) {
      oldest = call;
    }
  }
  std::stable_sort(transfers.begin(), transfers.end(), [&](const auto* a, const auto* b) {
    return group.stalled_for(*a) > group.stalled_for(*b);
  });
  transfers.resize(std::min(transfers.size(), kTransfersShown));
  std::string text = oldest != nullptr ? call_status(group, *oldest) : "";
  for (const engine::Operation* call : transfers) text += call_status(group, *call);
  return text;
}

}  // namespace

std::string job_status(engine::Engine& engine, const Setup& setup) {
  const channel::Routes& routes = engine.endpoint().routes();
  const Network& network = engine.endpoint().network();
  const auto links = static_cast<LinkId>(network.links.size());
  std::string text = fmt::format("meshccl-top {} {} {}\n", kStatusFormat, setup.rank, links);
  for (const std::size_t cables : network.earlier_cables) {
    text += fmt::format("earlier-cables {}\n", cables);
  }
  for (LinkId link = 0; link < links; ++link) {
    if (routes.is_sound(link)) continue;
    const std::array<Rank, 2>& ends = network.links[link].ranks;
    const bool works = routes.is_up(link) && !routes.is_dead(ends[0]) && !routes.is_dead(ends[1]);
    text += fmt::format("{} {}\n", works ? "slow" : "down", link);
  }
  for (Rank rank = 0; rank < network.ranks(); ++rank) {
    if (!routes.is_away(rank)) continue;
    text += fmt::format("{} {}\n", routes.has_left(rank) ? "left" : "dead", rank);
  }
  return text;
}

std::string rank_status(engine::Engine& engine, const Setup& setup, std::uint64_t host, int slot) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::string text =
      fmt::format("rank {} {} {} {} {}\n", setup.rank, ::getpid(), host, slot, now.count());
  const auto add = [&](const std::string& lines) {
    if (text.size() + lines.size() <= transport::kMaxPayloadBytes) text += lines;
  };
  for (const int cable : setup.slow_cables) add(fmt::format("slow-cable {}\n", cable));
  for (const channel::LinkEnd& end : engine.endpoint().links()) {
    add(fmt::format("link {} {} {}\n", end.id, end.counters.bytes_sent,
                    end.counters.bytes_received));
  }
  for (const auto& [id, group] : engine.groups()) {
    add(fmt::format("group {} {}\n", id, group->calls()) +
        (group->error() ? "failed " + status_text(group->error()->what()) + "\n"
                        : calls_status(*group)));
  }
  return text;
}

}  // namespace meshccl::runtime
