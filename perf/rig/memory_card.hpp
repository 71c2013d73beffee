// An RDMA card in memory. Posting costs its rank only a note; the bytes move when the rig says so,
// outside any rank's time.
#pragma once

#include <deque>

#include "lib/transport/queue/queue_pairs.hpp"

namespace meshccl::rig {

class MemoryPins final : public transport::MemoryDomain {
 public:
  transport::PinnedRegion pin(std::byte* data, std::size_t bytes, bool /*peer_writes*/) override {
    return {data, bytes, {0, 0, reinterpret_cast<std::uintptr_t>(data)}, nullptr};
  }
};

class MemoryQueues final : public transport::QueuePairs {
 public:
  using Lane = transport::Lane;
  using Piece = transport::MessagePiece;

  bool send(Lane lane, std::span<const Piece> pieces, bool /*signal*/) override {
    posted_.push_back({lane, {pieces[0], pieces.size() > 1 ? pieces[1] : Piece{}}, 0});
    return true;
  }
  bool write(const Piece& piece, std::uint64_t address, std::uint64_t /*key*/,
             bool /*signal*/) override {
    posted_.push_back({Lane::Bulk, {piece}, address});
    return true;
  }
  void receive(Lane lane, std::uint32_t slot, const Piece& piece) override {
    receives_[lane_index(lane)].emplace_back(slot, piece);
  }
  std::size_t reap(std::span<transport::FilledSlot, transport::kReapBatch> filled) override {
    finished_ = carried_;
    std::size_t count = 0;
    for (; count < filled.size() && !filled_.empty(); filled_.pop_front()) {
      filled[count++] = filled_.front();
    }
    return count;
  }
  int descriptor() const override { return -1; }
  bool arm() override { return false; }
  void disarm() override {}
  void shut() override { posted_.clear(); }

  /// Carries out what was posted. Throws if a message finds no receive, as a real card would fail.
  bool carry_to(MemoryQueues& far);

 private:
  struct Posted {
    Lane lane;
    std::array<Piece, 2> pieces;
    std::uint64_t address;  ///< It is 0 for a send.
  };

  std::deque<Posted> posted_;
  std::array<std::deque<std::pair<std::uint32_t, Piece>>, 2> receives_;
  std::deque<transport::FilledSlot> filled_;
  std::array<std::uint64_t, 2> carried_{};
};

}  // namespace meshccl::rig
