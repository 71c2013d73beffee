// Finds the calls that have stopped moving, and why.
//
// A stalled call sends a Query to the members that it waits for. That shows them its signature, so
// calls that disagree fail even when no data flows. Their answers say who has not arrived.
#pragma once

#include <functional>

#include "lib/engine/members.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

class StallWatch {
 public:
  /// Says which members a call is waiting for.
  using Awaited = std::function<MemberSet(const Operation&)>;

  StallWatch(Members& members, Awaited awaited)
      : members_(members), awaited_(std::move(awaited)), calls_made_(members.size()) {}

  /// Throws the error of a call that has timed out, or that waits for a member that is gone.
  void tick(Millis elapsed, std::span<Operation* const> operations);
  void take_answer(const Answer& answer, int member);

 private:
  void check(Operation& operation, Millis elapsed);
  void ask(const Operation& operation, bool everyone);
  Error timeout_of(const Operation& operation) const;

  Members& members_;
  const Awaited awaited_;
  Millis now_{0};
  std::size_t cursor_ = 0;
  MemberSet to_ask_;  ///< All of a tick's sends and receives share one Query to each member.

  // These hold what the members have answered.
  std::vector<std::uint64_t> calls_made_;
  MemberSet destroyed_;
  bool newly_destroyed_ = false;
};

}  // namespace meshccl::engine
