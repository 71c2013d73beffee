#include "lib/channel/link_map.hpp"

#include <algorithm>
#include <limits>

#include "topology/disjoint_sets.hpp"

namespace meshccl::channel {
namespace {

constexpr std::uint8_t kRankRemoved = 4;
// One standby link costs more than the longest path of cables.
constexpr int kStandbyCost = 4 * kMaxRanks;

}  // namespace

LinkMap::LinkMap(const Network& network, Rank self)
    : network_(network),
      self_(self),
      faults_(network.links.size()),
      left_(network.ranks()),
      removed_(network.ranks()) {}

bool LinkMap::apply(const Report& report) {
  const bool leaving = report.side == Report::kLeaving;
  if (report.side > Report::kLeaving || report.version == 0 ||
      report.subject >= (leaving ? left_.size() : faults_.size())) {
    return false;
  }
  std::uint32_t& version = versions_[{report.subject, report.side}];
  if (report.version <= version) return false;
  version = report.version;
  if (leaving) {
    left_[report.subject] = true;
  } else {
    std::uint8_t& faults = faults_[report.subject];
    faults = (faults & ~(1U << report.side)) | ((version % 2) << report.side);
    stale_ = true;
  }
  return true;
}

Report LinkMap::report(LinkId link, bool up) const {
  const auto side = static_cast<std::uint32_t>(network_.links[link].side_of(self_));
  const auto found = versions_.find({link, side});
  const std::uint32_t version = found == versions_.end() ? 0 : found->second;
  return {link, side, (version % 2 == 0) == up ? 0 : version + 1};
}

std::vector<Report> LinkMap::reports() const {
  std::vector<Report> all;
  all.reserve(versions_.size());
  for (const auto& [key, version] : versions_) all.push_back({key.first, key.second, version});
  return all;
}

void LinkMap::remove(Rank rank) {
  removed_[rank] = true;
  for (const LinkId link : network_.links_of[rank]) faults_[link] |= kRankRemoved;
  stale_ = true;
}

void LinkMap::find_paths() {
  const int ranks = network_.ranks();
  constexpr int kFar = std::numeric_limits<int>::max();
  std::vector<int> cost(ranks, kFar);
  std::vector<bool> settled(ranks);
  paths_.next.assign(ranks, kNoRank);
  cost[self_] = 0;
  for (Rank at = self_; at != kNoRank;) {
    settled[at] = true;
    for (const LinkId id : network_.links_of[at]) {
      const LinkSpec& link = network_.links[id];
      const Rank peer = link.peer_of(at);
      const int through = cost[at] + (link.standby ? kStandbyCost : link.is_local() ? 1 : 2);
      if (!usable(id) || through >= cost[peer]) continue;
      cost[peer] = through;
      paths_.next[peer] = at == self_ ? peer : paths_.next[at];
    }
    at = kNoRank;
    for (Rank rank = 0; rank < ranks; ++rank) {
      if (!settled[rank] && cost[rank] < (at == kNoRank ? kFar : cost[at])) at = rank;
    }
  }

  paths_.troubled.assign(ranks, false);
  paths_.down.clear();
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const LinkSpec& link = network_.links[id];
    if (usable(id) || link.standby) continue;
    paths_.down.push_back(id);
    if ((faults_[id] & kRankRemoved) != 0) continue;
    paths_.troubled[link.ranks[0]] = paths_.troubled[link.ranks[1]] = true;
  }
  for (Rank rank = 0; rank < ranks; ++rank) {
    if (cost[rank] == kFar || (cost[rank] >= kStandbyCost && !paths_.down.empty())) {
      paths_.troubled[rank] = true;
    }
  }
  stale_ = false;
}

bool LinkMap::is_needed() const {
  DisjointSets components(network_.ranks());
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const LinkSpec& link = network_.links[id];
    if (usable(id) && !link.standby && !left_[link.ranks[0]] && !left_[link.ranks[1]]) {
      components.join(link.ranks[0], link.ranks[1]);
    }
  }
  int count = 0;
  for (Rank rank = 0; rank < network_.ranks(); ++rank) {
    if (!left_[rank] && !removed_[rank] && components.find(rank) == rank) ++count;
  }
  return count > 1;
}

}  // namespace meshccl::channel
