// meshccl replay: times a workload's calls, as one rank of a job.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <meshccl/meshccl.hpp>

#include "algorithms/names.hpp"
#include "perf/bench/case_buffers.hpp"
#include "tools/command.hpp"
#include "tools/predict/workload.hpp"
#include "tools/report/output.hpp"
#include "tools/report/report.hpp"
#include "topology/units.hpp"

namespace meshccl::measure {
namespace {

constexpr std::uint64_t kMostRepeats = 1000;

struct ReplayOptions {
  std::string workload, budget = "1G", json_file;
};

// This rank's part in one call of a workload; none, if it is in no group that makes the call.
class ReplayedCall {
 public:
  ReplayedCall(Communicator& job, const predict::Partition& groups, Collective collective,
               std::uint64_t bytes) {
    for (const std::vector<Rank>& members : groups) {
      if (members.size() < 2 || std::count(members.begin(), members.end(), job.rank()) == 0)
        continue;
      group_ = job.subgroup(members);
      const std::size_t unit = sizeof(float) * blocks_in_size(collective, group_.size());
      const bench::Case what{{collective}, (bytes + unit - 1) / unit};
      data_ = std::make_unique<bench::CaseBuffers>(what, group_.rank(), group_.size());
      memory_.resize(data_->bytes());
      data_->bind(memory_.data());
      data_->prepare();
      calls_ = data_->calls();
      // The benchmark's sends go round in a circle, where a workload's stop at the last member.
      std::erase_if(calls_, [&](const Call& call) {
        return (call.collective == Collective::Send && group_.rank() + 1 == group_.size()) ||
               (call.collective == Collective::Receive && group_.rank() == 0);
      });
    }
  }

  void run() {
    if (group_) group_.run(calls_);
  }

 private:
  std::vector<std::byte> memory_;
  std::unique_ptr<bench::CaseBuffers> data_;
  Communicator group_;
  std::vector<Call> calls_;
};

// All groups call at once, and the slowest rank's time counts.
double time_call(Communicator& job, const predict::Workload& workload,
                 const predict::WorkloadCall& call, std::uint64_t budget) {
  const std::uint64_t bytes = std::min(call.bytes, budget);
  const std::uint64_t repeats =
      std::min({call.count, kMostRepeats, budget / std::max<std::uint64_t>(bytes, 1)});
  ReplayedCall replayed(job, workload.partition(call.group, job.size()), call.collective, bytes);
  replayed.run();
  job.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (std::uint64_t i = 0; i < repeats; ++i) replayed.run();
  std::array seconds = {
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
  job.all_reduce(seconds, seconds, ReduceOp::Max);
  const double whole =
      bytes < call.bytes ? static_cast<double>(call.bytes) / static_cast<double>(bytes) : 1;
  return seconds[0] / static_cast<double>(repeats) * whole;
}

int replay_workload(const ReplayOptions& options) {
  const predict::Workload workload = predict::load_workload(options.workload);
  const std::uint64_t budget = std::max<std::uint64_t>(parse_size(options.budget), 1);
  Communicator job = Communicator::from_env();
  report::Table table{{"calls", "each", "all"}};
  std::vector<double> seconds;
  for (const predict::WorkloadCall& call : workload.calls) {
    const double each = seconds.emplace_back(time_call(job, workload, call, budget));
    table.rows.push_back({workload.describe(call), report::show_seconds(each),
                          report::show_seconds(each * static_cast<double>(call.count))});
  }
  if (job.rank() != 0) return 0;
  const predict::StepTime step = predict::add_up_step(workload, job.size(), seconds);
  table.rows.push_back({"a step, with the stated compute", "", report::show_seconds(step.total)});
  fmt::print("{}",
             report::to_text({fmt::format("{} on {} ranks, measured", workload.name, job.size()),
                              {{"", {}, {}, table}}}));
  if (!options.json_file.empty()) {
    report::write_file(options.json_file, predict::to_json(workload, job.size(), step));
  }
  return 0;
}

tools::Command make_replay_command() {
  const auto options = std::make_shared<ReplayOptions>();
  return {
      "replay",
      "Time a workload's calls, as one rank of a job",
      {{"workload", &options->workload, "A file, tp-decode, dp-train or tp2-dp", true},
       {"--budget", &options->budget, "Time at most this many bytes of each call, and scale up"},
       {"-J,--output_file", &options->json_file, "Also write the times to this file, as JSON"}},
      [options] { return replay_workload(*options); }};
}

const tools::Registration kReplayCommand(make_replay_command);

}  // namespace
}  // namespace meshccl::measure
