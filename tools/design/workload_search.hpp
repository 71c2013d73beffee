// Searches for the wiring on which a workload spends the least time in calls.
#pragma once

#include "tools/design/graph.hpp"
#include "tools/predict/predictor.hpp"
#include "tools/report/output.hpp"
#include "topology/random.hpp"

namespace meshccl::design {

/// Every candidate is costed by the library's planner, so larger clusters get fewer tries. Node i
/// of a graph holds rank i.
class WorkloadSearch {
 public:
  struct Costed {
    NamedGraph wiring;
    double seconds = 0;
  };

  WorkloadSearch(const predict::Workload& workload, int nodes, int ports, Speed speed,
                 const CostModel& costs, report::Progress& progress);

  /// The best of the wirings, with its ranks placed as well as could be found.
  Costed place_ranks(const std::vector<NamedGraph>& wirings);
  /// At least as good as each of `known`, and as `general`, which suits calls of all ranks.
  Costed design(std::vector<Costed> known, const Graph& general);

 private:
  struct Axis {
    predict::Partition groups;
    double bytes = 0;
    double calls = 0;
  };

  Costed cost(NamedGraph wiring);
  Graph wire_axes(const std::vector<int>& ports);
  std::vector<Graph> port_allocations();
  double rough_cost(const Graph& graph) const;
  void swap_plugs(Graph& graph);
  void swap_ranks(Graph& graph);
  void climb(Costed& best, int tries, void (WorkloadSearch::*change)(Graph&));

  const predict::Workload& workload_;
  int nodes_;
  int ports_;
  Speed speed_;
  CostModel costs_;
  report::Progress& progress_;
  int tries_;
  std::vector<Axis> axes_;  // The heaviest first.
  std::map<std::pair<int, int>, Graph> group_wirings_;
  std::map<std::vector<Edge>, double> seconds_;
  SeededRandom random_{1};
};

}  // namespace meshccl::design
