// A group's plans for one state of the wiring.
//
// Planning can take a second, so the engine never does it. A lookup that misses leaves a
// PlanRequest, which the engine's owner solves on another thread and hands back.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "lib/engine/resolved_program.hpp"

namespace meshccl::engine {

class PlanCache;

struct PlanRequest {
  GroupId group;
  std::shared_ptr<PlanCache> cache;
  Arguments arguments;

  Choice choice = {};                      ///< This is the answer for a collective.
  std::vector<WeightedRoute> routes = {};  ///< This is the answer for a send.
  std::optional<std::string> failure = {};

  /// Any thread may call, and needs no lock. An error is kept in `failure`.
  void solve();
};

using PlanRequests = std::deque<std::unique_ptr<PlanRequest>>;

/// One of the routes over which a large send is spread.
struct Stripe {
  channel::Channel* channel;
  Speed speed;
};

class PlanCache : public std::enable_shared_from_this<PlanCache> {
 public:
  PlanCache(const Members& members, std::shared_ptr<const Network> network, PlannerOptions options,
            PlanRequests& requests);

  /// The links that these plans avoid.
  const std::vector<LinkId>& down() const { return down_; }
  std::size_t network_version() const { return network_version_; }

  /// The pointer is null until the request that the first lookup leaves has been solved and added.
  const std::shared_ptr<const ResolvedProgram>& program(const Arguments& arguments) {
    const bool repeats = recent_ != nullptr && recent_->first == Signature::of(arguments);
    return repeats ? recent_->second : look_up(arguments);
  }
  /// The list is empty until then.
  const std::vector<Stripe>& stripes(const Arguments& send);
  void add(const PlanRequest& solved);

  /// Any thread may call these, even when the group is gone. They may be slow.
  void solve(PlanRequest& request);
  double bound(Collective collective, int root);

 private:
  const std::shared_ptr<const ResolvedProgram>& look_up(const Arguments& arguments);
  void request(const Arguments& arguments);

  const Members& members_;
  const int self_;
  const std::vector<LinkId> down_;
  const std::size_t network_version_;
  PlanRequests& requests_;
  std::mutex planner_mutex_;
  Planner planner_;

  std::map<Signature, std::shared_ptr<const ResolvedProgram>> programs_;
  const decltype(programs_)::value_type* recent_ = nullptr;
  std::size_t cached_actions_ = 0;
  std::map<int, std::vector<Stripe>> stripes_;
};

}  // namespace meshccl::engine
