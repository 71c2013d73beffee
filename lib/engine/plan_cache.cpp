#include "lib/engine/plan_cache.hpp"

namespace meshccl::engine {
namespace {

// About 4 MiB. A program that never repeats a size starts afresh now and then.
constexpr std::size_t kMaxCachedActions = 16'384;

}  // namespace

PlanCache::PlanCache(std::shared_ptr<const Network> network, std::vector<Rank> members, int self,
                     PlannerOptions options)
    : members_(std::move(members)),
      self_(self),
      down_(options.down),
      planner_(std::move(network), members_, std::move(options)) {}

PlanCache::Planned PlanCache::plan(const Arguments& arguments) {
  const std::lock_guard lock(planning_);
  const std::size_t element_size = size_of(arguments.type);
  if (arguments.is_transfer()) return {{}, planner_.routes_between(self_, arguments.peer)};
  if (arguments.is_pairwise()) {
    return {planner_.choose_pairwise(arguments.collective, arguments.peer, element_size)};
  }
  return {planner_.choose(arguments.collective, arguments.peer, arguments.count, element_size)};
}

double PlanCache::bound(Collective collective, int root) {
  const std::lock_guard lock(planning_);
  return planner_.bound(collective, root);
}

const std::shared_ptr<const Recipe>* PlanCache::find_recipe(const Key& key) {
  const auto found = recipes_.find(key);
  if (found == recipes_.end()) return nullptr;
  recent_ = &*found;
  return &found->second;
}

const std::vector<Stripe>* PlanCache::stripes(int member) const {
  const auto found = stripes_.find(member);
  return found == stripes_.end() ? nullptr : &found->second;
}

void PlanCache::add(const Arguments& arguments, const Planned& planned, channel::Endpoint& mesh) {
  if (arguments.is_transfer()) {
    std::vector<Stripe>& stripes = stripes_[arguments.peer] = {};
    for (const WeightedRoute& route : planned.routes) {
      stripes.push_back(
          {&mesh.channel(members_[arguments.peer], transport::Lane::Bulk, route.route),
           route.speed});
    }
    return;
  }
  if (cached_actions_ > kMaxCachedActions) {
    recipes_.clear();
    recent_ = nullptr;
    cached_actions_ = 0;
  }
  auto recipe = std::make_shared<const Recipe>(planned.choice, arguments, members_, self_, mesh);
  cached_actions_ += recipe->actions.size() + 1;
  recipes_[key_of(arguments)] = std::move(recipe);
}

}  // namespace meshccl::engine
