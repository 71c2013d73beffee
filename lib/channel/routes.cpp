#include "lib/channel/routes.hpp"

#include "topology/disjoint_sets.hpp"

namespace meshccl::channel {

constexpr std::uint8_t kDeadRankFault = 4;

Routes::Routes(const Network& network, Rank self)
    : network_(network), self_(self), faults_(network.links.size()), ranks_(network.ranks()) {}

void Routes::apply(const Report& report, bool flood) {
  const bool left = report.side == Report::kLeft;
  if (report.side > Report::kLeft || report.version == 0 ||
      report.subject >= (left ? ranks_.size() : faults_.size())) {
    return;
  }
  std::uint32_t& version = versions_[{report.subject, report.side}];
  if (report.version <= version) return;
  version = report.version;
  if (flood) news_.push_back(report);
  changed_ = true;
  if (left) return void(ranks_[report.subject].left = true);
  std::uint8_t& faults = faults_[report.subject];
  faults = (faults & ~(1U << report.side)) | ((version % 2) << report.side);
  paths_.reset();
}

void Routes::set_link(LinkId link, bool up, bool flood) {
  const auto side = static_cast<std::uint32_t>(network_.links[link].side_of(self_));
  const bool was_up = (faults_[link] & (1U << side)) == 0;
  if (up != was_up) apply({link, side, versions_[{link, side}] + 1}, flood);
}

void Routes::set_dead(Rank rank) {
  ranks_[rank].dead = true;
  for (const LinkId link : network_.links_of[rank]) faults_[link] |= kDeadRankFault;
  changed_ = true;
  paths_.reset();
}

std::vector<Report> Routes::reports() const {
  std::vector<Report> all;
  all.reserve(versions_.size());
  for (const auto& [key, version] : versions_) all.push_back({key.first, key.second, version});
  return all;
}

Routes::Paths& Routes::paths() const {
  if (paths_) return *paths_;
  Paths& paths = paths_.emplace(Paths{std::vector<Path>(ranks_.size())});
  DisjointSets by_any(ranks_.size()), by_cable(ranks_.size());
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const LinkSpec& link = network_.links[id];
    const auto [a, b] = link.ranks;
    usable(id) ? void(by_any.join(a, b)) : paths.unusable.push_back(id);
    if (link.standby) continue;
    if (usable(id)) {
      by_cable.join(a, b);
      if (a == self_ || b == self_) paths.to[link.peer_of(self_)].next = link.peer_of(self_);
    } else {
      paths.down.push_back(id);
      if ((faults_[id] & kDeadRankFault) == 0) paths.to[a].troubled = paths.to[b].troubled = true;
    }
  }
  for (Rank rank = 0; rank < network_.ranks(); ++rank) {
    Path& path = paths.to[rank];
    path.exists = by_any.find(rank) == by_any.find(self_);
    path.by_cable = by_cable.find(rank) == by_cable.find(self_);
    path.troubled |= !path.exists || (!path.by_cable && !paths.down.empty());
  }
  return paths;
}

Rank Routes::next_rank(Rank destination) const {
  Path& path = paths().to[destination];
  if (path.next != kNoRank || !path.exists || destination == self_) return path.next;
  // The planner's graph takes in standby links only if no cables join the ranks that it is given.
  auto& graph = paths().graphs[path.by_cable ? 1 : 0];
  if (!graph) {
    graph.emplace(network_, std::vector{self_, destination}, CostModel{}, paths().unusable,
                  planning::Reach::AllLinks);
  }
  const auto& hops = graph->hops_from(destination);
  planning::Arc arc = graph->first_arc(self_);
  while (hops[graph->head(arc)] != hops[self_] - 1) ++arc;
  return path.next = graph->head(arc);
}

bool Routes::is_needed() const {
  int parts = 0;
  for (const RankState& rank : ranks_) parts += rank.left || rank.dead ? 0 : 1;
  DisjointSets joined(ranks_.size());
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const auto [a, b] = network_.links[id].ranks;
    if (!usable(id) || network_.links[id].standby || has_left(a) || has_left(b)) continue;
    if (joined.join(a, b)) --parts;
  }
  return parts > 1;
}

}  // namespace meshccl::channel
