// What the simulator assumes beyond the wiring.
#pragma once

#include <cstdint>

namespace meshccl {

/// Times are in nanoseconds. The defaults describe RDMA. Every rank of a job must use the same
/// values.
struct CostModel {
  std::uint32_t hop_ns = 1500;     ///< One crossing of a link whose latency is unknown.
  std::uint32_t local_ns = 300;    ///< One crossing of shared memory.
  std::uint32_t relay_ns = 500;    ///< Added by each rank that passes a frame on.
  std::uint32_t switch_ns = 1000;  ///< Added by each switch, on a link whose latency is unknown.
  std::uint32_t call_ns = 1000;    ///< Once per call.
  std::uint32_t frame_ns = 300;    ///< A rank's processor time to send or receive one frame.
  /// And its time per KiB sent or received. With 0, only the wiring limits bandwidth.
  std::uint32_t kib_ns = 0;
};

}  // namespace meshccl
