#include "topology/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "topology/units.hpp"

namespace meshccl {
namespace {

std::string counted(std::size_t count, const char* one, const char* several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

// The wiring is connected, so the counts of neighbours tell its kind.
std::string kind_of_wiring(const Topology& topology) {
  const std::size_t nodes = topology.nodes.size();
  const std::size_t switches = std::count_if(topology.nodes.begin(), topology.nodes.end(),
                                             [](const Node& node) { return node.is_switch(); });
  std::string hosts = counted(nodes - switches, "host", "hosts");
  if (switches > 0) return hosts + " and " + counted(switches, "switch", "switches");
  std::vector<std::set<int>> neighbours(nodes);
  for (const Cable& cable : topology.cables) {
    if (cable.standby) continue;
    neighbours[cable.ends[0].node].insert(cable.ends[1].node);
    neighbours[cable.ends[1].node].insert(cable.ends[0].node);
  }
  const auto with = [&](std::size_t count) -> std::size_t {
    return std::count_if(neighbours.begin(), neighbours.end(),
                         [&](const std::set<int>& some) { return some.size() == count; });
  };
  if (nodes <= 2) return hosts;
  if (with(2) == nodes) return "a ring of " + hosts;
  if (with(nodes - 1) == nodes) return "a full mesh of " + hosts;
  if (with(1) == 2 && with(2) == nodes - 2) return "a line of " + hosts;
  return with(1) == nodes - 1 ? "a star of " + hosts : hosts;
}

}  // namespace

std::string summarise_wiring(const Topology& topology) {
  constexpr std::size_t kMostListed = 12;
  const std::vector<std::vector<int>> cables = physical_cables(topology);
  std::string text = fmt::format("{}, with {}:", kind_of_wiring(topology),
                                 counted(cables.size(), "cable", "cables"));
  for (std::size_t i = 0; i < std::min(cables.size(), kMostListed); ++i) {
    Speed speed = 0;
    for (const int id : cables[i]) speed += topology.cables[id].speed;
    const auto& [a, b] = topology.cables[cables[i][0]].ends;
    text += fmt::format("{} {} - {} {}", i == 0 ? "" : ",", topology.nodes[a.node].name,
                        topology.nodes[b.node].name, format_speed(speed));
  }
  return cables.size() > kMostListed ? text + ", and more" : text;
}

}  // namespace meshccl
