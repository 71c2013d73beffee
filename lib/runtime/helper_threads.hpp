// Helper threads for bulk work, used only while one core cannot keep up with the links.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "lib/channel/client.hpp"

namespace meshccl::runtime {

/// The thread that drives the engine calls it, and works alongside the helpers. It waits only for
/// tasks that a helper has begun, so a helper that sleeps or has no core costs nothing.
class HelperThreads final : public channel::Workers {
 public:
  /// The helpers start on first use, and each first calls `place`, to move to a suitable core.
  explicit HelperThreads(int helpers, std::function<void()> place = {})
      : helpers_(helpers), place_(std::move(place)) {}
  ~HelperThreads();

  void post(Job& job) override;
  bool run_posted() override;
  void run(std::size_t count, const std::function<void(std::size_t)>& task) override;

 private:
  void start_helpers();
  void wake_helpers();
  bool work();
  void help();

  int helpers_;
  const std::function<void()> place_;
  std::vector<std::thread> threads_;

  const std::function<void(std::size_t)>* task_ = nullptr;
  std::atomic<std::size_t> unclaimed_ = 0, unfinished_ = 0;
  std::atomic<int> asleep_ = 0;

  std::mutex jobs_mutex_;
  std::deque<Job*> jobs_;
  std::atomic<std::size_t> waiting_jobs_ = 0;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::exception_ptr error_;
  bool stopping_ = false;
};

}  // namespace meshccl::runtime
