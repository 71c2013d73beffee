#include "lib/runtime/handover.hpp"

#include <utility>

namespace meshccl::runtime {
namespace {

// Each wake-up takes a caller's core for some microseconds, which at one a millisecond is its p99.
// So naps are longer during a run of blocking calls, and again where ranks share cores.
constexpr int kLongNapFactor = 4;
// While calls are in flight, fewer drives than this per nap are too few to keep the links full.
constexpr unsigned kDrivesPerNap = 16;

}  // namespace

bool Handover::await_turn() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const unsigned before = drives_;
    napping_ = true;
    // A caller may sleep on the links for hours, and it ends this nap when it is done.
    parked_ = caller_asleep_.load();
    const auto nap = kNap * (long_nap_ ? kLongNapFactor : 1) * (shares_core_ ? kLongNapFactor : 1);
    nap_ended_.wait_for(lock, parked_ && caller_asleep_ ? std::chrono::seconds(1) : nap,
                        [this] { return woken_; });
    const bool woken = std::exchange(woken_, false);
    napping_ = parked_ = false;
    long_nap_ = !started_.exchange(false) && !woken && drives_ - before >= kDrivesPerNap;
    if (is_needed(woken ? drives_.load() : before)) return true;
  }
  return false;
}

bool Handover::is_needed(unsigned since) const {
  return !stopping_ && drivers_ == 0 && drives_ - since < (busy_ ? kDrivesPerNap : 1);
}

void Handover::stop() {
  stopping_ = true;
  end_nap();
}

void Handover::end_nap() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  napping_ = parked_ = false;
  nap_ended_.notify_one();
}

}  // namespace meshccl::runtime
