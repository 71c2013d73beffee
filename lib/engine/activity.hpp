// What the groups of one rank are doing, summed up for whoever drives the engine.
#pragma once

#include <functional>
#include <utility>

#include "lib/engine/frames.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

class Activity {
 public:
  explicit Activity(std::function<void(const Operation&)> on_done = {})
      : on_done_(std::move(on_done)) {}

  void note_submitted() { ++submitted_; }
  void note_done(const Operation& operation) {
    ++completed_;
    if (on_done_) on_done_(operation);
  }
  /// A large call adds 1 when it begins to use the bulk lanes, and -1 when it ends.
  void count_bulk(int change) { bulk_ += change; }
  /// Asks for Group::advance to be called soon, from outside any call into the channel layer.
  void schedule(GroupId group) {
    if (scheduled_.empty() || scheduled_.back() != group) scheduled_.push_back(group);
  }
  void take_scheduled(std::vector<GroupId>& groups) {
    groups.clear();
    groups.swap(scheduled_);
  }
  /// Tiles and pieces go out in the order in which they were begun, whatever their call.
  std::uint64_t next_priority() { return next_priority_++; }

  std::uint64_t completed() const { return completed_; }
  bool is_busy() const { return submitted_ != completed_; }
  bool is_moving_bulk() const { return bulk_ > 0; }
  bool has_scheduled() const { return !scheduled_.empty(); }

 private:
  const std::function<void(const Operation&)> on_done_;
  std::uint64_t submitted_ = 0, completed_ = 0, next_priority_ = 0;
  int bulk_ = 0;
  std::vector<GroupId> scheduled_;
};

}  // namespace meshccl::engine
