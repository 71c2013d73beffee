// The selector: plans each collective for one group on first use, and picks by simulated cost.
#pragma once

#include <memory>
#include <vector>

#include "algorithms/costs.hpp"
#include "algorithms/program.hpp"

namespace meshccl {

struct PlannerOptions {
  /// A forced algorithm is used for every collective that it has a schedule for.
  Algorithm algorithm = Algorithm::Auto;
  bool reproducible = false;  ///< Only plans with Plan::rank_order may reduce.
  CostModel costs = {};
  std::vector<LinkId> down = {};  ///< Links to plan around.
  /// If set, every other member's Program is left empty. A rank needs only its own, and all of them
  /// together take tens of MiB in a large group. Plan::hash is the same either way.
  int only_member = -1;
};

struct Choice {
  std::shared_ptr<const Plan> plan;
  Tiling tiling;
  double seconds = 0;  ///< Simulated.
  /// By resource: the bytes that it carries for each byte of one block.
  std::shared_ptr<const std::vector<float>> loads = {};
  ResourceId bottleneck = 0;  ///< The one that is busy longest. With one member there is none.
  double reduced = 0;         ///< The blocks that all members together add to sums.
};

struct WeightedRoute {
  Route route;
  Speed speed = 0;
};

/// Gives the same answers on every rank and processor. Construction is cheap. Not thread-safe.
class Planner {
 public:
  /// `members` are ranks of the network, in the group's order. Other ranks only relay. A
  /// collective, and its bound, leave out links between two of those if they can.
  Planner(std::shared_ptr<const Network> network, std::vector<Rank> members,
          PlannerOptions options = {});
  ~Planner();

  /// `elements` is the size of one block; the largest, if they differ. A barrier is planned as an
  /// allreduce of nothing.
  Choice choose(Collective collective, int root, std::uint64_t elements, std::size_t element_size);
  /// Every plan that the options allow, the quickest first, even those that cannot win.
  std::vector<Choice> candidates(Collective collective, int root, std::uint64_t elements,
                                 std::size_t element_size);
  /// For gather, scatter and all-to-all when only its two ends know a block's size: a plan in which
  /// no third member has a step for a block, and a tiling that is not eager and suits any size.
  Choice choose_pairwise(Collective collective, int root, std::size_t element_size);
  /// Routes that together carry the most from one member to another; the quickest comes first.
  std::vector<WeightedRoute> routes_between(int from, int to);
  /// The best rate of any schedule, in bits per second, with sizes counted as nccl-tests counts
  /// them. For Send, each member sends to the next.
  /// Never too low; exact up to about 200 resources and blocks, and otherwise within about 2%.
  /// With one member nothing crosses a link, and it is 0.
  double bound(Collective collective, int root);
  /// At least bound(), in microseconds: it asks only what each rank and each host can take in.
  double quick_bound(Collective collective, int root);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace meshccl
