// The record of one call, from when it is made until its caller has seen the outcome.
#pragma once

#include <bitset>
#include <chrono>
#include <memory>
#include <meshccl/error.hpp>

#include "lib/engine/signature.hpp"
#include "topology/network.hpp"

namespace meshccl::engine {

using Millis = std::chrono::milliseconds;
using MemberSet = std::bitset<kMaxRanks>;

/// The caller owns it, and must keep it in place from Group::submit until it is done.
struct Operation {
  enum class Stage : std::uint8_t {
    Queued,   ///< It waits for this rank: for an earlier call, or for its plan.
    Waiting,  ///< It waits for another member to come as far.
    Moving,
    Done,
  };

  /// Checks the call, and throws InvalidArgument if it is wrong.
  Operation(const Call& call, int rank, int size)
      : arguments(check_call(call, rank, size)),
        layout(arguments.variable ? new Layout(layout_of(call, rank, size)) : nullptr) {}

  bool done() const { return stage == Stage::Done; }
  /// Records progress, which restarts the timeout.
  void note_moved() { stall.moved = true; }
  std::string describe() const;

  const Arguments arguments;
  const std::unique_ptr<const Layout> layout;  ///< Only a call whose blocks differ has one.
  Stage stage = Stage::Queued;
  std::shared_ptr<const Error> error;
  std::uint64_t received = 0;  ///< The number of elements that a receive took.
  Millis timeout{0};           ///< 0 means no limit.

  // Each of the rest is written by the one part that its comment names.
  std::uint64_t number = 0;    ///< CallQueue numbers the collective calls of a group.
  Signature signature;         ///< The Executor sets it once the call has its plan.
  std::uint32_t blockers = 0;  ///< BufferOrder counts the earlier calls that must end first.
  std::uint32_t slot = 0;      ///< Outstanding keeps the call at this index.
  std::uint64_t began_ns = 0;  ///< The runtime's Trace notes when the call was made.
  struct {
    bool moved = true;
    Millis since{0}, query_after{0};
  } stall;  ///< StallWatch times the call here.
};

}  // namespace meshccl::engine
