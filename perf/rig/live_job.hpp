// A whole job on the link that verbs uses, over cards in memory. One thread gives the ranks turns,
// and counts what each spends in its own.
#pragma once

#include "perf/rig/rig_rank.hpp"

namespace meshccl::rig {

struct Cost {
  double seconds = 0;
  std::uint64_t copied = 0, reduced = 0, sent = 0, received = 0, frames_relayed = 0;
};

class LiveJob {
 public:
  /// The links' buffers are sized as for a rank that has `links`, if that is more than it has.
  LiveJob(const std::string& wiring, const CostModel& costs, int links = 0);
  ~LiveJob();

  int size() const { return static_cast<int>(ranks_.size()); }
  RigRank& rank(Rank rank) { return ranks_[rank]; }
  /// It lasts as long as the job.
  void register_memory(Rank rank, void* data, std::size_t bytes);
  /// Runs each rank's call, and returns each rank's cost. Throws if the job fails or stands still.
  std::vector<Cost> run(const std::vector<Call>& calls);

 private:
  bool take_turn(RigRank& rank, Cost& cost);

  std::deque<RigRank> ranks_;
  std::vector<std::array<MemoryQueues*, 2>> cables_;
  std::vector<std::shared_ptr<void>> registrations_;
};

}  // namespace meshccl::rig
