// What a test can ask of the fake CUDA driver, beyond CUDA's own API. It reads these settings,
// the delay and the profile each time that a context is made:
//
//   FAKE_CUDA_DELAY_US   Work starts late by up to this long (200), so that a missing wait shows.
//   FAKE_CUDA_SEED       The seed of those delays (1).
//   FAKE_CUDA_DEVICES    How many GPUs there are (1). With 0, cuInit fails.
//   FAKE_CUDA_PROFILE    With "spark", the GPU is integrated and reaches pageable memory.
#pragma once

#include <cstdint>

struct FakeCudaCounts {
  std::uint64_t calls;     ///< Every call of the driver.
  std::uint64_t refusals;  ///< Calls that broke a rule. Each says why on stderr.
  std::uint64_t launches;  ///< Kernels that were launched or captured, but not replays.
  std::uint64_t graph_launches;
  std::uint64_t allocations;  ///< Memory of any kind, and registrations.
  std::uint64_t frees;
  std::uint64_t pinned_bytes;      ///< The bytes that were ever allocated as pinned memory.
  std::uint64_t copies;            ///< The driver's own copies and fills.
  std::uint64_t synchronizations;  ///< Calls that may wait for the GPU.
};

// These are weak, so that they are null in a test that runs on a real driver.
extern "C" {
/// The counts of the whole process since it started.
[[gnu::weak, gnu::visibility("default")]] void fake_cuda_counts(FakeCudaCounts* counts);
/// The counts of the calling thread alone.
[[gnu::weak, gnu::visibility("default")]] void fake_cuda_thread_counts(FakeCudaCounts* counts);
/// Each call of the driver first runs `hook` on the calling thread, until this is given null.
[[gnu::weak, gnu::visibility("default")]] void fake_cuda_on_call(void (*hook)(const char* name));
}
