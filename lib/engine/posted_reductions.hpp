// The reductions of one call that workers are doing, while the driving thread goes on with the
// links.
#pragma once

#include <deque>
#include <optional>

#include "lib/channel/client.hpp"

namespace meshccl::engine {

class PostedReductions {
 public:
  struct Step {
    std::uint32_t tile, action;
  };

  /// `reduce` is called on any thread.
  explicit PostedReductions(std::function<void(Step)> reduce) : reduce_(std::move(reduce)) {}
  PostedReductions(const PostedReductions&) = delete;
  PostedReductions& operator=(const PostedReductions&) = delete;
  ~PostedReductions() { drop(); }

  bool empty() const { return jobs_.empty(); }
  void post(channel::Workers& workers, Step step) {
    Job& job = jobs_.emplace_back(reduce_, step);
    try {
      (workers_ = &workers)->post(job);
    } catch (...) {
      jobs_.pop_back();
      throw;
    }
  }
  /// Queues a step that is done already, to come back after the others.
  void append_done(Step step) { jobs_.emplace_back(reduce_, step).done = true; }
  /// Does one on this thread, unless the oldest is done already.
  void help() {
    if (!empty() && !jobs_.front().done) workers_->run_posted();
  }
  /// They come back in the order posted, so that a channel's tiles stay in order.
  std::optional<Step> take_done() {
    if (empty() || !jobs_.front().done) return {};
    const Step step = jobs_.front().step;
    jobs_.pop_front();
    return step;
  }
  /// On return no worker touches the call's memory.
  void drop() {
    while (!empty()) {
      if (!take_done()) help();
    }
  }

 private:
  struct Job final : channel::Workers::Job {
    Job(const std::function<void(Step)>& function, Step own) : reduce(function), step(own) {}
    void run() noexcept override { reduce(step); }

    const std::function<void(Step)>& reduce;
    Step step;
  };

  const std::function<void(Step)> reduce_;
  channel::Workers* workers_ = nullptr;
  std::deque<Job> jobs_;
};

}  // namespace meshccl::engine
