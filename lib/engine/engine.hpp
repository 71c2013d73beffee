// Runs any plan over any links, for all the groups of one rank.
//
// Like its Endpoint, an Engine has no thread or clock of its own, so one thread can step a whole
// job.
#pragma once

#include <unordered_map>

#include "lib/channel/endpoint.hpp"
#include "lib/engine/group.hpp"
#include "lib/engine/trace.hpp"

namespace meshccl::engine {

struct EngineSetup {
  std::shared_ptr<const Network> network;
  Rank rank = 0;
  PlannerOptions planning = {};
  channel::Timers timers = channel::Timers{};
  os::Log log = {};
  Trace* trace = nullptr;
};

class Engine final : private channel::FrameHandler {
 public:
  static constexpr std::uint64_t kWorldId = 1;

  Engine(EngineSetup setup, transport::Connector& connector);

  /// Every member makes it with the same id, though not at the same time.
  Group& create_group(std::uint64_t id, std::vector<Rank> members, channel::Millis timeout);
  /// It must be idle.
  void destroy_group(Group& group);
  /// Hands back an operation that is done.
  void release(Operation& operation);

  /// True if anything moved.
  bool poll() {
    const bool moved = mesh_.poll(bulk_in_flight_ > 0);
    return (has_work() && advance()) || moved;
  }
  /// Runs the scheduled operations, without looking at the links.
  bool advance();
  void tick(channel::Millis elapsed);
  /// After an exception in the data path, such as a failed allocation.
  void fail_all(const std::string& message);

  bool is_dead(Rank rank) const { return deaths_.contains(rank); }
  bool has_work() const { return !scheduled_.empty(); }
  bool is_busy() const { return in_flight_ > 0; }
  bool is_moving_bulk() const { return bulk_in_flight_ > 0; }
  /// Counts the events that a caller might be waiting for.
  std::uint64_t changes() const { return changes_; }

  // For groups and operations.

  channel::Endpoint& mesh() { return mesh_; }
  bool has_many_collectives() const {
    return collectives_.all.size() > collectives_.spare.size() + 24;
  }
  ScratchPool& scratch() { return scratch_; }
  const std::shared_ptr<const Network>& network() const { return setup_.network; }
  Rank rank() const { return setup_.rank; }
  const PlannerOptions& planner_options() const { return setup_.planning; }
  const os::Log& log() const { return setup_.log; }
  /// Tiles and pieces go out in the order in which they were begun, whatever their call.
  std::uint64_t next_priority() { return next_priority_++; }
  void schedule(Operation& operation) {
    if (!std::exchange(operation.scheduled, true)) scheduled_.push_back(&operation);
  }
  CollectiveOperation& new_collective(Group& group, const Arguments& arguments);
  Transfer& new_transfer(Group& group, const Arguments& arguments);
  void note_submitted(Operation& operation);
  void note_done(Operation& operation);
  void note_change() { ++changes_; }

 private:
  template <class Kind>
  struct Pool {
    std::vector<std::unique_ptr<Kind>> all;
    std::vector<Kind*> spare;
  };

  channel::Place place(const transport::FrameHeader& header) override;
  void deliver(const transport::FrameHeader& header, const std::byte* payload) override;
  void on_death(Rank rank, const std::string& cause) override;

  template <class Kind>
  Kind& take(Pool<Kind>& pool, Group& group, const Arguments& arguments);
  Group* find_group(std::uint64_t id);
  void deliver_without_group(const transport::FrameHeader& header, const std::byte* payload);

  const EngineSetup setup_;
  // Declared before the mesh, so that they outlive the links that may be writing to their scratch.
  ScratchPool scratch_;
  Pool<CollectiveOperation> collectives_;
  Pool<Transfer> transfers_;
  channel::Endpoint mesh_;

  std::unordered_map<std::uint64_t, std::unique_ptr<Group>> groups_;
  Group* recent_group_ = nullptr;
  std::vector<EarlyFrame> orphans_;  ///< For groups not yet made here.
  /// The latest groups to be destroyed, each with its number of calls.
  std::deque<std::pair<std::uint64_t, std::uint64_t>> destroyed_;
  std::map<Rank, std::string> deaths_;

  std::vector<Operation*> scheduled_, advancing_;
  int in_flight_ = 0, bulk_in_flight_ = 0;
  std::uint64_t next_priority_ = 0, changes_ = 0;
};

}  // namespace meshccl::engine
