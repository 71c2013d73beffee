// Lays an algorithm's transfers on the real graph: over the fewest links, and among those over the
// ones that its earlier transfers have loaded least.
#pragma once

#include "algorithms/forest.hpp"

namespace meshccl::planning {

class Router {
 public:
  explicit Router(const Group& group) : group_(group), busy_ns_(group.resource_count()) {}

  /// Between two members.
  Path path(int from, int to);
  /// Reaches every member over the fewest links, and each link carries one copy.
  Tree flood(int root);
  /// A path of its own from `root` to every other member.
  Tree star(int root);
  /// Takes back a tree's load, before it is laid again.
  void release(const Tree& tree);

 private:
  Arc take_entry(Rank rank, const std::vector<std::int16_t>& hops);

  const Group& group_;
  std::vector<double> busy_ns_;
};

/// How many copies of a schedule it takes to use all the links between two neighbours.
int parallel_lanes(const Group& group);
std::string with_lanes(const std::string& variant, int lanes);

/// The members in an order in which neighbours, the last and first too, share a fast link if a
/// bounded search finds such an order; otherwise in the order of a walk through the graph.
std::vector<int> ring_order(const Group& group);

}  // namespace meshccl::planning
