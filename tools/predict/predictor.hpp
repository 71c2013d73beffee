// What the library's own planner and simulator say of a wiring.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "algorithms/planner.hpp"
#include "tools/predict/workload.hpp"

namespace meshccl::predict {

/// One call's time, predicted or measured.
struct Sample {
  std::uint64_t bytes = 0;  ///< As nccl-tests counts them.
  double seconds = 0;
  std::string algorithm = {};  ///< Its first word is an Algorithm's name; may be empty if measured.
  int steps = 0;

  double gbps() const { return static_cast<double>(bytes) * 8e-9 / seconds; }
};

/// How much of the time each part of a wiring is busy, from 0 to 1.
struct Loads {
  std::vector<double> cables;  ///< The busier direction of each.
  std::string bottleneck;      ///< The busiest resource, and how many more are as busy.
};

/// Keeps the plans that it has made. Calls have fp32 elements, and the first member as root.
class Predictor {
 public:
  Predictor(const Topology& topology, PlannerOptions options);

  /// Predicts a call of all the ranks. `busy`, if given, gets the seconds that each resource is in
  /// use.
  Sample call(Collective collective, std::uint64_t bytes, std::vector<double>* busy = nullptr);
  Sample send(Rank from, Rank to, std::uint64_t bytes);
  double bound_gbps(Collective collective);
  /// Uses the first `ranks` ranks; the others relay. Groups that call at once each follow their
  /// own plan, and wait for each other where those share a resource.
  StepTime step(const Workload& workload, int ranks, std::vector<double>* busy = nullptr);
  Loads loads(const std::vector<double>& busy, double seconds) const;

 private:
  Planner& planner(const std::vector<Rank>& members);
  Sample group_call(const std::vector<Rank>& members, Collective collective, std::uint64_t bytes,
                    std::vector<double>* busy);
  double call_at_once(const Partition& groups, const WorkloadCall& call, std::vector<double>& busy);

  std::shared_ptr<const Network> network_;
  std::size_t cables_;
  PlannerOptions options_;
  std::vector<Rank> everyone_;
  std::map<std::vector<Rank>, Planner> planners_;
};

}  // namespace meshccl::predict
