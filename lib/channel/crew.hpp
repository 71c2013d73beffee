// Helper threads for bulk work, used only while one core cannot keep up with the links.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace meshccl::channel {

/// The thread that drives the engine calls it, and works alongside the helpers. It waits only for
/// tasks that a helper has begun, so a helper that sleeps or has no core costs nothing.
class Crew {
 public:
  /// The helpers start on first use, and each first calls `place`, to move to a suitable core.
  explicit Crew(int helpers, std::function<void()> place = {})
      : helpers_(helpers), place_(std::move(place)) {}
  ~Crew();

  bool is_engaged() const { return engaged_; }
  void engage(bool engaged) { engaged_ = engaged && helpers_ > 0; }

  /// Calls task(0) to task(count - 1), on any of the threads, and returns when all are done.
  template <class Task>
  void run(std::size_t count, Task task) {
    run_tasks(count, &task, [](void* self, std::size_t i) { (*static_cast<Task*>(self))(i); });
  }

 private:
  using Call = void (*)(void*, std::size_t);

  void run_tasks(std::size_t count, void* task, Call call);
  bool work();
  void help();

  int helpers_;
  const std::function<void()> place_;
  bool engaged_ = false;
  std::vector<std::thread> threads_;

  void* task_ = nullptr;
  Call call_ = nullptr;
  std::atomic<std::size_t> unclaimed_ = 0, unfinished_ = 0;
  std::atomic<int> asleep_ = 0;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::exception_ptr error_;
  bool stopping_ = false;
};

}  // namespace meshccl::channel
