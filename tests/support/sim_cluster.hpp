// A whole job on simulated links, stepped by one thread in simulated time.
#pragma once

#include <functional>
#include <optional>

#include "lib/engine/engine.hpp"
#include "lib/runtime/helper_threads.hpp"
#include "tests/support/sim_link.hpp"

namespace meshccl::testing {

struct SimOptions {
  std::uint64_t seed = 1;
  PlannerOptions planning = {};
  unsigned delay_percent = 30;
  bool management = false;  ///< Adds a standby network.
  bool helpers = false;     ///< Serves the bulk lanes from helper threads.
  channel::Millis timeout = std::chrono::minutes(1);
  /// Replaces the planner's tiling, so that a few elements make many tiles.
  std::optional<Tiling> tiling = {};
  bool connected = true;  ///< If not, no link has been dialled when the constructor returns.
};

/// Whether the links that are not `cut` join all ranks but those of `without`.
bool stays_connected(const Network& network, const std::vector<bool>& cut,
                     const engine::MemberSet& without = {});

class SimCluster {
 public:
  SimCluster(const std::string& shape, SimOptions options = {});
  ~SimCluster();

  int size() const { return network_->ranks(); }
  const Network& network() const { return *network_; }
  engine::Engine& engine(Rank rank) { return *engines_[rank]; }
  engine::Group& world(Rank rank) { return *worlds_[rank]; }
  channel::Millis now() const { return now_; }
  /// Frames sent over a link so far, either way.
  std::uint64_t frames(LinkId link) const { return cables_[link] ? cables_[link]->frames : 0; }

  engine::Operation& start(Rank rank, const Call& call) { return start(rank, world(rank), call); }
  engine::Operation& start(Rank rank, engine::Group& group, const Call& call);
  /// Starts a call that finish() does not wait for.
  engine::Operation& submit(Rank rank, engine::Group& group, const Call& call);
  /// Steps until all that were started are done, and returns their errors in that order, "" for
  /// none. Throws if that takes two simulated minutes.
  std::vector<std::string> finish();
  void run_for(channel::Millis span);
  void step();

  /// Broken fails both ends at once; Silent only stops frames; Up plugs the cable back.
  void set_cable(LinkId link, SimCable::State state);
  /// Lets the cable hold frames back, as SimCable::lets_through does. Null heals it.
  void set_ailment(LinkId link, const std::function<bool(int, std::size_t)>& lets_through);
  /// Makes a later version of the network, and returns the cable's link. No rank knows of it yet.
  LinkId add_cable(Rank a, Rank b);
  /// Gives the rank the latest version. Until both its ends have it, a link cannot be dialled.
  void rewire(Rank rank) { engine(rank).endpoint().rewire(network_); }
  void kill(Rank rank);
  /// The rank stays connected, and does nothing.
  void pause(Rank rank, bool paused = true) { paused_[rank] = paused; }

  std::function<void()> before_poll;  ///< Called before each rank's turn.
  bool planning_stalls = false;       ///< While this is set, no request for a plan is answered.
  std::vector<std::string> log;

 private:
  class SimConnector;
  void build(std::vector<std::size_t> earlier_cables);
  void dial(Rank rank, LinkId link);
  void solve_plans(Rank rank);

  SimOptions options_;
  runtime::HelperThreads helpers_{2};
  std::minstd_rand random_;
  Topology topology_;
  std::shared_ptr<const Network> network_;
  std::vector<SimCable::State> states_;
  std::vector<std::function<bool(int, std::size_t)>> ailments_;
  std::vector<std::shared_ptr<SimCable>> cables_;
  std::vector<std::unique_ptr<SimConnector>> connectors_;
  std::vector<std::unique_ptr<engine::Engine>> engines_;
  std::vector<engine::Group*> worlds_;
  std::vector<bool> paused_;
  std::deque<engine::Operation> operations_;
  std::vector<std::pair<Rank, engine::Operation*>> started_;
  channel::Millis now_{0};
  int idle_rounds_ = 0, rounds_ = 0;
};

}  // namespace meshccl::testing
