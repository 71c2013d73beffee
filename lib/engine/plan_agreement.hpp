// Makes the members of a group change to new plans at the same call.
//
// Member 0 leads. When the network or its set of failed links changes, it proposes both. Each
// member votes with the number of its first call that has no plan yet, and holds that call back.
// The leader then announces the highest such number, from which the new plans hold. This needs no
// caller, so it takes one round trip whatever the callers do. Until then the old plans run on
// rerouted channels.
#pragma once

#include "lib/engine/plan_cache.hpp"
#include "lib/os/log.hpp"

namespace meshccl::engine {

class PlanAgreement {
 public:
  /// What plans are made for. With no network, it is the one that the job began with.
  struct Wiring {
    std::vector<LinkId> down;
    std::shared_ptr<const Network> network = {};
  };
  using MakePlans = std::function<std::shared_ptr<PlanCache>(Wiring)>;

  PlanAgreement(Members& members, MakePlans make_plans, const os::Log& log);

  /// Gives null while the call must be held back. Calls must be asked for in order.
  PlanCache* plans_for(std::uint64_t call) {
    if (round_) return nullptr;
    while (!upcoming_.empty() && upcoming_.begin()->first <= call) {
      current_ = std::move(upcoming_.extract(upcoming_.begin()).mapped());
    }
    return current_.get();
  }
  /// Only its sender routes a send, so that needs no agreement and takes these.
  const std::shared_ptr<PlanCache>& newest() const {
    return upcoming_.empty() ? current_ : upcoming_.rbegin()->second;
  }

  // `next_call` is this rank's first call that has no plan yet.
  void tick(Millis elapsed, std::uint64_t next_call);
  void deliver(const FrameHeader& header, int member, const std::byte* payload,
               std::uint64_t next_call);
  /// On the leader, releases the members that wait for a decision.
  void cancel();

 private:
  /// A proposal that awaits its decision. Only the leader counts votes.
  struct Round {
    Wiring wiring;
    std::uint64_t from_call = 0;
    int votes = 0;
  };

  void lead(Millis elapsed, std::uint64_t next_call);
  void decide(std::uint64_t from_call);
  void conclude(std::uint64_t from_call);

  Members& members_;
  const MakePlans make_plans_;
  const os::Log& log_;
  std::shared_ptr<PlanCache> current_;
  std::map<std::uint64_t, std::shared_ptr<PlanCache>> upcoming_;  ///< By their first call.
  std::optional<Round> round_;
  Millis until_proposal_{0};
};

}  // namespace meshccl::engine
