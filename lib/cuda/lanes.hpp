// The host's end of one communicator's mailboxes, and the two staging slots that go with them.
#pragma once

#include <array>

#include "lib/cuda/driver.hpp"

namespace meshccl::cuda {

/// Few enough blocks to be resident at once on any GPU. Half load and half store in a large call.
constexpr unsigned kLanes = 8;
/// With the lanes, two of these stay under 1 MiB. A call that fits travels whole, and a larger one
/// in slices, so all ranks must agree on this size.
constexpr std::size_t kSlotBytes = 448 << 10;
/// Staging buffers have this much room in front, for the envelope of a send.
constexpr std::size_t kHeadroom = 128;

/// Only the serving thread may call, but for the addresses and arrived().
class Lanes {
 public:
  static constexpr std::size_t kBytes = kLanes * sizeof(Lane) + 2 * (kHeadroom + kSlotBytes);

  explicit Lanes(Pinned memory) : memory_(memory) {}

  Pinned memory() const { return memory_; }
  Pinned in_slot() const { return memory_ + (kLanes * sizeof(Lane) + kHeadroom); }
  Pinned out_slot() const { return in_slot() + (kSlotBytes + kHeadroom); }

  /// The call that this lane has reached, or 0.
  Word arrived(unsigned index = 0) const {
    return __atomic_load_n(&lane(index).arrived, __ATOMIC_ACQUIRE);
  }
  void forget_arrival(unsigned index) {
    __atomic_store_n(&lane(index).arrived, 0, __ATOMIC_RELAXED);
  }

  /// The caller keeps backlog() below kOrdersPerLane.
  void order(unsigned index, Copy copy) {
    lane(index).orders[++orders_[index] % kOrdersPerLane] = copy;
    post(index, 2 * orders_[index]);
  }
  /// At least the orders that this lane has yet to obey; exact once it has obeyed one in this call.
  Word backlog(unsigned index) const {
    return orders_[index] - __atomic_load_n(&lane(index).finished, __ATOMIC_ACQUIRE);
  }

  /// Ends the call in the first `count` lanes.
  void leave(unsigned count) {
    for (unsigned index = 0; index < count; ++index) post(index, 2 * ++orders_[index] + kLeave);
  }
  /// Adds kAbandon or kTrap to what has been posted.
  void end(Word flag) {
    for (unsigned index = 0; index < kLanes; ++index) post(index, posted(index) | flag);
  }
  /// Undoes end(), once no kernel is left. Both sides' counts of orders carry on.
  void reopen() {
    for (unsigned index = 0; index < kLanes; ++index) {
      forget_arrival(index);
      post(index, 2 * orders_[index]);
    }
  }

 private:
  Lane& lane(unsigned index) const { return reinterpret_cast<Lane*>(memory_.host)[index]; }
  Word posted(unsigned index) const {
    return __atomic_load_n(&lane(index).posted, __ATOMIC_RELAXED);
  }
  void post(unsigned index, Word value) {
    __atomic_store_n(&lane(index).posted, value, __ATOMIC_RELEASE);
  }

  const Pinned memory_;
  std::array<Word, kLanes> orders_ = {};
};

static_assert(kLanes <= kMaxLanes && Lanes::kBytes < 1 << 20);

}  // namespace meshccl::cuda
