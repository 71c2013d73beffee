// The calls of one group that have been made and are not done.
#pragma once

#include "lib/engine/activity.hpp"
#include "lib/engine/buffer_order.hpp"

namespace meshccl::engine {

class Outstanding {
 public:
  /// Each call takes a few hundred bytes, so a program that never waits is stopped here.
  static constexpr std::size_t kLimit = 1 << 20;

  explicit Outstanding(Activity& activity) : activity_(activity) {}

  /// They are in no particular order.
  const std::vector<Operation*>& all() const { return all_; }

  void add(Operation& operation) {
    operation.slot = static_cast<std::uint32_t>(all_.size());
    all_.push_back(&operation);
    activity_.note_submitted();
    if (operation.slot == 0) {
      alone_ = &operation;
      return;
    }
    if (alone_ != nullptr) order_.add(*std::exchange(alone_, nullptr));
    order_.add(operation);
  }

  void finish(Operation& operation) {
    if (std::exchange(alone_, nullptr) == nullptr) order_.remove(operation, unblocked_);
    all_.back()->slot = operation.slot;
    all_[operation.slot] = all_.back();
    all_.pop_back();
    operation.stage = Operation::Stage::Done;
    activity_.note_done(operation);
  }

  void fail_all(const std::shared_ptr<const Error>& error) {
    order_ = {};
    unblocked_.clear();
    while (!all_.empty()) {
      all_.back()->error = error;
      finish(*all_.back());
    }
  }

  /// These are the calls whose last blocker has ended since they were last taken.
  bool has_unblocked() const { return !unblocked_.empty(); }
  std::vector<Operation*> take_unblocked() { return std::exchange(unblocked_, {}); }

 private:
  Activity& activity_;
  std::vector<Operation*> all_, unblocked_;
  BufferOrder order_;
  /// A call that is alone can overlap no other, so `order_` hears of it only if a second comes.
  Operation* alone_ = nullptr;
};

}  // namespace meshccl::engine
