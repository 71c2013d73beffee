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
    void operator()(std::byte* data) const { pool->give_back(data, size_class); }
  };
  /// Must not outlive its pool. Null for an empty payload.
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
    std::byte* data = nullptr;
    if (spares.empty()) {
      data = new std::byte[kSmallest << size_class];
    } else {
      data = spares.back().release();
      spares.pop_back();
      spare_bytes_ -= kSmallest << size_class;
    }
    return {data, Return{this, size_class}};
  }

 private:
  static constexpr std::size_t kSmallest = 256;
  /// Enough for a full eager window; a rarer burst goes back to the allocator.
  static constexpr std::size_t kMaxSpareBytes = 8 << 20;

  void give_back(std::byte* data, unsigned size_class) {
    std::unique_ptr<std::byte[]> owned(data);
    if (spare_bytes_ >= kMaxSpareBytes) return;
    spare_bytes_ += kSmallest << size_class;
    spares_[size_class].push_back(std::move(owned));
  }

  std::array<std::vector<std::unique_ptr<std::byte[]>>,
             std::bit_width(transport::kMaxPayloadBytes / kSmallest)>
      spares_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace meshccl::channel
