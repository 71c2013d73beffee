// The few calls that the drop-in makes to the CUDA driver itself. It loads the driver on first use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "integrations/nccl/drop_in/abi.h"

namespace meshccl::drop_in {

/// A CUDA context, and the number of its GPU.
struct Device {
  /// The calling thread's. A thread with none gets that of GPU 0, as CUDA's runtime would give it.
  static Device current();
  /// The context that CUDA's runtime uses for that GPU.
  static Device primary(int ordinal);
  void make_current() const;

  void* context = nullptr;
  int ordinal = 0;
};

/// A number for the capture that the stream is in; 0 for none.
std::uint64_t capture_of(cudaStream_t stream);

void* allocate_on_gpu(std::size_t bytes);
void free_on_gpu(void* memory);

}  // namespace meshccl::drop_in
