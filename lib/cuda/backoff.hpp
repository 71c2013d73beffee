// How a thread waits for the GPU, which can wake nobody.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace meshccl::cuda {

using Clock = std::chrono::steady_clock;

/// Until this, a waiting thread keeps its core. A copy of one slice takes about as long.
constexpr Clock::duration kSpinFor = std::chrono::microseconds(50);
/// Until this, it only yields. That covers the work between two calls of a model's step.
constexpr Clock::duration kYieldFor = std::chrono::milliseconds(2);

/// One pause between two looks. A sleep is short beside the time that has passed already.
inline void back_off(Clock::duration idle_for) {
  if (idle_for < kSpinFor) return;
  if (idle_for < kYieldFor) return std::this_thread::yield();
  std::this_thread::sleep_for(
      std::min<Clock::duration>(idle_for / 64, std::chrono::milliseconds(1)));
}

}  // namespace meshccl::cuda
