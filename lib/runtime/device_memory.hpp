// Refuses GPU memory, which the processor cannot read, where the program has loaded CUDA.
#pragma once

#include <atomic>

#include "lib/engine/arguments.hpp"

namespace meshccl::runtime {

/// Set by a thread that must not call CUDA, and that passes only host memory.
inline thread_local bool trusts_buffers = false;

/// Any thread may call. It never loads CUDA itself.
class DeviceMemory {
 public:
  void refuse(const engine::Arguments& arguments) {
    if (active_.load(std::memory_order_acquire) && !trusts_buffers) check(arguments);
  }
  /// Lets the next call look for a CUDA that has been loaded since. Starting CUDA takes longer
  /// than the tick that calls this.
  void look_again() { active_.store(true, std::memory_order_release); }

 private:
  using GetAttribute = int (*)(void* value, int attribute, unsigned long long pointer);

  void check(const engine::Arguments& arguments);

  std::atomic<bool> active_ = true;
  std::atomic<GetAttribute> get_attribute_ = nullptr;
};

}  // namespace meshccl::runtime
