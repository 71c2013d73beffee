#include "lib/engine/plan_cache.hpp"

namespace meshccl::engine {
namespace {

// This many take about 4 MiB. A program that never repeats a size starts afresh now and then.
constexpr std::size_t kMaxCachedActions = 16'384;

}  // namespace

void PlanRequest::solve() {
  try {
    cache->solve(*this);
  } catch (const std::exception& error) {
    failure = error.what();
  }
}

PlanCache::PlanCache(const Members& members, std::shared_ptr<const Network> network,
                     PlannerOptions options, PlanRequests& requests)
    : members_(members),
      self_(members.self()),
      down_(options.down),
      network_version_(network->version()),
      requests_(requests),
      planner_(std::move(network), members.ranks(), std::move(options)) {}

const std::shared_ptr<const ResolvedProgram>& PlanCache::look_up(const Arguments& arguments) {
  const auto [entry, is_new] = programs_.try_emplace(Signature::of(arguments));
  if (is_new) request(arguments);
  recent_ = &*entry;
  return entry->second;
}

const std::vector<Stripe>& PlanCache::stripes(const Arguments& send) {
  const auto [entry, is_new] = stripes_.try_emplace(send.peer);
  if (is_new) request(send);
  return entry->second;
}

void PlanCache::request(const Arguments& arguments) {
  requests_.emplace_back(new PlanRequest{members_.id(), shared_from_this(), arguments});
}

void PlanCache::solve(PlanRequest& request) {
  const std::lock_guard lock(planner_mutex_);
  const Arguments& call = request.arguments;
  if (call.is_transfer()) {
    request.routes = planner_.routes_between(self_, call.peer);
  } else if (call.is_pairwise()) {
    request.choice = planner_.choose_pairwise(call.collective, call.peer, size_of(call.type));
  } else {
    request.choice = planner_.choose(call.collective, call.peer, call.count, size_of(call.type));
  }
}

double PlanCache::bound(Collective collective, int root) {
  const std::lock_guard lock(planner_mutex_);
  return planner_.bound(collective, root);
}

void PlanCache::add(const PlanRequest& solved) {
  const Arguments& call = solved.arguments;
  if (call.is_transfer()) {
    const auto channel_over = [&](const Route& route) {
      return &members_.endpoint().channel(members_.ranks()[call.peer], transport::Lane::Bulk,
                                          route);
    };
    std::vector<Stripe>& stripes = stripes_[call.peer] = {};
    for (const WeightedRoute& route : solved.routes) {
      stripes.push_back({channel_over(route.route), route.speed});
    }
    if (stripes.empty()) stripes.push_back({channel_over({}), 1});
    return;
  }
  if (cached_actions_ > kMaxCachedActions) {
    programs_.clear();
    recent_ = nullptr;
    cached_actions_ = 0;
  }
  auto program = std::make_shared<const ResolvedProgram>(solved.choice, call, members_);
  cached_actions_ += program->actions.size() + 1;
  programs_[Signature::of(call)] = std::move(program);
}

}  // namespace meshccl::engine
