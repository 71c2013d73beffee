// A group's plans for one state of the wiring.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "algorithms/planner.hpp"
#include "lib/engine/recipe.hpp"
#include "lib/engine/transfer.hpp"

namespace meshccl::engine {

/// Planning can take a second, so it happens outside the engine's lock: plan() may be called from
/// any thread, and the rest only under that lock.
class PlanCache {
 public:
  /// What plan() found.
  struct Planned {
    Choice choice;
    std::vector<WeightedRoute> routes;
  };

  PlanCache(std::shared_ptr<const Network> network, std::vector<Rank> members, int self,
            PlannerOptions options);

  Planned plan(const Arguments& arguments);
  /// The rate that the wiring allows, in bits per second.
  double bound(Collective collective, int root);

  /// Null until it has been planned and added.
  const std::shared_ptr<const Recipe>* recipe(const Arguments& arguments) {
    const Key key = key_of(arguments);
    return recent_ != nullptr && recent_->first == key ? &recent_->second : find_recipe(key);
  }
  const std::vector<Stripe>* stripes(int member) const;
  void add(const Arguments& arguments, const Planned& planned, channel::Endpoint& mesh);

  const std::vector<LinkId>& down() const { return down_; }

 private:
  using Key = std::pair<std::uint64_t, std::uint32_t>;
  static Key key_of(const Arguments& arguments) {
    const bool pairwise = arguments.is_pairwise();
    return {pairwise ? 0 : arguments.count,
            static_cast<std::uint32_t>(arguments.collective) | (pairwise ? 16U : 0U) |
                size_of(arguments.type) << 8 | arguments.peer << 16};
  }
  const std::shared_ptr<const Recipe>* find_recipe(const Key& key);

  const std::vector<Rank> members_;
  const int self_;
  const std::vector<LinkId> down_;
  std::mutex planning_;
  Planner planner_;

  std::map<Key, std::shared_ptr<const Recipe>> recipes_;
  const decltype(recipes_)::value_type* recent_ = nullptr;
  std::size_t cached_actions_ = 0;
  std::map<int, std::vector<Stripe>> stripes_;
};

}  // namespace meshccl::engine
