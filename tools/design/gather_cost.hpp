// The cost of the allgather with the fewest steps. In step t each node receives the blocks of the
// nodes t cables away, from neighbours that are t - 1 from them, spread as evenly as can be. This
// is the breadth-first broadcast of arXiv 2202.03356.
#pragma once

#include "tools/design/graph.hpp"

namespace meshccl::design {

struct GatherCost {
  int steps = 0;  ///< The graph's diameter; 0 if it is disconnected.
  /// Blocks on the busiest cable, summed over the steps; (nodes - 1) / ports at best.
  double time = 0;
  /// These change with every cable, where the two above do not, and so guide a search.
  double mean_time = 0;
  double mean_distance = 0;
  double last_step_share = 0;

  /// The gathered size per second, in units of one cable's speed.
  double rate(int nodes) const { return nodes / time; }
};

GatherCost gather_cost(const Graph& graph);
/// Quicker, for a graph in which every node is like one of the first `distinct`. Past six ports
/// the times may come out a little low.
GatherCost estimate_gather_cost(const Graph& graph, int distinct);

}  // namespace meshccl::design
