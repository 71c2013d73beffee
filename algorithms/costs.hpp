// What the simulator assumes beyond the wiring.
#pragma once

#include <cstdint>
#include <optional>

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
  /// Its time to copy each KiB that it sends or receives. With 0, only the wiring limits bandwidth.
  std::uint32_t kib_ns = 0;
  /// Its time to add one KiB to a sum. If that is not known, it is taken to be 30% of `kib_ns`.
  std::optional<std::uint32_t> reduce_kib_ns = {};
  /// How many of a rank's threads share the copying and reducing in a call of many tiles.
  std::uint32_t threads = 1;
  /// The longest that a rank is usually kept from its links. A window holds enough to fill them for
  /// that long.
  std::uint32_t pause_ns = 500'000;

  double copy_byte_ns() const { return kib_ns / 1024.0; }
  double reduce_byte_ns() const { return (reduce_kib_ns ? *reduce_kib_ns : 0.3 * kib_ns) / 1024; }
};

}  // namespace meshccl
