#include "algorithms/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>
#include <tuple>

#include "topology/disjoint_sets.hpp"

namespace meshccl::planning {

Group::Group(const Network& network, std::vector<Rank> members, const CostModel& costs,
             const std::vector<LinkId>& down, Reach reach)
    : network_(network),
      members_(std::move(members)),
      costs_(costs),
      member_at_(network.ranks(), kNoMember),
      hops_(network.ranks()) {
  for (int member = 0; member < size(); ++member) member_at_[members_[member]] = member;
  for (const Resource& resource : network.resources) {
    byte_ns_.push_back(8e9 / static_cast<double>(resource.speed));
  }
  const std::vector<bool> usable = usable_links(down, reach);
  std::vector<Arc> from_lower(network.links.size());
  std::vector<std::tuple<double, int, LinkId>> order;
  for (Rank rank = 0; rank < ranks(); ++rank) {
    first_arc_.push_back(static_cast<Arc>(arcs_.size()));
    order.clear();
    // Among equals each rank starts with its successor, so that they do not all favour rank 0.
    for (const LinkId id : network.links_of[rank]) {
      if (!usable[id]) continue;
      const LinkSpec& link = network.links[id];
      order.emplace_back(delay_of(link), (link.peer_of(rank) - rank + ranks()) % ranks(), id);
    }
    std::sort(order.begin(), order.end());
    for (const auto& entry : order) {
      const LinkId id = std::get<LinkId>(entry);
      const LinkSpec& link = network.links[id];
      const auto arc = static_cast<Arc>(arcs_.size());
      arcs_.push_back(
          {link.peer_of(rank), from_lower[id], id, static_cast<std::uint32_t>(used_.size())});
      (link.side_of(rank) == 0 ? from_lower[id] : arcs_[from_lower[id]].reverse) = arc;
      const std::vector<ResourceId>& used = link.resources[link.side_of(rank)];
      used_.insert(used_.end(), used.begin(), used.end());
    }
  }
  first_arc_.push_back(static_cast<Arc>(arcs_.size()));
  arcs_.push_back({0, 0, 0, static_cast<std::uint32_t>(used_.size())});
}

std::vector<bool> Group::usable_links(const std::vector<LinkId>& down, Reach reach) const {
  enum Tier : std::uint8_t { Own, Borrowed, Standby, Down };
  std::vector<Tier> tiers;
  for (const LinkSpec& link : network_.links) {
    const bool own =
        reach == Reach::AllLinks || is_member(link.ranks[0]) || is_member(link.ranks[1]);
    tiers.push_back(link.standby ? Standby : own ? Own : Borrowed);
  }
  for (const LinkId id : down) {
    if (id < tiers.size()) tiers[id] = Down;
  }
  std::vector<bool> usable(tiers.size());
  DisjointSets joined(ranks());
  Rank stranded = 0;
  for (const Tier tier : {Own, Borrowed, Standby}) {
    DisjointSets before = joined;
    for (LinkId id = 0; id < tiers.size(); ++id) {
      const auto [a, b] = network_.links[id].ranks;
      if (tiers[id] != tier || (tier == Standby && before.find(a) == before.find(b))) continue;
      usable[id] = true;
      joined.join(a, b);
    }
    const auto apart = std::find_if(members_.begin(), members_.end(), [&](Rank rank) {
      return joined.find(rank) != joined.find(members_[0]);
    });
    if (apart == members_.end()) return usable;
    stranded = *apart;
  }
  throw Error(ErrorCode::Remote,
              fmt::format("no working links lead from rank {} ({}) to rank {} ({}); check the "
                          "cables between them",
                          members_[0], network_.host_of[members_[0]], stranded,
                          network_.host_of[stranded]));
}

Group Group::with_rank_resources() const {
  Group copy = *this;
  copy.byte_ns_.resize(rank_resource(ranks()));
  copy.used_.clear();
  for (Arc arc = 0; arc < arcs(); ++arc) {
    copy.used_.insert(copy.used_.end(), resources(arc).begin(), resources(arc).end());
    copy.used_.push_back(rank_resource(tail(arc)));
    copy.used_.push_back(rank_resource(head(arc)) + 1);
    copy.arcs_[arc + 1].first_used = static_cast<std::uint32_t>(copy.used_.size());
  }
  return copy;
}

void Group::set_rank_byte_ns(Rank rank, double ns) {
  byte_ns_[rank_resource(rank)] = byte_ns_[rank_resource(rank) + 1] = ns;
}

double Group::latency_of(const LinkSpec& link) const {
  if (link.is_local()) return costs_.local_ns;
  if (link.latency_ns != 0) return link.latency_ns;
  return costs_.hop_ns + static_cast<double>(link.switches) * costs_.switch_ns;
}

double Group::delay_of(const LinkSpec& link) const {
  constexpr double kSmallFrameBits = 8 * 1024;
  return latency_of(link) + 2.0 * costs_.frame_ns +
         kSmallFrameBits * 1e9 / static_cast<double>(link.speed);
}

const std::vector<std::int16_t>& Group::hops_from(Rank rank) const {
  std::vector<std::int16_t>& hops = hops_[rank];
  if (!hops.empty()) return hops;
  hops.assign(ranks(), -1);
  hops[rank] = 0;
  std::vector<Rank> queue = {rank};
  for (std::size_t at = 0; at < queue.size() && queue.size() < hops.size(); ++at) {
    for (Arc arc = first_arc(queue[at]); arc < first_arc(queue[at] + 1); ++arc) {
      if (hops[head(arc)] >= 0) continue;
      hops[head(arc)] = static_cast<std::int16_t>(hops[queue[at]] + 1);
      queue.push_back(head(arc));
    }
  }
  return hops;
}

int Group::eccentricity(int member) const {
  const std::vector<std::int16_t>& hops = hops_from(rank_of(member));
  int most = 0;
  for (const Rank rank : members_) most = std::max<int>(most, hops[rank]);
  return most;
}

}  // namespace meshccl::planning
