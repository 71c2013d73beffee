// How the memory of one link is laid out. Zeroes are its valid first state.
#pragma once

#include "lib/transport/shm/ring.hpp"

namespace meshccl::transport::shm {

/// The start of the memory. Side 0 is the creator, and ring 2 * side + lane is written by `side`.
struct Control {
  struct alignas(kLineBytes) Word {
    std::atomic<std::uint64_t> value;
  };
  Word wake_for[2];  ///< Per side: the events that it sleeps on.
  Word consumed[4];  ///< Per ring.
};

class Layout {
 public:
  explicit Layout(int local_ranks) : few_ranks_(local_ranks <= kFewRanks) {
    const auto rings = 4 * static_cast<std::uint32_t>(std::max(local_ranks, 2) - 1);
    data_bytes_ = std::clamp(std::bit_floor(kRankBudget / rings), kLeastData, kMostData);
    slot_count_ = std::clamp(data_bytes_ / 2048, 32U, 256U);
  }

  /// With few ranks, latency is worth more than what is paid per link: the rings' page faults are
  /// taken before the first call, and a sleeper waits out the writer's stores in place of a fence.
  bool few_ranks() const { return few_ranks_; }
  std::size_t bytes() const { return kControlBytes + 4 * ring_bytes(); }

  Ring ring(std::byte* memory, std::size_t index) const {
    std::byte* const start = memory + kControlBytes + index * ring_bytes();
    return {&reinterpret_cast<Control*>(memory)->consumed[index].value,
            reinterpret_cast<Slot*>(start),
            start + slot_count_ * sizeof(Slot),
            slot_count_,
            data_bytes_,
            !few_ranks_};
  }

 private:
  static constexpr int kFewRanks = 4;
  /// The payload rings of all the links of one rank, both ways.
  static constexpr std::uint32_t kRankBudget = 24 << 20;
  /// Four of the largest frames keep both ends busy; more would only spill from the cache.
  static constexpr std::uint32_t kMostData = 4 * kMaxPayloadBytes;
  static constexpr std::uint32_t kLeastData = 16 << 10;
  /// The largest page in common use, since macOS rounds the size of shared memory up to one.
  static constexpr std::size_t kControlBytes = 16 << 10;
  static_assert(sizeof(Control) <= kControlBytes);

  std::size_t ring_bytes() const { return slot_count_ * sizeof(Slot) + data_bytes_; }

  bool few_ranks_;
  std::uint32_t data_bytes_, slot_count_;
};

}  // namespace meshccl::transport::shm
