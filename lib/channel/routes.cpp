#include "lib/channel/routes.hpp"

#include "lib/channel/setup.hpp"
#include "topology/disjoint_sets.hpp"

namespace meshccl::channel {

Routes::Routes(const Network& network, Rank self)
    : network_(&network), self_(self), faults_(network.links.size()), ranks_(network.ranks()) {}

void Routes::rewire(const Network& network) {
  network_ = &network;
  for (auto id = static_cast<LinkId>(faults_.size()); id < network.links.size(); ++id) {
    const auto [a, b] = network.links[id].ranks;
    faults_.push_back(is_dead(a) || is_dead(b) ? kDeadRank : 0);
    for (const std::uint32_t side : {0, 1}) {
      record(latest_.try_emplace({id, side}, Report{id, side, 1}).first->second);
    }
  }
  changed_ = true;
  note_changed_link();
}

void Routes::apply(const Report& report, bool flood) {
  const bool left = report.side == Report::kLeft;
  const std::size_t most_links = faults_.size() + ranks_.size() * kMostAddedLinks / 2;
  if (report.side > Report::kLeft || report.version == 0 || report.state > LinkState::Slow ||
      report.subject >= (left ? ranks_.size() : most_links)) {
    return;
  }
  Report& latest = latest_[{report.subject, report.side}];
  if (report.version <= latest.version) return;
  latest = report;
  if (flood) news_.push_back(report);
  changed_ = true;
  if (left) return void(ranks_[report.subject].left = true);
  if (report.subject >= faults_.size()) return;
  record(report);
  note_changed_link();
}

void Routes::record(const Report& report) {
  const unsigned own_bits = 0b0101U << report.side;
  const bool slow = report.state == LinkState::Slow;
  const unsigned fault = slow ? kSlow : report.state == LinkState::Down ? kDown : 0;
  faults_[report.subject] = (faults_[report.subject] & ~own_bits) | (fault & own_bits);
  any_was_slow_ |= slow;
}

void Routes::set_link(LinkId link, LinkState state, bool flood) {
  const auto side = static_cast<std::uint32_t>(network_->links[link].side_of(self_));
  const auto found = latest_.find({link, side});
  const Report last = found != latest_.end() ? found->second : Report{link, side, 0, LinkState::Up};
  if (state != last.state) apply({link, side, last.version + 1, state}, flood);
}

void Routes::set_dead(Rank rank) {
  ranks_[rank].dead = true;
  for (const LinkId link : network_->links_of[rank]) faults_[link] |= kDeadRank;
  changed_ = true;
  note_changed_link();
}

// Which slow links are left out follows from the reports alone, so all ranks come to agree on it.
void Routes::note_changed_link() {
  paths_.reset();
  if (!any_was_slow_) return;
  DisjointSets joined(ranks_.size());
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const LinkSpec& link = network_->links[id];
    faults_[id] &= ~kLeftOut;
    if (is_sound(id) && !link.standby) joined.join(link.ranks[0], link.ranks[1]);
  }
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const auto [a, b] = network_->links[id].ranks;
    if ((faults_[id] & kSlow) != 0 && joined.find(a) == joined.find(b)) faults_[id] |= kLeftOut;
  }
}

std::vector<Report> Routes::reports() const {
  std::vector<Report> all;
  all.reserve(latest_.size());
  for (const auto& entry : latest_) all.push_back(entry.second);
  return all;
}

Routes::Paths& Routes::paths() const {
  if (paths_) return *paths_;
  Paths& paths = paths_.emplace(Paths{std::vector<Path>(ranks_.size())});
  DisjointSets by_any(ranks_.size()), by_cable(ranks_.size());
  for (LinkId id = 0; id < faults_.size(); ++id) {
    const LinkSpec& link = network_->links[id];
    const auto [a, b] = link.ranks;
    usable(id) ? void(by_any.join(a, b)) : paths.unusable.push_back(id);
    if (link.standby) continue;
    if (usable(id)) {
      by_cable.join(a, b);
      if (a == self_ || b == self_) paths.to[link.peer_of(self_)].next = link.peer_of(self_);
    } else {
      paths.down.push_back(id);
      if ((faults_[id] & kDeadRank) == 0) paths.to[a].troubled = paths.to[b].troubled = true;
    }
  }
  for (Rank rank = 0; rank < network_->ranks(); ++rank) {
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
    graph.emplace(*network_, std::vector{self_, destination}, CostModel{}, paths().unusable,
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
    const auto [a, b] = network_->links[id].ranks;
    if (!usable(id) || network_->links[id].standby || has_left(a) || has_left(b)) continue;
    if (joined.join(a, b)) --parts;
  }
  return parts > 1;
}

}  // namespace meshccl::channel
