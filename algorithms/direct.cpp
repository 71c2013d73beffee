// Direct: data goes straight to whoever needs it, over the fewest links, and every sum is formed in
// one place in rank order. One-shot takes as many steps as the graph's diameter; in an allreduce
// each member then receives n-1 whole vectors. Two-shot gives each member a share to finish and
// pass on: twice the steps, and 2(n-1)/n of the vector from each.
#include <algorithm>

#include "algorithms/packing/balancer.hpp"
#include "algorithms/recipe.hpp"
#include "algorithms/router.hpp"

namespace meshccl::planning {
namespace {

Weave direct_weave(const Group& group) {
  // Each forwarded frame is a step; on a long ring of many members there would be millions.
  constexpr int kMaxForwardingSteps = 1 << 18;
  const bool affordable = group.size() * group.size() * group.eccentricity(0) < kMaxForwardingSteps;
  return {affordable ? 1 : INT_MAX};
}

// Between members that share no link there may be several shortest paths, at most one for each
// neighbour. That many lanes fill them all.
int equal_ways(const Group& group) {
  constexpr int kMaxWays = 4;
  constexpr int kMaxMembers = 32;
  if (group.size() > kMaxMembers || group.eccentricity(0) == 1) return 1;
  const std::vector<std::int16_t>& hops = group.hops_from(group.rank_of(0));
  return std::min(kMaxWays, static_cast<int>(std::count(hops.begin(), hops.end(), 1)));
}

Schedule one_shot_allreduce(const Demand& demand, int lanes) {
  const int n = demand.group.size();
  Schedule schedule(demand, with_lanes("one-shot", lanes));
  Router router(demand.group);
  for (const Chunk& chunk : chunks_of(0, std::vector<Share>(lanes))) {
    std::vector<std::vector<Value>> held(n, std::vector<Value>(n));
    for (int source = 0; source < n; ++source) {
      held[source][source] = schedule.load(source, chunk);
      for (const Value copy : spread(schedule, held[source][source], router.flood(source), 1)) {
        held[schedule[copy].member][source] = copy;
      }
    }
    for (const std::vector<Value>& inputs : held) schedule.store(schedule.reduce(inputs));
  }
  return schedule;
}

Share direct_share(const Demand& demand, Router& router, const Flow& flow) {
  Share share{flow.from};
  if (demand.is_personal()) {
    add_branch(share.down, router.path(flow.from, flow.to));
  } else {
    share.down = demand.rank_order ? router.star(flow.from) : router.flood(flow.from);
  }
  return share;
}

Schedule one_shot(const Demand& demand, int lanes) {
  if (demand.is_allreduce()) return one_shot_allreduce(demand, lanes);
  Router router(demand.group);
  const std::vector<Flow> flows = demand.flows();
  Forest forest(flows.size(), std::vector<Share>(lanes));
  // The first routes were laid knowing nothing of the later ones, so they are laid again.
  const int passes = equal_ways(demand.group) > 1 ? 3 : 1;
  for (int pass = 0; pass < passes; ++pass) {
    for (int lane = 0; lane < lanes; ++lane) {
      for (std::size_t flow = 0; flow < flows.size(); ++flow) {
        router.release(forest[flow][lane].down);
        forest[flow][lane] = direct_share(demand, router, flows[flow]);
      }
    }
  }
  return schedule_of(demand, reweighted(demand.group, std::move(forest)),
                     with_lanes("one-shot", lanes), direct_weave(demand.group));
}

// A broadcast's share goes to `owner`, and from there to those that it has not yet passed.
Share share_through(const Demand& demand, Router& router, int owner) {
  const Group& group = demand.group;
  Share share{demand.root};
  std::vector<bool> has(group.size());
  has[demand.root] = true;
  const auto extend = [&](const Path& path) {
    auto begin = path.begin();
    for (auto arc = path.begin(); arc != path.end(); ++arc) {
      const int member = group.member_at(group.head(*arc));
      if (member == kNoMember) continue;
      if (!has[member]) add_branch(share.down, {begin, arc + 1});
      has[member] = true;
      begin = arc + 1;
    }
  };
  extend(router.path(demand.root, owner));
  for (int step = 1; step < group.size(); ++step) {
    const int member = (owner + step) % group.size();
    if (!has[member]) extend(router.path(owner, member));
  }
  return share;
}

Schedule two_shot(const Demand& demand, int lanes) {
  Router inward(demand.group);
  Router outward(demand.group);
  Forest forest(1);
  for (int owner = 0; owner < demand.group.size(); ++owner) {
    for (int lane = 0; lane < lanes; ++lane) {
      if (demand.is_allreduce()) {
        forest[0].push_back({owner, 1, outward.flood(owner), inward.star(owner)});
      } else if (owner != demand.root) {
        forest[0].push_back(share_through(demand, outward, owner));
      }
    }
  }
  return schedule_of(demand, reweighted(demand.group, std::move(forest)),
                     with_lanes("two-shot", lanes), direct_weave(demand.group));
}

}  // namespace

std::vector<Recipe> direct_recipes(const Demand& demand) {
  const auto recipe = [&](int steps, int frames, Schedule (*make)(const Demand&, int)) {
    return Recipe{Algorithm::Direct, steps, frames, [demand, make](const Offer& offer) {
                    const int lanes = parallel_lanes(demand.group);
                    offer(make(demand, 1));
                    if (lanes > 1) offer(make(demand, lanes));
                    const int ways = equal_ways(demand.group);
                    if (ways > 1) offer(make(demand, lanes * ways));
                  }};
  };
  const int others = demand.group.size() - 1;
  if (demand.is_allreduce())
    return {recipe(1, 2 * others, one_shot), recipe(2, 2 * others, two_shot)};
  if (demand.forward() != Collective::Broadcast || demand.rank_order || others == 1) {
    return {recipe(1, 1, one_shot)};
  }
  return {recipe(1, 1, one_shot), recipe(1, others, two_shot)};
}

}  // namespace meshccl::planning
