#include "lib/runtime/helper_threads.hpp"

#include <chrono>
#include <system_error>
#include <utility>

namespace meshccl::runtime {
namespace {

// Longer than the gap between two rounds of a saturated driver.
constexpr std::chrono::microseconds kHelperSpin{200};

}  // namespace

HelperThreads::~HelperThreads() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void HelperThreads::start_helpers() {
  while (static_cast<int>(threads_.size()) < helpers_) {
    try {
      threads_.emplace_back([this] { help(); });
    } catch (const std::system_error&) {
      helpers_ = static_cast<int>(threads_.size());  // The process may have no more threads.
    }
  }
}

void HelperThreads::wake_helpers() {
  if (asleep_ == 0) return;
  const std::lock_guard lock(mutex_);
  posted_.notify_all();
}

void HelperThreads::post(Job& job) {
  start_helpers();
  {
    const std::lock_guard lock(jobs_mutex_);
    jobs_.push_back(&job);
    ++waiting_jobs_;
  }
  wake_helpers();
}

bool HelperThreads::run_posted() {
  if (waiting_jobs_ == 0) return false;
  std::unique_lock lock(jobs_mutex_);
  if (jobs_.empty()) return false;
  Job& job = *jobs_.front();
  jobs_.pop_front();
  --waiting_jobs_;
  lock.unlock();
  job.run();
  job.done.store(true, std::memory_order_release);
  return true;
}

void HelperThreads::run(std::size_t count, const std::function<void(std::size_t)>& task) {
  if (count > 1) start_helpers();
  task_ = &task;
  unfinished_ = count;
  unclaimed_ = count;
  if (count > 1) wake_helpers();
  work();
  while (unfinished_ > 0) std::this_thread::yield();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

bool HelperThreads::work() {
  bool worked = false;
  for (std::size_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*task_)(left - 1);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
    --unfinished_;
    worked = true;
    left = unclaimed_;
  }
  return worked;
}

void HelperThreads::help() {
  using Clock = std::chrono::steady_clock;
  if (place_) place_();
  for (;;) {
    for (auto until = Clock::now() + kHelperSpin; Clock::now() < until;) {
      if (work() || run_posted()) {
        until = Clock::now() + kHelperSpin;
      } else {
        std::this_thread::yield();
      }
    }
    std::unique_lock lock(mutex_);
    ++asleep_;
    posted_.wait(lock, [this] { return stopping_ || unclaimed_ > 0 || waiting_jobs_ > 0; });
    --asleep_;
    if (stopping_) return;
  }
}

}  // namespace meshccl::runtime
