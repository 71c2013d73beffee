// Has half of a running kernel's lanes make copies in one direction, in the order asked.
#pragma once

#include <deque>

#include "lib/cuda/lanes.hpp"

namespace meshccl::cuda {

/// It serves one launch, on the serving thread.
class Copier {
 public:
  enum class Direction : std::uint8_t { Load, Store };
  /// Names a copy and all before it.
  using Mark = std::uint64_t;

  Copier(Lanes& lanes, Direction direction) : lanes_(lanes), direction_(direction) {}

  /// Copies between the caller's memory at `theirs` and staging memory. If `ours.gpu` is 0, the
  /// data passes through a slot, which is held only while the kernel copies.
  void add(Word theirs, Pinned ours, std::size_t bytes) {
    if (bytes > 0) jobs_.push_back({theirs, ours, bytes});
  }
  Mark mark() const { return done_ + jobs_.size(); }
  bool is_done(Mark mark) const { return mark <= done_; }
  bool is_idle() const { return jobs_.empty(); }
  /// Whether the kernel has obeyed every order, so that it touches no staging memory any more.
  bool is_still() const { return obeyed() == orders_; }

  /// True if anything moved.
  bool advance();

 private:
  static constexpr unsigned kOwnLanes = kLanes / 2;

  struct Job {
    Word theirs;
    Pinned ours;
    std::size_t bytes;
    std::uint64_t order = 0;
  };

  unsigned first_lane() const { return direction_ == Direction::Load ? 0 : kOwnLanes; }
  Pinned slot() const {
    return direction_ == Direction::Load ? lanes_.in_slot() : lanes_.out_slot();
  }
  std::uint64_t obeyed() const;
  void post(Job& job);
  bool finish(Job& job);

  Lanes& lanes_;
  const Direction direction_;
  std::deque<Job> jobs_;
  std::size_t posted_jobs_ = 0;  ///< So many at the front have an order out.
  std::uint64_t orders_ = 0;
  Mark done_ = 0;
};

}  // namespace meshccl::cuda
