// What verbs and libfabric each provide: one ordered message queue per lane.
#pragma once

#include <span>
#include <string>

#include "lib/transport/link.hpp"
#include "lib/transport/queue/memory.hpp"

namespace meshccl::transport {

/// Registered bytes.
struct MessagePiece {
  const std::byte* data = nullptr;
  std::uint32_t bytes = 0;
  std::uintptr_t key = 0;
};

/// A posted receive that has been filled.
struct FilledSlot {
  Lane lane;
  std::uint32_t slot;
  std::uint32_t bytes;
};

/// Never more than this many sends and writes are unfinished on a lane.
inline constexpr std::uint32_t kSendDepth = 64;
inline constexpr std::size_t kReapBatch = 16;

/// No call blocks or throws; one thread calls at a time. Sends and writes are numbered together,
/// per lane. One with `signal` set is sure to finish; another may wait for a later one that has it.
class QueuePairs {
 public:
  virtual ~QueuePairs() = default;

  /// Sends one message made of one or two pieces. False if there is no room now.
  virtual bool send(Lane lane, std::span<const MessagePiece> pieces, bool signal) = 0;
  /// On the bulk lane, so that it lands before any later message there.
  virtual bool write(const MessagePiece& piece, std::uint64_t address, std::uint64_t key,
                     bool signal) = 0;
  virtual void receive(Lane lane, std::uint32_t slot, const MessagePiece& piece) = 0;
  /// Takes completions: updates finished(), and returns how many receives it put in `filled`.
  virtual std::size_t reap(std::span<FilledSlot, kReapBatch> filled) = 0;

  virtual int descriptor() const = 0;
  /// Makes the descriptor turn readable on the next completion. False if that is not promised.
  virtual bool arm() = 0;
  virtual void disarm() = 0;
  /// Closes the queues. The device touches no memory afterwards; only descriptor() may be called.
  virtual void shut() = 0;

  /// How many of the lane's first sends and writes no longer need their memory.
  std::uint64_t finished(Lane lane) const { return finished_[lane_index(lane)]; }
  /// A message of one piece up to this size is copied before send() returns.
  std::uint32_t inline_bytes() const { return inline_bytes_; }

  bool broken() const { return !cause_.empty(); }
  const std::string& cause() const { return cause_; }
  void break_off(std::string cause) {
    if (cause_.empty()) cause_ = std::move(cause);
  }

 protected:
  std::array<std::uint64_t, 2> finished_{};
  std::uint32_t inline_bytes_ = 0;

 private:
  std::string cause_;
};

}  // namespace meshccl::transport
