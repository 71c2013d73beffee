// The engine's side of a communicator. It owns the parts that run the group's calls, passes each
// event to the part that it concerns, and fails the whole group when a part throws.
#pragma once

#include "lib/engine/call_queue.hpp"
#include "lib/engine/lineage.hpp"
#include "lib/engine/mailboxes.hpp"
#include "lib/engine/stall_watch.hpp"

namespace meshccl::engine {

struct EngineSetup {
  std::shared_ptr<const Network> network;
  Rank rank = 0;
  PlannerOptions planning = {};
  channel::Timers timers = channel::Timers();
  os::Log log = {};
  std::function<void(const Operation&)> on_done = {};  ///< If set, it sees every call that ends.
  std::function<void(const FrameHeader&, const std::byte*)> on_runtime_frame = {};
};

class Group {
 public:
  Group(Members members, Millis timeout, const EngineSetup& setup, Activity& activity,
        ScratchPool& scratch, PlanRequests& plan_requests);

  const Members& members() const { return members_; }
  int rank() const { return members_.self(); }
  int size() const { return members_.size(); }
  std::uint64_t calls() const { return calls_.submitted(); }
  bool is_idle() const { return outstanding_.all().empty(); }
  const std::vector<Operation*>& operations() const { return outstanding_.all(); }
  Millis stalled_for(const Operation& operation) const { return stalls_.stalled_for(operation); }
  const std::shared_ptr<const Error>& error() const { return error_; }
  /// Whether this rank, or the member whose error ended the group, has found that member dead.
  bool is_dead(int member) const { return dead_[member]; }
  const std::shared_ptr<PlanCache>& plans() const { return agreement_.newest(); }
  int probe(std::uint32_t tag) const { return mailboxes_.probe(tag); }
  void note_dead(const MemberSet& members) { dead_ |= members; }

  /// Throws if that many more calls would pass the limit.
  void check_room(std::size_t calls) const;
  /// Never waits. Throws, with nothing started, if the group has failed or has too many calls.
  void submit(Operation& operation);
  /// Ends every call, now and later, here and on the other members. `dead` is the member whose
  /// death is the cause, if any.
  void fail(ErrorCode code, const std::string& message, int dead = -1);

  // The engine calls the rest.
  std::byte* place(const FrameHeader& header);
  void deliver(const FrameHeader& header, const std::byte* payload);
  void advance();
  void take_plan(const PlanRequest& solved);
  void tick(Millis elapsed);
  void on_death(Rank rank, const std::string& cause);
  void before_destruction() { agreement_.cancel(); }

  Millis timeout;        ///< It applies to later calls; 0 means no limit.
  bool aborted = false;  ///< This rank has aborted the group, and made no other from it since.
  Lineage lineage;

 private:
  template <class Event>
  void handle(Event event);
  void deliver_control(const FrameHeader& header, int member, const std::byte* payload);
  void start_unblocked();
  void end(ErrorCode code, const std::string& message);

  Members members_;
  const os::Log& log_;
  std::shared_ptr<const Error> error_;
  MemberSet dead_;

  Outstanding outstanding_;
  PlanAgreement agreement_;
  CallQueue calls_;
  Mailboxes mailboxes_;
  StallWatch stalls_;
};

}  // namespace meshccl::engine
