// Recycled copies of frame payloads, so that the steady state allocates nothing.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "lib/os/copy.hpp"
#include "lib/transport/frame.hpp"

namespace meshccl::channel {

class PayloadPool {
 public:
  struct Return {
    PayloadPool* pool;
    unsigned size_class;
    void operator()(std::byte* data) const {
      std::unique_ptr<std::byte[]> owned(data);
      if (pool->spare_bytes_ >= kMaxSpareBytes) return;
      pool->spare_bytes_ += kSmallest << size_class;
      pool->spares_[size_class].push_back(std::move(owned));
    }
  };
  /// A copy must not outlive its pool. That of an empty payload is null.
  using Copy = std::unique_ptr<std::byte, Return>;

  Copy copy(const std::byte* payload, std::size_t bytes) {
    Copy copy = take(bytes);
    if (copy) os::copy_payload(copy.get(), payload, bytes);
    return copy;
  }

  Copy take(std::size_t bytes) {
    if (bytes == 0) return {};
    const auto size_class = static_cast<unsigned>(std::bit_width((bytes - 1) / kSmallest));
    auto& spares = spares_[size_class];
    const Return back{this, size_class};
    if (spares.empty()) return {new std::byte[kSmallest << size_class], back};
    Copy spare(spares.back().release(), back);
    spares.pop_back();
    spare_bytes_ -= kSmallest << size_class;
    return spare;
  }

 private:
  static constexpr std::size_t kSmallest = 256;
  /// This covers the small calls that a rank may run ahead. A larger burst goes back to the
  /// allocator.
  static constexpr std::size_t kMaxSpareBytes = 8 << 20;

  std::array<std::vector<std::unique_ptr<std::byte[]>>,
             std::bit_width(transport::kMaxPayloadBytes / kSmallest)>
      spares_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace meshccl::channel
