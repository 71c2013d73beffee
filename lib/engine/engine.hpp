// Turns calls into frames and frames into results, for all the groups of one rank.
//
// An Engine has no thread or clock of its own. Its owner calls it from one thread at a time, and
// tells it how much time has passed, so one thread can step a whole job in simulated time.
#pragma once

#include "lib/engine/absent_groups.hpp"
#include "lib/engine/group.hpp"

namespace meshccl::engine {

class Engine final : private channel::FrameHandler {
 public:
  static constexpr GroupId kWorldId = 1;

  Engine(EngineSetup setup, transport::Connector& connector);

  /// Every member makes it with the same id, though not at the same time.
  Group& create_group(GroupId id, std::vector<Rank> ranks, Millis timeout);
  /// The group must be idle.
  void destroy_group(Group& group);

  /// Fails the group `result` if the Shrunk frame that comes under `frames` names another.
  void expect_shrunk(GroupId frames, GroupId result) { expected_shrunk_[frames] = result; }

  /// Looks at the links once, and does the work that follows. True if anything moved.
  bool poll() {
    const bool moved = endpoint_.poll(activity_.is_moving_bulk());
    return (activity_.has_scheduled() && advance()) || moved;
  }
  /// Does the work that groups have scheduled, without looking at the links.
  bool advance();
  void tick(Millis elapsed);
  /// Fails every group, after an exception such as a failed allocation.
  void fail_all(const std::string& message);

  // The owner takes each request for a plan, solves it on any thread, and hands it back.
  bool wants_plan() const { return !plan_requests_.empty(); }
  std::unique_ptr<PlanRequest> take_plan_request();
  void take_plan(const PlanRequest& solved);

  bool is_dead(Rank rank) const { return deaths_.contains(rank); }
  const Activity& activity() const { return activity_; }
  channel::Endpoint& endpoint() { return endpoint_; }
  const std::unordered_map<GroupId, std::unique_ptr<Group>>& groups() const { return groups_; }
  ScratchPool& scratch() { return scratch_; }
  AbsentGroups& absent_groups() { return absent_; }

 private:
  channel::Place place(const FrameHeader& header) override;
  void deliver(const FrameHeader& header, const std::byte* payload) override;
  void on_death(Rank rank, const std::string& cause) override;
  Group* find_group(GroupId id);
  bool check_shrunk(GroupId frames, GroupId result);

  const EngineSetup setup_;
  Activity activity_;
  ScratchPool scratch_;
  PlanRequests plan_requests_;
  channel::Endpoint endpoint_;

  AbsentGroups absent_;
  std::unordered_map<GroupId, std::unique_ptr<Group>> groups_;
  Group* recent_group_ = nullptr;
  std::vector<GroupId> advancing_;
  std::map<Rank, std::string> deaths_;
  std::map<GroupId, GroupId> expected_shrunk_;
};

}  // namespace meshccl::engine
