#include "lib/cuda/pool.hpp"

#include <algorithm>

namespace meshccl::cuda {

Staged Pool::take(std::size_t bytes) {
  const std::size_t granules = (bytes + kGranule - 1) / kGranule;
  std::unique_lock lock(mutex_);
  const auto first = std::search_n(used_.begin(), used_.end(), granules, 0);
  if (first == used_.end()) return {};
  std::fill_n(first, granules, 1);
  lock.unlock();
  const auto give_back = [this, first, granules](void*) {
    const std::lock_guard giving(mutex_);
    std::fill_n(first, granules, 0);
  };
  return {memory_ + (first - used_.begin()) * kGranule, {nullptr, give_back}};
}

}  // namespace meshccl::cuda
