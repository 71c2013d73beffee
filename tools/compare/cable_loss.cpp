#include "tools/compare/cable_loss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "topology/disjoint_sets.hpp"

namespace meshccl::compare {
namespace {

Topology without_cables(Topology topology, const std::vector<int>& ascending) {
  for (auto id = ascending.rbegin(); id != ascending.rend(); ++id) {
    topology.cables.erase(topology.cables.begin() + *id);
  }
  return topology;
}

// The most that can flow between two nodes, by shortest augmenting paths, up to `enough`.
Speed flow_between(std::vector<std::map<int, Speed>> room, int from, int to, Speed enough) {
  Speed flow = 0;
  while (flow < enough) {
    std::vector<int> parent(room.size(), -1);
    std::vector<int> queue = {parent[from] = from};
    for (std::size_t i = 0; i < queue.size() && parent[to] < 0; ++i) {
      for (const auto& next : room[queue[i]]) {
        if (next.second == 0 || parent[next.first] >= 0) continue;
        parent[next.first] = queue[i];
        queue.push_back(next.first);
      }
    }
    if (parent[to] < 0) break;
    Speed width = UINT64_MAX;
    for (int at = to; at != from; at = parent[at]) width = std::min(width, room[parent[at]][at]);
    for (int at = to; at != from; at = parent[at]) {
      room[parent[at]][at] -= width;
      room[at][parent[at]] += width;
    }
    flow += width;
  }
  return flow;
}

// One of each set of equal, parallel cables; first those that carry the largest share of what can
// flow between their ends.
std::vector<std::vector<int>> likeliest_first(const Topology& topology,
                                              const std::vector<std::vector<int>>& cables) {
  constexpr Speed kNegligibleShare = 16;
  std::vector<std::map<int, Speed>> room(topology.nodes.size());
  for (const Cable& cable : topology.cables) {
    const auto& [a, b] = cable.ends;
    if (!cable.standby) room[b.node][a.node] = room[a.node][b.node] += cable.speed;
  }
  // Flows are too slow to find for each of thousands of cables, and then none matters much.
  const bool by_flow = cables.size() <= 2048;
  std::multimap<double, const std::vector<int>*> ranked;
  std::set<std::tuple<int, int, Speed, int, int>> seen;
  for (const std::vector<int>& twins : cables) {
    const auto& [a, b] = topology.cables[twins[0]].ends;
    Speed speed = 0;
    for (const int id : twins) speed += topology.cables[id].speed;
    if (!seen.emplace(a.node, b.node, speed, a.bus, b.bus).second) continue;
    const Speed flow = by_flow ? flow_between(room, a.node, b.node, kNegligibleShare * speed)
                               : speed * std::min(room[a.node].size(), room[b.node].size());
    ranked.emplace(static_cast<double>(flow) / static_cast<double>(speed), &twins);
  }
  std::vector<std::vector<int>> ordered;
  ordered.reserve(ranked.size());
  for (const auto& entry : ranked) ordered.push_back(*entry.second);
  return ordered;
}

bool joins_all_hosts(const Topology& topology) {
  DisjointSets parts(topology.nodes.size());
  for (const Cable& cable : topology.cables) parts.join(cable.ends[0].node, cable.ends[1].node);
  std::set<int> with_hosts;
  for (int i = 0; i < static_cast<int>(topology.nodes.size()); ++i) {
    if (!topology.nodes[i].is_switch()) with_hosts.insert(parts.find(i));
  }
  return with_hosts.size() == 1;
}

}  // namespace

CableLoss worst_cable_loss(const Topology& topology, const CostModel& costs, Collective collective,
                           std::uint64_t small_bytes, std::uint64_t large_bytes,
                           report::Progress& progress) {
  const std::vector<std::vector<int>> cables = physical_cables(topology);
  const std::vector<std::vector<int>> ordered = likeliest_first(topology, cables);
  const std::size_t affordable = std::max(2, 8192 / (topology.ranks() * topology.ranks()));
  const std::size_t tries = std::min(ordered.size(), affordable);
  CableLoss worst;
  for (std::size_t i = 0; i < tries && !worst.disconnects; ++i) {
    progress.now(fmt::format("{}: pulling cable {} of {}", topology.name, i + 1, tries));
    const auto& [a, b] = topology.cables[ordered[i][0]].ends;
    const Topology rest = without_cables(topology, ordered[i]);
    CableLoss loss{topology.nodes[a.node].name + " - " + topology.nodes[b.node].name,
                   !joins_all_hosts(rest)};
    if (!loss.disconnects) {
      predict::Predictor predictor(rest, {.costs = costs});
      loss.large = predictor.call(collective, large_bytes);
      loss.small = predictor.call(collective, small_bytes);
    }
    if (loss.disconnects || loss.large.seconds > worst.large.seconds) worst = loss;
  }
  worst.cables = cables.size();
  worst.tried = tries == ordered.size() || worst.disconnects ? cables.size() : tries;
  return worst;
}

}  // namespace meshccl::compare
