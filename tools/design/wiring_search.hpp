// Searches for the wirings that allgather in the fewest steps and at the highest rate.
#pragma once

#include "tools/design/gather_cost.hpp"

namespace meshccl::design {

struct FoundWiring {
  Graph graph;
  GatherCost cost;
};

/// The best found for each number of steps, fewest steps first; each has a higher rate than the one
/// before. The search is seeded and counts tries, so the answer is the same on any machine.
/// Throws, with the reason, if no connected wiring has these sizes.
std::vector<FoundWiring> search_wirings(int nodes, int ports);

}  // namespace meshccl::design
