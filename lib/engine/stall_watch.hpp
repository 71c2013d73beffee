// Finds the calls that have stopped moving, and why.
//
// A stalled call sends a Query to the members that it waits for. That shows them its signature, so
// calls that disagree fail even when no data flows. Their answers say who has not arrived,
// which the log tells after 10 s, 20 s, 40 s and so on, unless the call may wait for ever.
#pragma once

#include <functional>

#include "lib/engine/members.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

class StallWatch {
 public:
  /// Says which members a call is waiting for.
  using Awaited = std::function<MemberSet(const Operation&)>;

  StallWatch(Members& members, Awaited awaited, os::Log log = {})
      : members_(members),
        awaited_(std::move(awaited)),
        log_(std::move(log)),
        calls_made_(members.size()) {}

  /// Throws the error of a call that has timed out, or that waits for a member that is gone.
  void tick(Millis elapsed, std::span<Operation* const> operations);
  /// Matched sends and receives take turns, so none is stalled while pieces move with its peer.
  void note_flowing(const MemberSet& members);
  void take_answer(const Answer& answer, int member);
  Millis stalled_for(const Operation& operation) const {
    return operation.stall.moved ? Millis{0} : now_ - operation.stall.since;
  }

 private:
  void check(Operation& operation, Millis elapsed);
  void ask(const Operation& operation, bool everyone);
  /// Returns how long a stall will have lasted at its next warning.
  Millis warn_if_due(const Operation& operation, Millis stalled);
  std::string name_absentees(const Operation& operation) const;
  Error timeout_of(const Operation& operation) const;

  Members& members_;
  const Awaited awaited_;
  const os::Log log_;
  Millis now_{0}, warned_at_{0};
  std::vector<Millis> flowed_at_ = std::vector<Millis>(members_.size(), Millis{-1});
  std::size_t cursor_ = 0;
  MemberSet to_ask_;  ///< All of a tick's sends and receives share one Query to each member.

  // These hold what the members have answered.
  std::vector<std::uint64_t> calls_made_;
  MemberSet destroyed_;
  bool newly_destroyed_ = false;
};

}  // namespace meshccl::engine
