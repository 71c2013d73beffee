// Drives an Engine for the threads of one process. docs/architecture.md has the thread model.
#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "lib/engine/engine.hpp"
#include "lib/join/job.hpp"
#include "lib/os/waker.hpp"
#include "lib/runtime/crew.hpp"
#include "lib/runtime/device_memory.hpp"
#include "lib/runtime/idle_policy.hpp"

namespace meshccl::runtime {

/// Owns the links and the progress thread. Any thread may call.
class Context {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kForever = Clock::time_point::max();

  /// Returns once the first links are connected.
  /// `helpers` and `place_helper` are for its Crew.
  Context(join::Job job, int helpers, std::function<void()> place_helper);
  /// Flushes, and goes on relaying for as long as Endpoint::may_stop says.
  ~Context();

  const join::Job& job() const { return job_; }

  /// Runs `work` on the engine, under its lock.
  template <class Work>
  auto with_engine(Work&& work) {
    const Visit visit(*this);
    return work(*engine_);
  }

  void run(engine::Group& group, const Call& call);
  /// The operation is the caller's until it is released.
  engine::Operation& start(engine::Group& group, const Call& call,
                           const engine::Arguments& arguments);
  engine::Arguments check(const engine::Group& group, const Call& call);
  /// False if the deadline passes first; a deadline in the past looks once. Throws the error of an
  /// operation that has failed.
  bool wait(engine::Operation& operation, Clock::time_point deadline);
  /// Waits for it first.
  void release(engine::Operation& operation) noexcept;
  /// Waits for its calls first.
  void destroy(engine::Group& group) noexcept;
  /// The plans that the group's next such call would use.
  std::shared_ptr<engine::PlanCache> plans(engine::Group& group,
                                           const engine::Arguments& arguments);

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// A caller's hold on the engine. At its end, it wakes the threads that have work as a result.
  struct Visit {
    explicit Visit(Context& visited) : context(visited), lock(visited.acquire()) {}
    ~Visit() { context.end_visit(); }
    Context& context;
    Lock lock;
  };

  Lock acquire();
  void end_visit();
  template <class Begin>
  engine::Operation* submit(Lock& lock, engine::Group& group, Begin begin);
  engine::Operation& plan_and_submit(Lock& lock, engine::Group& group, const Call& call,
                                     const engine::Arguments& arguments);
  template <class Done>
  bool drive(Lock& lock, Done done, Clock::time_point deadline = kForever);
  engine::Operation* drive_exchange(engine::Group& group);
  void count_drive() {
    drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  bool step();
  void watch_load(Clock::time_point now, Clock::duration idle_for);
  void keep_time(Clock::time_point now);
  void let_others_in(Lock& lock);
  void idle(Lock& lock, Clock::time_point now, Clock::duration idle_for,
            Clock::time_point deadline);
  void yield(Lock& lock, Clock::time_point now);
  void sleep(Lock& lock, Clock::time_point deadline);
  void tell_others();

  // context_background.cpp
  void run_background();
  bool nap();
  void serve();
  void kick();

  join::Job job_;
  std::unique_ptr<engine::Trace> trace_;
  os::Waker waker_;
  DeviceMemory device_memory_;
  Crew crew_;
  std::unique_ptr<engine::Engine> engine_;

  std::mutex mutex_;  ///< Guards the engine, and the members down to the atomics.
  std::condition_variable changed_;
  int waiters_ = 0;        ///< On changed_.
  bool sleeping_ = false;  ///< One thread at a time sleeps on the links.
  bool woken_ = false;
  std::uint64_t told_changes_ = 0;
  unsigned steps_ = 0;
  Clock::time_point last_tick_ = Clock::now();
  IdlePolicy idle_policy_;
  Clock::time_point saturated_since_ = kForever;
  std::vector<pollfd> descriptors_;  ///< The sleeper's.

  std::atomic<int> contenders_ = 0;
  std::atomic<bool> connections_ready_ = true;
  // The progress thread reads these without the lock, to tell whether callers are driving.
  std::atomic<int> drivers_ = 0;
  std::atomic<unsigned> drives_ = 0;
  std::atomic<bool> busy_ = false, caller_asleep_ = false, napping_ = false, parked_ = false;
  std::atomic<bool> started_ = false;  ///< An asynchronous call, since the last nap.
  std::atomic<bool> long_nap_ = false, stopping_ = false;

  std::mutex nap_mutex_;
  std::condition_variable nap_ended_;
  bool kicked_ = false;
  std::thread thread_;
};

}  // namespace meshccl::runtime
