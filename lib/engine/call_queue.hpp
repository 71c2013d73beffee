// Numbers a group's collective calls, starts them in that order, and hands each frame to its call.
// Since they start in order, the oldest one runs on every member, and they cannot deadlock.
#pragma once

#include "lib/engine/executor.hpp"
#include "lib/engine/outstanding.hpp"
#include "lib/engine/plan_agreement.hpp"

namespace meshccl::engine {

/// A frame that shows the members to disagree throws an Error, after which only stop() is of use.
class CallQueue {
 public:
  CallQueue(Members& members, PlanAgreement& plans, Outstanding& outstanding, Activity& activity,
            ScratchPool& scratch);

  /// How many calls have been submitted, and how many of those have been given their plan.
  std::uint64_t submitted() const { return submitted_; }
  std::uint64_t planned() const { return started_ + (next_ != nullptr ? 1 : 0); }

  void submit(Operation& operation);
  /// Starts the calls that can start. Any event of the group may have made that possible.
  void admit() {
    if (started_ < submitted_) start_in_order();
  }
  void advance();
  /// Frees the memory that a burst of calls has left behind.
  void trim();
  /// Drops every call. Outstanding still holds them.
  void stop();

  std::byte* place(const Data& data, std::uint32_t bytes, int member);
  /// Takes a Data, Grant or Credit frame.
  void deliver(const FrameHeader& header, int member, const std::byte* payload);
  /// Throws if this rank remembers a call of that number with another signature.
  void compare(std::uint64_t call, const Signature& theirs, int member) const;

  /// The members that a call past Stage::Queued is waiting for.
  MemberSet awaited(const Operation& operation) const;

 private:
  struct PastCall {
    std::uint64_t number = kNoCall;
    Signature signature;
  };

  // Those of these that a small call passes through are inlined; perf/instructions.py counts it.
  bool plan(Operation& operation);
  void start_in_order();
  bool start_next();
  void keep_early(std::uint64_t call, const FrameHeader& header, const std::byte* payload);
  void deliver_early(std::uint64_t call);
  bool may_start(const Executor& executor);
  void finish_if_complete(Executor& executor);
  Executor* find(std::uint64_t call) const;
  template <class Fields>
  Executor* addressee(const FrameHeader& header, int member, const std::byte* payload);
  /// Recovers a call's number from the low bits that a frame carries.
  std::uint64_t widen(std::uint32_t call) const {
    return started_ + static_cast<std::int32_t>(call - static_cast<std::uint32_t>(started_));
  }

  Members& members_;
  PlanAgreement& plans_;
  Outstanding& outstanding_;
  Activity& activity_;
  ScratchPool& scratch_;
  EagerWindow window_;

  // A call gets its plan only when it is next to start, so that a backlog follows a change of
  // plans.
  std::uint64_t submitted_ = 0, started_ = 0;
  std::deque<Operation*> unplanned_;
  Executor* next_ = nullptr;  ///< It has the call that is planned and not started, if any.
  std::vector<std::unique_ptr<Executor>> executors_;
  std::size_t active_ = 0;  ///< This many executors, at the front, have a call.
  std::vector<std::pair<std::uint64_t, EarlyFrame>> early_;  ///< The window bounds how many.
  std::array<PastCall, 64> history_;
};

}  // namespace meshccl::engine
