// Trees. The double binary tree gives half the data to each of two trees in which no member is a
// parent twice: about 2 log2(n) steps for an allreduce, in which each sends the vector twice. The
// single tree is for small messages: it follows the real graph and needs the fewest frames.
#include <algorithm>
#include <bit>
#include <tuple>

#include "algorithms/packing/balancer.hpp"
#include "algorithms/recipe.hpp"
#include "algorithms/router.hpp"

namespace meshccl::planning {
namespace {

// Hangs `members` from `parent` so that those at even indexes are the leaves.
void hang_binary(Router& router, Share& share, int parent, std::span<const int> members) {
  if (members.empty()) return;
  const std::size_t top = std::bit_floor(members.size()) - 1;
  if (parent == kNoMember) {
    share.root = members[top];
  } else {
    add_branch(share.down, router.path(parent, members[top]));
  }
  hang_binary(router, share, members[top], members.first(top));
  hang_binary(router, share, members[top], members.subspan(top + 1));
}

Schedule double_binary_tree(const Demand& demand, const std::vector<int>& order, int lanes) {
  Router router(demand.group);
  Forest forest;
  for (const Flow& flow : demand.flows()) {
    std::vector<int> members = order;
    const int source = demand.is_allreduce() ? kNoMember : flow.from;
    if (source != kNoMember) {
      std::rotate(members.begin(), std::find(members.begin(), members.end(), source),
                  members.end());
      members.erase(members.begin());
    }
    std::vector<Share>& shares = forest.emplace_back();
    for (int tree = 0; tree < 2 * lanes; ++tree) {
      Share& share = shares.emplace_back(Share{source});
      hang_binary(router, share, source, members);
      if (demand.is_allreduce()) share.up = share.down;
      std::rotate(members.begin(), members.begin() + 1, members.end());
    }
  }
  return schedule_of(demand, reweighted(demand.group, std::move(forest)),
                     with_lanes("double binary", lanes));
}

// Each rank is reached as early as can be, when a sender needs `gap_ns` for each child.
Tree earliest_tree(const Group& group, int root, double gap_ns) {
  std::vector<Rank> order = {group.rank_of(root)};
  std::vector<Arc> entry(group.ranks(), kNoArc);
  std::vector<Arc> next(group.ranks());
  std::vector<double> free_at(group.ranks());
  for (Rank rank = 0; rank < group.ranks(); ++rank) next[rank] = group.first_arc(rank);
  const auto reached = [&](Rank rank) { return rank == order[0] || entry[rank] != kNoArc; };
  for (int missing = group.size() - 1; missing > 0;) {
    Arc best = kNoArc;
    double earliest = 0;
    for (const Rank rank : order) {
      const Arc end = group.first_arc(rank + 1);
      while (next[rank] < end && reached(group.head(next[rank]))) ++next[rank];
      if (next[rank] == end) continue;
      const double arrival = free_at[rank] + group.delay_ns(next[rank]);
      if (best == kNoArc || arrival < earliest) {
        best = next[rank];
        earliest = arrival;
      }
    }
    order.push_back(group.head(best));
    entry[order.back()] = best;
    free_at[order.back()] = earliest;
    free_at[group.tail(best)] += gap_ns;
    if (group.is_member(order.back())) --missing;
  }
  return tree_of_entries(group, entry, order);
}

// The two most central members. With an odd diameter, the best tree has a link at its centre.
std::vector<int> central_members(const Group& group) {
  std::vector<std::tuple<int, double, int>> ranking;
  for (int member = 0; member < group.size(); ++member) {
    const Rank rank = group.rank_of(member);
    double speed = 0;
    for (Arc arc = group.first_arc(rank); arc < group.first_arc(rank + 1); ++arc) {
      speed += static_cast<double>(group.link(arc).speed);
    }
    ranking.emplace_back(group.eccentricity(member), -speed, member);
  }
  std::sort(ranking.begin(), ranking.end());
  return {std::get<2>(ranking[0]), std::get<2>(ranking[1])};
}

// Moves to the front the root's branch that leads to the last member reached.
Tree longest_branch_first(const Group& group, Tree tree) {
  const Rank root = group.tail(tree[0].arc);
  auto end = tree.end();
  while (true) {
    auto begin = end - 1;
    while (begin != tree.begin() && (begin - 1)->ends_branch == 0) --begin;
    const Rank parent = group.tail(begin->arc);
    if (parent == root) {
      std::rotate(tree.begin(), begin, end);
      return tree;
    }
    end = 1 + std::find_if(tree.begin(), begin,
                           [&](const Hop& hop) { return group.head(hop.arc) == parent; });
  }
}

void offer_single_trees(const Demand& demand, const Offer& offer) {
  const Group& group = demand.group;
  for (const int root : demand.is_allreduce() ? central_members(group) : std::vector{demand.root}) {
    Tree previous;
    for (const double gap_ns : {0.0, static_cast<double>(group.costs().frame_ns)}) {
      const Tree tree = longest_branch_first(group, earliest_tree(group, root, gap_ns));
      if (tree == previous) continue;
      previous = tree;
      const Forest forest = {{{root, 1, tree, demand.is_allreduce() ? tree : Tree()}}};
      offer(schedule_of(demand, forest, "single"));
      if (!demand.is_allreduce()) continue;
      offer(schedule_of(demand, forest, "single, two roots", {.swap_at_root = true}));
    }
  }
}

}  // namespace

std::vector<Recipe> tree_recipes(const Demand& demand) {
  if (demand.is_personal()) return {};
  std::vector<Recipe> recipes;
  if (demand.forward() != Collective::AllGather) {
    recipes.push_back({Algorithm::Tree, 1, 1,
                       [demand](const Offer& offer) { offer_single_trees(demand, offer); }});
  }
  const int n = demand.group.size();
  if (demand.rank_order && n > 2) return recipes;
  const int depth = static_cast<int>(std::bit_width(static_cast<unsigned>(n))) - 1;
  recipes.push_back(
      {Algorithm::Tree, (demand.is_allreduce() ? 2 : 1) * depth, 1, [demand](const Offer& offer) {
         const std::vector<int> order = ring_order(demand.group);
         const int lanes = parallel_lanes(demand.group);
         offer(double_binary_tree(demand, order, 1));
         if (lanes > 1) offer(double_binary_tree(demand, order, lanes));
       }});
  return recipes;
}

}  // namespace meshccl::planning
