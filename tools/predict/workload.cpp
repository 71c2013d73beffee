#include "tools/predict/workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "algorithms/names.hpp"
#include "tools/report/report.hpp"

namespace meshccl::predict {

std::string Workload::misfit(int ranks) const {
  int fixed = 1;
  for (const WorkloadGroup& group : groups) {
    fixed = std::min(fixed * std::max(group.size, 1), kMaxRanks + 1);
    if (ranks % fixed != 0) {
      return fmt::format("{} ranks do not divide into groups \"{}\" of {}", ranks, group.name,
                         group.size);
    }
    for (const std::vector<Rank>& members : group.ranks) {
      const Rank last = *std::max_element(members.begin(), members.end());
      if (last < ranks) continue;
      return fmt::format("group \"{}\" has rank {}, and there are {} ranks", group.name, last,
                         ranks);
    }
  }
  return {};
}

Partition Workload::partition(int group, int ranks) const {
  if (const std::string why = misfit(ranks); !why.empty()) {
    throw Error(ErrorCode::InvalidArgument, fmt::format("workload {}: {}", name, why));
  }
  if (group >= 0 && !groups[group].ranks.empty()) return groups[group].ranks;
  int rest = ranks;
  for (const WorkloadGroup& axis : groups) rest /= std::max(axis.size, 1);
  int stride = 1;
  int size = group >= 0 ? 1 : ranks;
  for (int i = 0; i <= group; ++i) {
    stride *= size;
    size = !groups[i].ranks.empty() ? 1 : groups[i].size > 0 ? groups[i].size : rest;
  }
  Partition parts(ranks / size);
  for (Rank rank = 0; rank < ranks; ++rank) {
    parts[rank % stride + rank / (stride * size) * stride].push_back(rank);
  }
  return parts;
}

std::string Workload::describe(const WorkloadCall& call) const {
  return fmt::format("{}{}{}", describe_call(call),
                     call.group >= 0 ? " in " + groups[call.group].name : "",
                     call.overlap ? ", overlapped" : "");
}

std::string describe_call(const WorkloadCall& call) {
  return fmt::format("{} x {}{}", call.count, name_of(call.collective),
                     call.bytes > 0 ? " of " + report::show_bytes(call.bytes) : "");
}

std::string describe_step(const Workload& workload) {
  std::string text =
      fmt::format("A step is {} of compute, {}", report::show_seconds(workload.compute_seconds),
                  workload.weak ? "on each rank" : "shared by the ranks");
  for (const WorkloadCall& call : workload.calls) text += "; " + workload.describe(call);
  return text + '.';
}

StepTime add_up_step(const Workload& workload, int ranks, std::vector<double> call_seconds) {
  StepTime step{std::move(call_seconds), workload.compute_seconds / (workload.weak ? 1 : ranks)};
  double overlapped = 0;
  for (std::size_t i = 0; i < workload.calls.size(); ++i) {
    const double seconds = step.call_seconds[i] * static_cast<double>(workload.calls[i].count);
    step.communication += seconds;
    if (workload.calls[i].overlap) overlapped += seconds;
  }
  step.total = step.communication - overlapped + std::max(step.compute, overlapped);
  return step;
}

double speedup(const Workload& workload, int ranks, double step_seconds) {
  if (step_seconds <= 0) return 0;
  return workload.compute_seconds * (workload.weak ? ranks : 1) / step_seconds;
}

}  // namespace meshccl::predict
