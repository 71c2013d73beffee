// A thread that sleeps until it is asked to do its one piece of work.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace meshccl::runtime {

class OnDemandThread {
 public:
  explicit OnDemandThread(std::function<void()> work) : work_(std::move(work)) {}
  /// Waits for the run in progress, and makes no more.
  ~OnDemandThread() {
    set(stopping_);
    thread_.join();
  }

  /// Any thread may call. A run begins after this call; several calls may share one.
  void wake() { set(wanted_); }

 private:
  void set(bool& flag) {
    const std::lock_guard lock(mutex_);
    flag = true;
    changed_.notify_one();
  }
  bool await_request() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return wanted_ || stopping_; });
    wanted_ = false;
    return !stopping_;
  }

  const std::function<void()> work_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool wanted_ = false, stopping_ = false;
  std::thread thread_{[this] {
    while (await_request()) work_();
  }};
};

}  // namespace meshccl::runtime
