// The progress thread, which serves the links whenever no caller does.
#include "lib/runtime/context.hpp"

namespace meshccl::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto kBackgroundSpin = 30us;
// The longest that frames go unserved after a caller stops driving, unless it knows of some.
constexpr auto kNap = 1ms;
// Each wake-up takes a caller's core for some microseconds, which at one a millisecond is its p99.
// So naps are longer while callers make only blocking calls, one after another.
constexpr auto kLongNap = 4ms;
// While calls are in flight, fewer looks than this per nap are too few to keep the links full.
constexpr unsigned kDrivesPerNap = 16;

}  // namespace

void Context::run_background() {
  while (!stopping_) {
    if (nap()) serve();
  }
}

// True if callers drove too little meanwhile. It never takes the engine's lock.
bool Context::nap() {
  const unsigned drives = drives_;
  std::unique_lock lock(nap_mutex_);
  napping_ = true;
  // A caller that sleeps may do so for hours, and it kicks when it is done.
  parked_ = caller_asleep_.load();
  const Clock::duration usual = (long_nap_ ? kLongNap : kNap) * job_.crowding;
  const auto limit = parked_ && caller_asleep_ ? Clock::duration(1s) : usual;
  nap_ended_.wait_for(lock, limit, [this] { return kicked_; });
  const bool kicked = std::exchange(kicked_, false);
  napping_ = parked_ = false;
  long_nap_ = !started_.exchange(false) && !kicked && drives_ - drives >= kDrivesPerNap;
  return drivers_ == 0 && (kicked || drives_ - drives < (busy_ ? kDrivesPerNap : 1));
}

void Context::serve() {
  Lock lock = acquire();
  unsigned drives = drives_;
  Clock::time_point active = Clock::now() - kBackgroundSpin, counted = Clock::now();
  while (!stopping_ && drivers_ == 0 && drives_ - drives < (busy_ ? kDrivesPerNap : 1)) {
    const bool moved = step();
    tell_others();
    const Clock::time_point now = Clock::now();
    if (now - counted > kNap) std::tie(drives, counted) = std::pair(drives_.load(), now);
    if (moved) active = now;
    watch_load(now, now - active);
    // It spins only while there is traffic to carry, since it competes with the caller's work.
    const bool carrying = engine_->is_busy() || engine_->mesh().wants_driver();
    if (moved || (carrying && job_.crowding == 1 && now - active < kBackgroundSpin)) {
      let_others_in(lock);
    } else {
      sleep(lock, kForever);
    }
  }
}

void Context::kick() {
  const std::lock_guard lock(nap_mutex_);
  kicked_ = true;
  napping_ = parked_ = false;
  nap_ended_.notify_one();
}

}  // namespace meshccl::runtime
