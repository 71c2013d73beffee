#include "tools/top/view.hpp"

#include <algorithm>

namespace meshccl::top {
namespace {

// The ranks answer at different moments, so a shorter pause says nothing about who is late.
constexpr double kLeastWaitSeconds = 0.25;

const RankSample* find_rank(const Sample* sample, Rank rank) {
  if (sample == nullptr) return nullptr;
  const auto found = sample->ranks.find(rank);
  return found == sample->ranks.end() ? nullptr : &found->second;
}

double seconds_between(const RankSample& before, const RankSample& now) {
  return static_cast<double>(std::max<std::int64_t>(1, now.clock_ns - before.clock_ns)) / 1e9;
}

// Adds what one side of a link has sent to each cable on its way. The receiver's count comes first,
// since the sender's includes what is still in a queue, or was lost.
void add_traffic(const Sample* before, const Sample& now, LinkId id, int side,
                 std::vector<CableView>& cables) {
  const LinkSpec& link = now.network.links[id];
  std::optional<double> rate;
  std::optional<std::uint64_t> bytes;
  for (const int received : {1, 0}) {
    const Rank rank = link.ranks[side ^ received];
    const RankSample *late = find_rank(&now, rank), *early = find_rank(before, rank);
    if (late == nullptr || !late->bytes.contains(id)) continue;
    const std::uint64_t count = late->bytes.at(id)[received];
    if (!bytes) bytes = count;
    if (rate || early == nullptr || !early->bytes.contains(id)) continue;
    rate = 8 * static_cast<double>(count - early->bytes.at(id)[received]) /
           seconds_between(*early, *late);
  }
  for (const ResourceId resource : link.resources[side]) {
    if (resource / 2 >= cables.size()) continue;
    cables[resource / 2].rate[resource % 2] += rate.value_or(0);
    cables[resource / 2].bytes[resource % 2] += bytes.value_or(0);
    if (!find_rank(&now, link.ranks[1 - side]))
      cables[resource / 2].is_counted[resource % 2] = false;
  }
}

// A cable to a switch carries many links, and is to blame only if all of them are in trouble.
std::vector<CableView> view_cables(const Sample* before, const Sample& now) {
  struct Tally {
    int links = 0, down = 0, slow = 0;
  };
  std::vector<CableView> cables(now.topology.cables.size());
  std::vector<Tally> tallies(cables.size());
  for (LinkId id = 0; id < now.network.links.size(); ++id) {
    for (const int side : {0, 1}) add_traffic(before, now, id, side, cables);
    for (const ResourceId resource : now.network.links[id].resources[0]) {
      if (resource / 2 >= cables.size()) continue;
      Tally& tally = tallies[resource / 2];
      ++tally.links;
      tally.down += now.down_links.contains(id) ? 1 : 0;
      tally.slow += now.slow_links.contains(id) ? 1 : 0;
    }
  }
  for (std::size_t index = 0; index < cables.size(); ++index) {
    const Cable& cable = now.topology.cables[index];
    CableView& view = cables[index];
    for (const int side : {0, 1}) view.ends[side] = now.topology.label_of(cable.ends[side]);
    view.speed = cable.speed;
    const Tally& tally = tallies[index];
    if (tally.links > 0 && tally.down == tally.links) {
      view.state = "down";
    } else if (cable.standby) {
      view.state = "standby";
    } else if ((tally.slow > 0 && tally.slow + tally.down == tally.links) ||
               now.slow_cables.contains(static_cast<int>(index))) {
      view.state = "slow";
    }
  }
  return cables;
}

// A collective call waits for the members that have not made it, and not for those in between.
std::set<Rank> awaited_by(const CallSample& call, Rank self, const Sample& now) {
  std::set<Rank> awaited;
  for (const Rank rank : call.needs) {
    const RankSample* other = find_rank(&now, rank);
    const bool has_arrived = call.number != 0 && other != nullptr &&
                             other->calls_made.contains(call.group) &&
                             other->calls_made.at(call.group) >= call.number;
    if (rank != self && !has_arrived) awaited.insert(rank);
  }
  return awaited;
}

RankView view_rank(const Sample* before, const Sample& now, Rank rank) {
  RankView view{now.network.host_of[rank]};
  const RankSample* status = find_rank(&now, rank);
  if (status == nullptr) {
    view.state = now.left.contains(rank) ? "left" : now.dead.contains(rank) ? "dead" : "silent";
    return view;
  }
  view.pid = status->pid;
  view.error = status->error;
  view.state = status->error.empty() ? "running" : "failed";
  const RankSample* early = find_rank(before, rank);
  for (const auto& [group, calls] : status->calls_made) {
    view.calls += calls;
    if (early == nullptr || !early->calls_made.contains(group)) continue;
    view.calls_per_second +=
        static_cast<double>(calls - early->calls_made.at(group)) / seconds_between(*early, *status);
  }
  // A receive that is posted long ahead must not hide the collective call that the rank is in.
  const auto order = [](const CallSample& call) {
    return std::pair(call.number != 0, call.stalled_seconds);
  };
  const auto current =
      std::max_element(status->calls.begin(), status->calls.end(),
                       [&](const auto& a, const auto& b) { return order(a) < order(b); });
  if (current == status->calls.end()) return view;
  view.call = current->text;
  view.stalled_seconds = current->stalled_seconds;
  for (const CallSample& call : status->calls) {
    if (call.stalled_seconds < kLeastWaitSeconds || (call.number == 0 && current->number != 0))
      continue;
    view.waits_for.merge(awaited_by(call, rank, now));
  }
  view.state = view.waits_for.empty() ? "calling" : "waiting";
  return view;
}

}  // namespace

JobView view_of(const Sample* before, const Sample& now) {
  JobView job{now.slot, view_cables(before, now)};
  for (Rank rank = 0; rank < now.network.ranks(); ++rank) {
    job.ranks.push_back(view_rank(before, now, rank));
  }
  for (const RankView& rank : job.ranks) {
    for (const Rank awaited : rank.waits_for) {
      if (job.ranks.at(awaited).waits_for.empty()) job.held_up_by.insert(awaited);
    }
  }
  return job;
}

}  // namespace meshccl::top
