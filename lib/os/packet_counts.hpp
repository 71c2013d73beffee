#pragma once

#include <cstdint>

namespace meshccl::os {

/// The packets that a connection has sent, and those of them that were lost. Both counts wrap.
struct PacketCounts {
  std::uint32_t sent = 0, lost = 0;
};

}  // namespace meshccl::os
