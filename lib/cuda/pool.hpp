// The staging memory that the communicators of one GPU share. Nobody ever waits for it.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "lib/cuda/driver.hpp"

namespace meshccl::cuda {

/// Host memory for one slice of a call, given back when the last copy is dropped. `gpu` is 0 if it
/// is ordinary memory, which the kernel reaches only by way of the communicator's own slots.
struct Staged : Pinned {
  std::shared_ptr<void> owner = {};
};

/// Any thread may call.
class Pool {
 public:
  Pool(Pinned memory, std::size_t bytes) : memory_(memory), used_(bytes / kGranule) {}

  std::span<std::byte> memory() const { return {memory_.host, used_.size() * kGranule}; }
  /// `host` is null if there is no room.
  Staged take(std::size_t bytes);

 private:
  static constexpr std::size_t kGranule = 64 << 10;

  const Pinned memory_;
  std::mutex mutex_;
  std::vector<char> used_;
};

}  // namespace meshccl::cuda
