// Lets threads share one Engine: it holds the lock and the clock, and polls or sleeps for whichever
// thread is waiting. docs/threads.md has the model.
#pragma once

#include <poll.h>

#include "lib/engine/engine.hpp"
#include "lib/os/waker.hpp"
#include "lib/runtime/handover.hpp"

namespace meshccl::runtime {

inline constexpr Clock::time_point kForever = Clock::time_point::max();

class Driver {
 public:
  /// The functions are called under the lock, and must not block.
  struct Hooks {
    std::function<void()> on_tick = [] {};
    std::function<void()> on_plan_wanted = [] {};
    channel::Workers* helpers = nullptr;  ///< They are used while one thread cannot keep up.
  };

  /// A thread's hold on the engine. At its end, it wakes the threads that have work as a result.
  class Visit {
   public:
    explicit Visit(Driver& driver) : driver_(driver), lock_(driver.acquire()) {}
    ~Visit() { driver_.end_visit(); }

    /// Drives until the call is done, or the deadline passes. A deadline in the past looks once.
    bool await(const engine::Operation& operation, Clock::time_point deadline = kForever) {
      return operation.done() || driver_.await(lock_, operation, deadline);
    }
    bool await(const std::function<bool()>& done, Clock::time_point deadline = kForever) {
      return done() || driver_.drive(lock_, done, deadline);
    }

   private:
    Driver& driver_;
    std::unique_lock<std::mutex> lock_;
  };

  Driver(engine::Engine& engine, transport::Connector& connector, Handover& handover,
         bool shares_core, Hooks hooks);

  /// The progress thread drives with this, for as long as the Handover says that it is needed.
  void serve();
  /// Looks at the links once, unless another thread is doing so. It never waits.
  void try_step();
  /// Ends the sleep of the thread that sleeps on the links. It needs no lock.
  void wake_sleeper() const { signal_->waker.wake(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// The connector's thread shares this, since it may outlive the Driver.
  struct Signal {
    os::Waker waker;
    std::atomic<bool> has_connections = true;
  };

  Lock acquire();
  void end_visit();
  void tell_others();
  bool await(Lock& lock, const engine::Operation& operation, Clock::time_point deadline);
  bool drive(Lock& lock, const std::function<bool()>& done, Clock::time_point deadline);
  bool step();
  void keep_time();
  void watch_load(Clock::time_point now, bool moved);
  void let_others_in(Lock& lock);
  void yield(Lock& lock, Clock::time_point now);
  void sleep(Lock& lock, Clock::time_point deadline);

  engine::Engine& engine_;
  Handover& handover_;
  const Hooks hooks_;
  const std::shared_ptr<Signal> signal_ = std::make_shared<Signal>();
  std::atomic<int> contenders_ = 0;  ///< This many threads wait for the lock.

  std::mutex mutex_;  ///< It guards the engine, and the members below.
  IdlePolicy idle_policy_;
  unsigned steps_ = 0;
  Clock::time_point last_tick_ = Clock::now();
  Clock::time_point saturated_since_ = kForever, last_moved_{};

  // One thread at a time sleeps on the links. Any others wait on `changed_`.
  bool sleeping_ = false, sleeper_woken_ = false;
  std::vector<pollfd> descriptors_;
  std::condition_variable changed_;
  int waiters_ = 0;
  std::uint64_t announced_ = 0;  ///< The waiters have heard of this many completed calls.
};

}  // namespace meshccl::runtime
