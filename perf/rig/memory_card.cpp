#include "perf/rig/memory_card.hpp"

#include <algorithm>
#include <stdexcept>

namespace meshccl::rig {

bool MemoryQueues::carry_to(MemoryQueues& far) {
  const bool any = !posted_.empty();
  for (; !posted_.empty(); posted_.pop_front()) {
    const auto& [lane, pieces, address] = posted_.front();
    auto* target = reinterpret_cast<std::byte*>(address);
    if (target == nullptr) {
      auto& receives = far.receives_[lane_index(lane)];
      const std::uint32_t bytes = pieces[0].bytes + pieces[1].bytes;
      if (receives.empty() || receives.front().second.bytes < bytes) {
        throw std::logic_error("a message found no receive to hold it");
      }
      target = const_cast<std::byte*>(receives.front().second.data);
      far.filled_.push_back({lane, receives.front().first, bytes});
      receives.pop_front();
    }
    for (const Piece& piece : pieces) target = std::copy_n(piece.data, piece.bytes, target);
    ++carried_[lane_index(lane)];
  }
  return any;
}

}  // namespace meshccl::rig
