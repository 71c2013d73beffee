// Decides when the progress thread serves the links: whenever callers do too little of it.
//
// While callers drive, the progress thread naps here and reads only counters, so that it never
// contends for their lock.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "lib/runtime/idle_policy.hpp"

namespace meshccl::runtime {

class Handover {
 public:
  /// The longest that frames go unserved after a caller stops driving, unless it knows of some.
  static constexpr Clock::duration kNap = std::chrono::milliseconds(1);

  explicit Handover(bool shares_core) : shares_core_(shares_core) {}

  // Callers report here under the engine's lock, so the counters need no read-modify-write.

  void count_drive() { add(drives_, 1); }
  void count_driver(int change) { add(drivers_, change); }
  int drivers() const { return static_cast<int>(drivers_.load(std::memory_order_relaxed)); }
  void note_caller_asleep(bool asleep) { caller_asleep_ = asleep; }
  bool is_caller_asleep() const { return caller_asleep_; }
  void note_busy(bool busy) { busy_.store(busy, std::memory_order_relaxed); }
  /// A caller has started a call, and will not drive it.
  void note_asynchronous_call() {
    started_.store(true, std::memory_order_relaxed);
    if (long_nap_.load(std::memory_order_relaxed) && napping_) end_nap();
  }
  /// The last caller has let go of the links.
  void note_unattended(bool work_left) {
    if (parked_ || (work_left && napping_)) end_nap();
  }

  // The progress thread calls these.

  /// Naps until it is needed. False once stop() has been called.
  bool await_turn();
  unsigned drives() const { return drives_; }
  /// Whether callers have driven too little since drives() gave `since`.
  bool is_needed(unsigned since) const;

  void stop();

 private:
  static void add(std::atomic<unsigned>& counter, unsigned change) {
    counter.store(counter.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  }
  void end_nap();

  const bool shares_core_;
  std::atomic<unsigned> drivers_ = 0, drives_ = 0;
  std::atomic<bool> busy_ = false, caller_asleep_ = false;
  std::atomic<bool> started_ = false;  ///< There was an asynchronous call during this nap.
  std::atomic<bool> napping_ = false, long_nap_ = false, stopping_ = false;
  std::atomic<bool> parked_ = false;  ///< This nap lasts until a caller ends it.

  std::mutex mutex_;
  std::condition_variable nap_ended_;
  bool woken_ = false;
};

}  // namespace meshccl::runtime
