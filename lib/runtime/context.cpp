#include "lib/runtime/context.hpp"

#include <algorithm>

#include "lib/os/platform.hpp"

namespace meshccl::runtime {
namespace {

using namespace std::chrono_literals;

// Most small calls end within this many looks at the links, with no look at the clock.
constexpr int kLooksBeforeClock = 8;
// An exchange keeps the lock, so it gets about as long as a crossing of memory can take.
constexpr int kLooksInExchange = 64;
// A driver that has found work at every look for this long is what limits the rate.
constexpr auto kSaturatedAfter = 300us;
constexpr unsigned kStepsPerClockRead = 32;

}  // namespace

Context::Context(join::Job job, int helpers, std::function<void()> place_helper)
    : job_(std::move(job)),
      crew_(helpers, std::move(place_helper)),
      idle_policy_(job_.crowding, job_.rank) {
  os::Log log = job_.log;
  if (!job_.settings.trace.empty()) {
    trace_ = std::make_unique<engine::Trace>(job_.settings.trace, job_.rank);
    log.sink = [this](LogLevel level, const std::string& line) {
      trace_->event(line);
      job_.log(level, line);
    };
  }
  engine::EngineSetup setup;
  setup.network = job_.network;
  setup.rank = job_.rank;
  setup.planning.algorithm = job_.settings.algorithm;
  setup.planning.reproducible = job_.settings.reproducible;
  setup.planning.costs = job_.costs;
  setup.timers = channel::Timers(job_.settings.peer_timeout * std::max(1, job_.crowding / 3));
  setup.log = std::move(log);
  setup.trace = trace_.get();
  engine_ = std::make_unique<engine::Engine>(std::move(setup), *job_.connector);
  job_.connector->on_ready([this] {
    connections_ready_.store(true, std::memory_order_release);
    waker_.wake();
  });
  try {
    Lock lock = acquire();
    drive(lock, [this] { return engine_->mesh().is_started(); });
    thread_ = std::thread([this] { run_background(); });
  } catch (...) {
    engine_.reset();
    job_.connector.reset();
    throw;
  }
}

Context::~Context() {
  stopping_ = true;
  kick();
  waker_.wake();
  thread_.join();
  try {
    Lock lock = acquire();
    engine_->mesh().leave();
    drive(lock, [this] { return engine_->mesh().may_stop(); });
  } catch (const std::exception& error) {
    job_.log(LogLevel::Warn, std::string("leaving without flushing: ") + error.what());
  }
  // The connector's thread uses the waker until it has stopped.
  engine_.reset();
  job_.connector.reset();
}

Context::Lock Context::acquire() {
  Lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    ++contenders_;
    lock.lock();
    --contenders_;
  }
  return lock;
}

void Context::end_visit() {
  tell_others();
  if (!engine_->is_moving_bulk()) engine_->mesh().use_workers(nullptr);
  busy_.store(engine_->is_busy(), std::memory_order_relaxed);
  if (drivers_.load(std::memory_order_relaxed) > 0 || sleeping_) return;
  const bool work_left =
      engine_->is_moving_bulk() || engine_->has_work() || engine_->mesh().wants_driver();
  if (parked_ || (work_left && napping_)) kick();
}

void Context::tell_others() {
  const bool changed = std::exchange(told_changes_, engine_->changes()) != engine_->changes();
  if (changed && waiters_ > 0) changed_.notify_all();
  if (!sleeping_ || woken_) return;
  if ((changed && caller_asleep_) || engine_->has_work() || engine_->mesh().take_disturbed()) {
    woken_ = true;
    waker_.wake();
  }
}

engine::Arguments Context::check(const engine::Group& group, const Call& call) {
  const engine::Arguments arguments = engine::check_call(call, group.rank(), group.size());
  device_memory_.refuse(arguments);
  return arguments;
}

template <class Begin>
engine::Operation* Context::submit(Lock& lock, engine::Group& group, Begin begin) {
  try {
    return begin();
  } catch (const std::exception& error) {
    // The other ranks would wait for this call. If the group had failed already, that error stands.
    if (!lock) lock = acquire();
    group.fail(ErrorCode::Internal,
               "rank " + std::to_string(group.rank()) + " could not start a call: " + error.what());
    throw Error(*group.error());
  }
}

engine::Operation& Context::plan_and_submit(Lock& lock, engine::Group& group, const Call& call,
                                            const engine::Arguments& arguments) {
  for (;;) {
    if (engine::Operation* operation = group.submit(call, arguments)) return *operation;
    const std::shared_ptr<engine::PlanCache> cache = group.plans(arguments);
    if (!cache) {
      drive(lock, [&] { return group.plans(arguments) != nullptr; });
      continue;
    }
    // Planning may be slow, and the progress thread must go on answering meanwhile.
    end_visit();
    lock.unlock();
    const engine::PlanCache::Planned planned = cache->plan(arguments);
    lock = acquire();
    cache->add(arguments, planned, engine_->mesh());
  }
}

void Context::run(engine::Group& group, const Call& call) {
  const engine::Arguments arguments = check(group, call);
  Visit visit(*this);
  engine::Operation* operation = submit(visit.lock, group, [&] {
    const bool exchanges = !trace_ && group.begin_exchange(arguments);
    return exchanges ? drive_exchange(group) : &plan_and_submit(visit.lock, group, call, arguments);
  });
  if (operation == nullptr) return;
  drive(visit.lock, [&] { return operation->done(); });
  const std::shared_ptr<const Error> error = std::move(operation->error);
  engine_->release(*operation);
  if (error) throw Error(*error);
}

engine::Operation* Context::drive_exchange(engine::Group& group) {
  count_drive();
  for (int looks = idle_policy_.shares_core() ? 1 : kLooksInExchange;
       looks > 0 && group.is_exchanging(); --looks) {
    step();
    if (contenders_.load(std::memory_order_relaxed) > 0) break;
  }
  return group.leave_exchange();
}

engine::Operation& Context::start(engine::Group& group, const Call& call,
                                  const engine::Arguments& arguments) {
  Visit visit(*this);
  engine::Operation& operation = *submit(
      visit.lock, group, [&] { return &plan_and_submit(visit.lock, group, call, arguments); });
  engine_->advance();
  started_.store(true, std::memory_order_relaxed);
  if (long_nap_.load(std::memory_order_relaxed) && napping_) kick();
  return operation;
}

bool Context::wait(engine::Operation& operation, Clock::time_point deadline) {
  Visit visit(*this);
  const bool done = drive(
      visit.lock, [&] { return operation.done(); }, deadline);
  if (operation.error) throw Error(*operation.error);
  return done;
}

void Context::release(engine::Operation& operation) noexcept {
  Visit visit(*this);
  drive(visit.lock, [&] { return operation.done(); });
  engine_->release(operation);
}

void Context::destroy(engine::Group& group) noexcept {
  Visit visit(*this);
  drive(visit.lock, [&] { return group.is_idle(); });
  engine_->destroy_group(group);
}

std::shared_ptr<engine::PlanCache> Context::plans(engine::Group& group,
                                                  const engine::Arguments& arguments) {
  Visit visit(*this);
  drive(visit.lock, [&] { return group.plans(arguments) != nullptr; });
  return group.plans(arguments);
}

template <class Done>
bool Context::drive(Lock& lock, Done done, Clock::time_point deadline) {
  if (done()) return true;
  // Only a holder of the lock writes these, so they need no read-modify-write.
  const auto count_driver = [this](int change) {
    drivers_.store(drivers_.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  };
  count_driver(1);
  saturated_since_ = kForever;
  count_drive();
  Clock::time_point idle_since{};
  bool finished = false;
  for (int looks =
           !idle_policy_.shares_core() && deadline != Clock::time_point{} ? 0 : kLooksBeforeClock;
       ;) {
    const bool moved = step();
    finished = done();
    if (finished) break;
    looks = std::min(looks + 1, kLooksBeforeClock);
    if (looks < kLooksBeforeClock) continue;
    const Clock::time_point now = Clock::now();
    if (now >= deadline) break;
    if (moved || idle_since == Clock::time_point{}) idle_since = now;
    watch_load(now, now - idle_since);
    tell_others();
    if (moved) {
      let_others_in(lock);
    } else {
      idle(lock, now, now - idle_since, deadline);
    }
    // Another thread may have finished it.
    finished = done();
    if (finished) break;
  }
  count_driver(-1);
  return finished;
}

bool Context::step() {
  try {
    if (connections_ready_.load(std::memory_order_relaxed) && connections_ready_.exchange(false)) {
      engine_->mesh().accept();
    }
    if (++steps_ % kStepsPerClockRead == 0) keep_time(Clock::now());
    return engine_->poll();
  } catch (const std::exception& error) {
    engine_->fail_all(std::string("meshccl could not go on: ") + error.what());
    return true;
  }
}

void Context::watch_load(Clock::time_point now, Clock::duration idle_for) {
  channel::Endpoint& mesh = engine_->mesh();
  if (idle_for > Clock::duration::zero() || !engine_->is_moving_bulk()) {
    saturated_since_ = kForever;
    if (idle_for > kSaturatedAfter || !engine_->is_moving_bulk()) mesh.use_workers(nullptr);
  } else if (now - (saturated_since_ = std::min(saturated_since_, now)) > kSaturatedAfter) {
    if (crew_.has_helpers()) mesh.use_workers(&crew_);
  }
}

void Context::keep_time(Clock::time_point now) {
  const auto elapsed = std::chrono::duration_cast<channel::Millis>(now - last_tick_);
  if (elapsed < engine_->mesh().timers().tick) return;
  last_tick_ += elapsed;
  // Whatever has arrived counts as heard.
  engine_->mesh().poll(true);
  engine_->tick(elapsed);
  device_memory_.look_again();
}

void Context::let_others_in(Lock& lock) {
  if (contenders_.load(std::memory_order_relaxed) == 0) return;
  // The mutex is not fair: without the wait, this thread would take it straight back.
  lock.unlock();
  for (int tries = 0; contenders_ > 0 && tries < 1000; ++tries) std::this_thread::yield();
  lock.lock();
}

void Context::idle(Lock& lock, Clock::time_point now, Clock::duration idle_for,
                   Clock::time_point deadline) {
  const bool rivals = drivers_.load(std::memory_order_relaxed) > 1;
  switch (idle_policy_.choose(now, idle_for, rivals, engine_->is_moving_bulk())) {
    case IdlePolicy::Pause::None:
      return let_others_in(lock);
    case IdlePolicy::Pause::Sleep:
      return sleep(lock, deadline);
    case IdlePolicy::Pause::Yield:
      return yield(lock, now);
  }
}

void Context::yield(Lock& lock, Clock::time_point now) {
  lock.unlock();
  // Where ranks are known to share cores, the count is not worth its system calls.
  const auto count = [this] { return job_.crowding == 1 ? os::preemptions() : 0; };
  const long before = count();
  std::this_thread::yield();
  const bool taken = count() != before;
  lock = acquire();
  if (!idle_policy_.note_yield(now, Clock::now() - now, taken)) return;
  if (job_.crowding == 1) os::move_to_another_cpu();
  if (job_.place_among_cpus) os::move_to_cpu(*job_.place_among_cpus);
}

void Context::sleep(Lock& lock, Clock::time_point deadline) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point until = std::min(deadline, last_tick_ + engine_->mesh().timers().tick);
  const bool is_caller = drivers_.load(std::memory_order_relaxed) > 0;
  if (sleeping_) {
    // The progress thread gives way; another caller will say when something has changed.
    if (!caller_asleep_ && !std::exchange(woken_, true)) waker_.wake();
    ++waiters_;
    changed_.wait_until(lock, std::min(deadline, now + engine_->mesh().timers().tick));
    --waiters_;
    return;
  }

  // Only the driver's own flushes arm a link for the frames that it refuses.
  if (engine_->mesh().workers() != nullptr) return engine_->mesh().use_workers(nullptr);
  descriptors_.assign(1, {waker_.descriptor(), POLLIN, 0});
  if (engine_->mesh().arm(descriptors_) && !engine_->has_work() && until > now) {
    sleeping_ = true;
    caller_asleep_ = is_caller;
    lock.unlock();
    ::poll(descriptors_.data(), descriptors_.size(),
           static_cast<int>(std::chrono::ceil<channel::Millis>(until - now).count()));
    lock = acquire();
    sleeping_ = false;
    caller_asleep_ = false;
    if (std::exchange(woken_, false) || descriptors_[0].revents != 0) waker_.clear();
    // One of them must take over the links.
    if (waiters_ > 0) changed_.notify_all();
  }
  engine_->mesh().disarm();
  steps_ = kStepsPerClockRead - 1;
}

}  // namespace meshccl::runtime
