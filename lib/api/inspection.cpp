// What a communicator can tell about its plans, links and ranks.
#include <fmt/core.h>
#include <meshccl/meshccl.h>

#include <meshccl/meshccl.hpp>

#include "algorithms/names.hpp"
#include "lib/api/handles.hpp"
#include "topology/file.hpp"
#include "topology/host_speed.hpp"

namespace meshccl {

#define MESHCCL_DOTTED(major, minor, patch) #major "." #minor "." #patch
#define MESHCCL_EXPANDED(major, minor, patch) MESHCCL_DOTTED(major, minor, patch)
const char* version() noexcept {
  return MESHCCL_EXPANDED(MESHCCL_MAJOR, MESHCCL_MINOR, MESHCCL_PATCH);
}

Explanation Communicator::explain(Collective collective, std::size_t bytes, DataType type,
                                  int peer) {
  if (collective > Collective::Receive || size_of(type) == 0 || peer < 0 || peer >= size()) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("explain: give a collective, a data type, and a rank from 0 to {}",
                            size() - 1));
  }
  engine::Arguments arguments;
  arguments.collective = collective;
  arguments.type = type;
  arguments.peer = peer;
  if (collective != Collective::Barrier) {
    arguments.count = bytes / size_of(type) / blocks_in_size(collective, size());
  }
  const engine::Group& own = unwrap(group());
  engine::PlanRequest request{
      {}, context_->with_engine([&](auto&) { return own.plans(); }), arguments};
  request.cache->solve(request);
  constexpr double kGiga = 1e9;
  Explanation explanation;
  if (arguments.is_transfer()) {
    explanation.algorithm = name_of(Algorithm::Direct);
    const std::vector<WeightedRoute>& routes = request.routes;
    explanation.steps = routes.empty() ? 0 : static_cast<int>(routes.front().route.size());
    for (const WeightedRoute& route : routes) explanation.algbw_gbps += double(route.speed) / kGiga;
    explanation.bound_gbps = explanation.algbw_gbps;
    return explanation;
  }
  const Choice& choice = request.choice;
  explanation.algorithm = name_of(choice.plan->algorithm);
  explanation.steps = choice.plan->steps;
  if (choice.seconds > 0) explanation.algbw_gbps = 8.0 * double(bytes) / choice.seconds / kGiga;
  if (collective != Collective::Barrier) {
    explanation.bound_gbps = request.cache->bound(collective, peer) / kGiga;
  }
  return explanation;
}

std::string Communicator::topology() const {
  group();
  return format_topology(context_->setup().topology);
}

std::vector<LinkCounters> Communicator::links() const {
  group();
  const runtime::Setup& setup = context_->setup();
  return context_->with_engine([&](engine::Engine& engine) {
    std::vector<LinkCounters> links;
    for (const channel::LinkEnd& port : engine.endpoint().links()) {
      const LinkSpec& spec = setup.network->links[port.id];
      const int side = spec.side_of(setup.rank);
      const channel::LinkEnd::Counters& counted = port.counters;
      links.push_back({port.peer, spec.ports[side], spec.ports[1 - side],
                       std::string(port.transport), double(spec.speed) / 1e9,
                       engine.endpoint().routes().usable(port.id), port.standby, counted.bytes_sent,
                       counted.bytes_received, counted.frames_sent, counted.frames_received,
                       counted.frames_relayed, counted.frames_resent, counted.failures});
    }
    return links;
  });
}

double Communicator::host_gbps() const {
  group();
  const runtime::Setup& setup = context_->setup();
  return double(host_speed(setup.topology, setup.network->node_of[setup.rank])) / 1e9;
}

std::vector<int> Communicator::failed_ranks() const {
  const engine::Group& own = unwrap(group());
  return context_->with_engine([&](engine::Engine&) {
    std::vector<int> failed;
    for (int member = 0; member < own.size(); ++member) {
      if (own.is_dead(member)) failed.push_back(member);
    }
    return failed;
  });
}

}  // namespace meshccl
