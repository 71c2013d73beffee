// The staging memory that the communicators of one GPU share. Nobody ever waits for it.
#pragma once

#include <map>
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
  /// Registers the pool with the links of `host`, unless a handle for the same job is still held.
  std::shared_ptr<void> register_with(Communicator& host, const void* job);

 private:
  static constexpr std::size_t kGranule = 64 << 10;

  const Pinned memory_;
  std::mutex mutex_;
  std::vector<char> used_;

  std::mutex registering_mutex_;  ///< Registering is slow, so take() must not share its lock.
  std::map<const void*, std::weak_ptr<void>> registrations_;
};

}  // namespace meshccl::cuda
