// A job as the network sees it: groups of ranks, the calls of one step, and its compute time.
#pragma once

#include <cstdint>
#include <meshccl/types.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl::predict {

/// Groups with no rank in common, which make the same call at once.
using Partition = std::vector<std::vector<Rank>>;

/// An axis of a grid of ranks, on which the first axis varies fastest; or else listed ranks.
struct WorkloadGroup {
  std::string name;
  int size = 0;  ///< 0 takes what the other axes leave.
  Partition ranks = {};
};

struct WorkloadCall {
  static constexpr int kAllRanks = -1;

  Collective collective = Collective::AllReduce;  ///< Send goes from each member to the next.
  std::uint64_t bytes = 0;                        ///< As nccl-tests counts them.
  std::uint64_t count = 1;                        ///< How many there are in one step.
  int group = kAllRanks;
  bool overlap = false;  ///< Runs behind the compute.
};

struct Workload {
  std::string name;
  double compute_seconds = 0;  ///< The time of one step on one rank alone.
  bool weak = false;           ///< Each rank has that much to do; otherwise the ranks share it.
  std::vector<WorkloadGroup> groups;
  std::vector<WorkloadCall> calls;

  /// Why the groups cannot be made of that many ranks; empty if they can.
  std::string misfit(int ranks) const;
  /// The members of each such group. Throws if the groups cannot be made of that many ranks.
  Partition partition(int group, int ranks) const;
  /// Does what describe_call does, and adds the call's group, as in "... in model".
  std::string describe(const WorkloadCall& call) const;
};

/// The parts of a step. Calls follow each other, so only overlapped ones hide behind compute.
struct StepTime {
  std::vector<double> call_seconds;  ///< The time of one call of each kind.
  double compute = 0;
  double communication = 0;
  double total = 0;
};

/// Such as "100 x allreduce of 48 KiB".
std::string describe_call(const WorkloadCall& call);
/// Says in a sentence what one step does.
std::string describe_step(const Workload& workload);
StepTime add_up_step(const Workload& workload, int ranks, std::vector<double> call_seconds);
/// The work done per second, over that of one rank; 0 if there is no compute.
double speedup(const Workload& workload, int ranks, double step_seconds);

Workload parse_workload(std::string_view text, const std::string& source);
/// "tp-decode", "dp-train", "tp2-dp", or the path of a file.
Workload load_workload(const std::string& preset_or_file);
/// The JSON of a step whose calls were measured.
std::string to_json(const Workload& workload, int ranks, const StepTime& step);

}  // namespace meshccl::predict
