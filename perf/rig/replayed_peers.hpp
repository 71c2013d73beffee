// Rank 0 alone, against peers that only play their parts of its plan: they send each frame as soon
// as it is granted, and acknowledge at once. No payload moves, so the sums mean nothing, and every
// other core is free for the rank's workers.
#pragma once

#include "perf/rig/rig_rank.hpp"

namespace meshccl::rig {

class ReplayedPeers {
 public:
  ReplayedPeers(const std::string& wiring, const CostModel& costs);

  RigRank& rank() { return rank_; }
  /// Runs an allreduce that is too large to be eager. Every call must have the same size.
  void run(const Call& call);

 private:
  class Link;
  using Frames = std::deque<transport::FrameHeader>;

  void hear(const transport::FrameHeader& header, transport::Lane lane);
  void play_tiles(Rank peer, const engine::Grant& grant);
  void say(Rank peer, transport::Lane lane, transport::FrameHeader header);

  std::shared_ptr<const Network> network_;
  RigRank rank_;
  const engine::Arguments* call_ = nullptr;
  std::array<Frames, 2> arriving_;  ///< By lane. They come in by whichever link is read first.
  std::map<std::pair<Rank, transport::Lane>, std::uint32_t> sequences_;
  std::map<Rank, std::uint64_t> played_;  ///< Tiles of this call.
};

}  // namespace meshccl::rig
