// NCCL registers one shared buffer again for each connection that uses it. This pins it once.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace meshccl::nccl {

/// It keeps no registration alive, since NCCL may free the memory after its last deregistration.
/// One thread at a time may call.
class Registrations {
 public:
  /// A live registration that covers the range, or else the one that `pin()` makes.
  template <class Pin>
  std::shared_ptr<void> share(const void* data, std::size_t bytes, Pin pin) {
    std::erase_if(ranges_, [](const Range& range) { return range.registration.expired(); });
    const auto* begin = static_cast<const std::byte*>(data);
    for (const Range& range : ranges_) {
      if (begin < range.begin || begin + bytes > range.end) continue;
      if (std::shared_ptr<void> live = range.registration.lock()) return live;
    }
    std::shared_ptr<void> made = pin();
    ranges_.push_back({begin, begin + bytes, made});
    return made;
  }

 private:
  struct Range {
    const std::byte *begin, *end;
    std::weak_ptr<void> registration;
  };
  std::vector<Range> ranges_;
};

}  // namespace meshccl::nccl
