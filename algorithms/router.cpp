#include "algorithms/router.hpp"

#include <algorithm>

namespace meshccl::planning {

// The best arc into `rank` from one link nearer to the source of `hops`.
Arc Router::take_entry(Rank rank, const std::vector<std::int16_t>& hops) {
  Arc best = kNoArc;
  std::pair<double, double> least;
  for (Arc out = group_.first_arc(rank); out < group_.first_arc(rank + 1); ++out) {
    if (hops[group_.head(out)] != hops[rank] - 1) continue;
    const Arc arc = group_.reverse(out);
    std::pair<double, double> worst_and_sum;
    for (const ResourceId resource : group_.resources(arc)) {
      const double busy = busy_ns_[resource] + group_.byte_ns(resource);
      worst_and_sum = {std::max(worst_and_sum.first, busy), worst_and_sum.second + busy};
    }
    if (best == kNoArc || worst_and_sum < least) {
      best = arc;
      least = worst_and_sum;
    }
  }
  for (const ResourceId resource : group_.resources(best)) {
    busy_ns_[resource] += group_.byte_ns(resource);
  }
  return best;
}

Path Router::path(int from, int to) {
  const std::vector<std::int16_t>& hops = group_.hops_from(group_.rank_of(from));
  Rank rank = group_.rank_of(to);
  Path path(hops[rank]);
  for (auto arc = path.rbegin(); arc != path.rend(); ++arc) {
    *arc = take_entry(rank, hops);
    rank = group_.tail(*arc);
  }
  return path;
}

Tree Router::flood(int root) {
  const std::vector<std::int16_t>& hops = group_.hops_from(group_.rank_of(root));
  std::vector<Arc> entry(group_.ranks(), kNoArc);
  std::vector<Rank> order;
  for (int step = 1; step < group_.size(); ++step) {
    order.push_back(group_.rank_of((root + step) % group_.size()));
    for (Rank rank = order.back(); hops[rank] > 0 && entry[rank] == kNoArc;) {
      entry[rank] = take_entry(rank, hops);
      rank = group_.tail(entry[rank]);
    }
  }
  std::stable_sort(order.begin(), order.end(), [&](Rank a, Rank b) { return hops[a] < hops[b]; });
  return tree_of_entries(group_, entry, order);
}

Tree Router::star(int root) {
  Tree tree;
  for (int step = 1; step < group_.size(); ++step) {
    add_branch(tree, path(root, (root + step) % group_.size()));
  }
  return tree;
}

void Router::release(const Tree& tree) {
  for (const Hop hop : tree) {
    for (const ResourceId id : group_.resources(hop.arc)) busy_ns_[id] -= group_.byte_ns(id);
  }
}

int parallel_lanes(const Group& group) {
  // Each lane repeats every step, so large groups get fewer.
  const int most = std::clamp(32768 / (group.size() * group.size()), 1, 8);
  int lanes = 1;
  for (Rank rank = 0; rank < group.ranks(); ++rank) {
    std::vector<int> links_to(group.ranks());
    for (Arc arc = group.first_arc(rank); arc < group.first_arc(rank + 1); ++arc) {
      lanes = std::max(lanes, ++links_to[group.head(arc)]);
    }
  }
  return std::min(lanes, most);
}

std::string with_lanes(const std::string& variant, int lanes) {
  return lanes == 1 ? variant : variant + ", " + std::to_string(lanes) + " lanes";
}

}  // namespace meshccl::planning
