#include "lib/cuda/watcher.hpp"

#include "lib/cuda/backoff.hpp"

namespace meshccl::cuda {

Watcher& Watcher::instance() {
  // Never destroyed, since a program may exit without destroying its communicators.
  static Watcher& watcher = *new Watcher;
  return watcher;
}

void Watcher::add(Watched& watched) {
  const std::scoped_lock lock(lifetime_mutex_, mutex_);
  if (watched_.empty()) thread_ = std::thread([this] { run(); });
  watched_.push_back(&watched);
}

void Watcher::remove(Watched& watched) {
  const std::lock_guard lifetime(lifetime_mutex_);
  std::unique_lock lock(mutex_);
  std::erase(watched_, &watched);
  if (!watched_.empty()) return;
  lock.unlock();
  woken_.notify_one();
  thread_.join();
}

void Watcher::wake() {
  const std::lock_guard lock(mutex_);
  woken_.notify_one();
}

void Watcher::run() {
  using namespace std::chrono_literals;
  // A wake-up can cost 16 us in a virtual machine, and an idle process should use under 2% of a
  // core.
  constexpr auto kLookEvery = 1200us;
  std::unique_lock lock(mutex_);
  for (Clock::time_point next_close_look; !watched_.empty();) {
    bool soon = false;
    for (Watched* watched : watched_) soon |= watched->look();
    const Clock::time_point now = Clock::now();
    if (now >= next_close_look) {
      for (Watched* watched : watched_) watched->look_closely();
      next_close_look = now + 100ms;
    }
    woken_.wait_until(lock, soon ? now + kLookEvery : next_close_look);
  }
}

}  // namespace meshccl::cuda
