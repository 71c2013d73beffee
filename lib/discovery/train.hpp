// Tells a path's speed from when the packets of a train arrived.
//
// The times are the receiving kernel's, and only those count during which the next packet was
// already waiting in the path, and the path was moving. So neither a descheduled process, nor a
// paused kernel, nor a burst that a shaper lets through, nor a processor that cannot fill the cable
// passes for the cable's speed.
#pragma once

#include <cstdint>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl::discovery {

struct TrainSample {
  std::uint32_t sequence = 0;
  std::uint32_t ordinal = 0;  ///< How many of the train had arrived before it.
  std::int64_t arrived_ns = 0;
};

/// One train through one port.
struct TrainRecord {
  std::uint32_t wire_bytes = 0;       ///< Of each packet.
  std::vector<std::int64_t> sent_ns;  ///< By sequence number.
  std::vector<TrainSample> samples;   ///< Of some packets; on the sender's clock, less the transit.
};

struct TrainRate {
  Speed speed = 0;  ///< 0 if the path never held the sender back.
  std::int64_t window_ns = 0;
  std::size_t samples = 0;
};

/// The total rate of trains that were sent at once, while all of them were held back.
TrainRate rate_of(const std::vector<TrainRecord>& trains);
/// The sender's usual time from one packet to the next.
std::int64_t send_gap_ns(const TrainRecord& train);

}  // namespace meshccl::discovery
