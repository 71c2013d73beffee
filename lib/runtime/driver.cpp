#include "lib/runtime/driver.hpp"

#include <thread>

#include "lib/os/platform.hpp"

namespace meshccl::runtime {
namespace {

using namespace std::chrono_literals;
using engine::Millis;

// Most small calls end within this many looks at the links, which need no look at the clock.
constexpr int kLooksBeforeClock = 64;
constexpr unsigned kStepsPerClockRead = 32;
// A driver that has found work at every look for this long is what limits the rate.
constexpr auto kSaturatedAfter = 300us;
// The progress thread competes with the caller's own work, so it spins only briefly.
constexpr auto kBackgroundSpin = 30us;

}  // namespace

Driver::Driver(engine::Engine& engine, transport::Connector& connector, Handover& handover,
               bool shares_core, Hooks hooks)
    : engine_(engine), handover_(handover), hooks_(std::move(hooks)), idle_policy_(shares_core) {
  connector.on_ready([signal = signal_] {
    signal->has_connections.store(true, std::memory_order_release);
    signal->waker.wake();
  });
}

Driver::Lock Driver::acquire() {
  Lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    ++contenders_;
    lock.lock();
    --contenders_;
  }
  return lock;
}

void Driver::end_visit() {
  tell_others();
  const engine::Activity& activity = engine_.activity();
  channel::Endpoint& endpoint = engine_.endpoint();
  if (!activity.is_moving_bulk()) {
    saturated_since_ = kForever;
    if (endpoint.workers() != nullptr) endpoint.use_workers(nullptr);
  }
  handover_.note_busy(activity.is_busy());
  if (handover_.drivers() > 0 || sleeping_) return;
  handover_.note_unattended(activity.is_moving_bulk() || activity.has_scheduled() ||
                            endpoint.wants_driver());
}

void Driver::tell_others() {
  if (engine_.wants_plan()) hooks_.on_plan_wanted();
  const engine::Activity& activity = engine_.activity();
  const bool changed = std::exchange(announced_, activity.completed()) != activity.completed();
  if (changed && waiters_ > 0) changed_.notify_all();
  if (!sleeping_ || sleeper_woken_) return;
  sleeper_woken_ = (changed && handover_.is_caller_asleep()) || activity.has_scheduled() ||
                   engine_.endpoint().take_disturbed();
  if (sleeper_woken_) wake_sleeper();
}

bool Driver::await(Lock& lock, const engine::Operation& operation, Clock::time_point deadline) {
  handover_.count_drive();
  const bool may_spin = idle_policy_.may_spin() && handover_.drivers() == 0 &&
                        !engine_.activity().is_moving_bulk() && deadline != Clock::time_point{};
  for (int looks = may_spin ? kLooksBeforeClock : 0; looks > 0; --looks) {
    step();
    if (operation.done()) return true;
    if (contenders_.load(std::memory_order_relaxed) > 0) break;
  }
  return drive(
      lock, [&] { return operation.done(); }, deadline);
}

bool Driver::drive(Lock& lock, const std::function<bool()>& done, Clock::time_point deadline) {
  handover_.count_driver(1);
  Clock::time_point idle_since{};
  // The outer test is for a call that another thread has finished during a pause.
  while (!done()) {
    const bool moved = step();
    if (done()) break;
    const Clock::time_point now = Clock::now();
    watch_load(now, moved);  // This comes first, so that a caller who only polls gets workers too.
    if (now >= deadline) break;
    if (moved || idle_since == Clock::time_point{}) idle_since = now;
    tell_others();
    using enum IdlePolicy::Pause;
    const auto pause = moved ? Spin
                             : idle_policy_.choose(now, now - idle_since, handover_.drivers() > 1,
                                                   engine_.activity().is_moving_bulk());
    if (pause == Spin) let_others_in(lock);
    if (pause == Yield) yield(lock, now);
    if (pause == Sleep) sleep(lock, deadline);
  }
  handover_.count_driver(-1);
  return done();
}

void Driver::serve() {
  Lock lock = acquire();
  unsigned drives = handover_.drives();
  Clock::time_point counted = Clock::now(), active = counted - kBackgroundSpin;
  while (handover_.is_needed(drives)) {
    const bool moved = step();
    tell_others();
    const Clock::time_point now = Clock::now();
    if (now - counted > Handover::kNap)
      std::tie(drives, counted) = std::pair(handover_.drives(), now);
    if (moved) active = now;
    watch_load(now, moved);
    const bool carrying = engine_.activity().is_busy() || engine_.endpoint().wants_driver();
    if (moved || (carrying && !idle_policy_.shares_core() && now - active < kBackgroundSpin)) {
      let_others_in(lock);
    } else {
      sleep(lock, kForever);
    }
  }
}

void Driver::try_step() {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || handover_.drivers() > 0) return;
  handover_.count_drive();
  step();
  end_visit();
}

bool Driver::step() {
  try {
    std::atomic<bool>& has_connections = signal_->has_connections;
    if (has_connections.load(std::memory_order_relaxed) && has_connections.exchange(false)) {
      engine_.endpoint().accept();
    }
    if (++steps_ % kStepsPerClockRead == 0) keep_time();
    return engine_.poll();
  } catch (const std::exception& error) {
    engine_.fail_all(std::string("meshccl could not go on: ") + error.what());
    return true;
  }
}

void Driver::keep_time() {
  const auto elapsed = std::chrono::duration_cast<Millis>(Clock::now() - last_tick_);
  if (elapsed < engine_.endpoint().timers().tick) return;
  last_tick_ += elapsed;
  // Whatever has arrived must be read first, so that its sender does not count as silent.
  engine_.endpoint().poll(true);
  engine_.tick(elapsed);
  hooks_.on_tick();
}

void Driver::watch_load(Clock::time_point now, bool moved) {
  if (hooks_.helpers == nullptr) return;
  if (moved) last_moved_ = now;
  const bool bulk = engine_.activity().is_moving_bulk();
  if (!moved || !bulk) {
    saturated_since_ = kForever;
    if (now - last_moved_ > kSaturatedAfter || !bulk) engine_.endpoint().use_workers(nullptr);
  } else if (now - (saturated_since_ = std::min(saturated_since_, now)) > kSaturatedAfter) {
    engine_.endpoint().use_workers(hooks_.helpers);
  }
}

void Driver::let_others_in(Lock& lock) {
  if (contenders_.load(std::memory_order_relaxed) == 0) return;
  // The mutex is not fair: without the wait, this thread would take it straight back.
  lock.unlock();
  for (int tries = 0; contenders_ > 0 && tries < 1000; ++tries) std::this_thread::yield();
  lock.lock();
}

void Driver::yield(Lock& lock, Clock::time_point now) {
  // Where ranks are known to share cores, finding that out is not worth its system calls.
  const bool counts = !idle_policy_.shares_core();
  lock.unlock();
  const long before = counts ? os::preemptions() : 0;
  std::this_thread::yield();
  const bool taken = counts && os::preemptions() != before;
  lock = acquire();
  idle_policy_.note_yield(now, Clock::now() - now, taken);
}

void Driver::sleep(Lock& lock, Clock::time_point deadline) {
  channel::Endpoint& endpoint = engine_.endpoint();
  const Clock::time_point now = Clock::now();
  if (sleeping_) {
    // The progress thread gives the links up to a caller. Another caller keeps them.
    if (!handover_.is_caller_asleep() && !std::exchange(sleeper_woken_, true)) wake_sleeper();
    ++waiters_;
    changed_.wait_until(lock, std::min(deadline, now + endpoint.timers().tick));
    --waiters_;
    return;
  }

  // After the helpers, this thread must flush once itself, to learn which links to sleep on.
  if (endpoint.workers() != nullptr) return endpoint.use_workers(nullptr);
  Clock::time_point until = std::min(deadline, last_tick_ + endpoint.timers().tick);
  descriptors_.assign(1, {signal_->waker.descriptor(), POLLIN, 0});
  if (endpoint.arm(descriptors_) && !engine_.activity().has_scheduled() && until > now) {
    // A link with no descriptor, such as Thunderbolt's, cannot end the sleep.
    const auto is_mute = [](const pollfd& each) { return each.fd < 0; };
    if (std::any_of(descriptors_.begin(), descriptors_.end(), is_mute)) {
      until = std::min(until, now + std::chrono::milliseconds(1));
    }
    sleeping_ = true;
    handover_.note_caller_asleep(handover_.drivers() > 0);
    lock.unlock();
    ::poll(descriptors_.data(), descriptors_.size(),
           static_cast<int>(std::chrono::ceil<Millis>(until - now).count()));
    lock = acquire();
    sleeping_ = false;
    handover_.note_caller_asleep(false);
    if (std::exchange(sleeper_woken_, false) || descriptors_[0].revents != 0)
      signal_->waker.clear();
    // One of the waiters may have to take over the links.
    if (waiters_ > 0) changed_.notify_all();
  }
  endpoint.disarm();
  steps_ = kStepsPerClockRead - 1;
}

}  // namespace meshccl::runtime
