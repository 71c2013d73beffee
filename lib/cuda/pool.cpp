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

std::shared_ptr<void> Pool::register_with(Communicator& host, const void* job) {
  const std::lock_guard lock(registering_mutex_);
  std::erase_if(registrations_, [](const auto& known) { return known.second.expired(); });
  std::weak_ptr<void>& known = registrations_[job];
  if (auto shared = known.lock(); shared.use_count() > 0) return shared;
  auto made = host.register_memory(memory().data(), memory().size());
  known = made;
  return made;
}

}  // namespace meshccl::cuda
