#include "topology/topology.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>

#include "topology/disjoint_sets.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

void require_wiring(bool condition, std::string_view subject, std::string_view fault) {
  if (!condition) throw Error(ErrorCode::InvalidArgument, fmt::format("{} {}", subject, fault));
}

bool has_bus(const Node& node, int bus) {
  return bus >= kNoBus && bus < static_cast<int>(node.buses.size());
}

void check_name(const std::string& name) {
  if (name.size() <= kMaxNameBytes) return;
  require_wiring(false, fmt::format("the name \"{}...\"", name.substr(0, 40)),
                 fmt::format("is longer than the limit of {} bytes", kMaxNameBytes));
}

void check_buses(const Node& node) {
  require_wiring(node.buses.size() <= kMaxBuses, node.name,
                 fmt::format("has {} buses; the limit is {}", node.buses.size(), kMaxBuses));
  const std::string too_deep =
      fmt::format("is its own ancestor, or lies deeper than the limit of {} buses", kMaxBusDepth);
  for (const Bus& bus : node.buses) {
    check_name(bus.name);
    const std::string subject = fmt::format("bus {} of {}", bus.name, node.name);
    require_wiring(bus.speed > 0 && bus.speed <= kMaxSpeed, subject, "needs a speed");
    std::size_t depth = 0;
    for (int above = bus.parent; above != kNoBus; above = node.buses[above].parent) {
      require_wiring(has_bus(node, above), subject, "has a parent that does not exist");
      require_wiring(++depth < kMaxBusDepth, subject, too_deep);
    }
  }
}

void check_nodes(const Topology& topology) {
  const int ranks = topology.ranks();
  require_wiring(ranks > 0, "the wiring", "has no hosts; add a [[link]] or a [[node]]");
  require_wiring(ranks <= kMaxRanks, "the wiring",
                 fmt::format("has {} ranks; the limit is {}", ranks, kMaxRanks));
  std::vector<bool> seated(ranks);
  std::size_t switches = 0;
  for (const Node& node : topology.nodes) {
    switches += node.is_switch() ? 1 : 0;
    check_name(node.name);
    check_buses(node);
    for (const Seat& seat : node.seats) {
      const std::string subject = fmt::format("rank {} on {}", seat.rank, node.name);
      require_wiring(seat.rank >= 0 && seat.rank < ranks, subject,
                     fmt::format("is out of range; number the ranks from 0 to {}", ranks - 1));
      require_wiring(!seated[seat.rank], subject, "is a duplicate; give each rank one place");
      require_wiring(has_bus(node, seat.bus), subject, "sits on a bus that does not exist");
      seated[seat.rank] = true;
    }
  }
  require_wiring(switches <= kMaxSwitches, "the wiring",
                 fmt::format("has {} switches; the limit is {}", switches, kMaxSwitches));
}

void check_cables(const Topology& topology) {
  const std::size_t count = topology.cables.size();
  require_wiring(count <= kMaxCables, "the wiring",
                 fmt::format("has {} cables; the limit is {}", count, kMaxCables));
  for (std::size_t i = 0; i < count; ++i) {
    const Cable& cable = topology.cables[i];
    const std::string subject = fmt::format("cable {}", i);
    for (const CableEnd& end : cable.ends) {
      check_name(end.port);
      require_wiring(end.node >= 0 && end.node < static_cast<int>(topology.nodes.size()), subject,
                     "ends at a node that does not exist");
      require_wiring(has_bus(topology.nodes[end.node], end.bus), subject,
                     "ends on a bus that does not exist");
    }
    require_wiring(cable.ends[0].node != cable.ends[1].node, subject, "joins a node to itself");
    require_wiring(cable.speed > 0 && cable.speed <= kMaxSpeed, subject, "needs a speed");
  }
}

void check_connected(const Topology& topology) {
  DisjointSets parts(topology.nodes.size());
  for (const Cable& cable : topology.cables) parts.join(cable.ends[0].node, cable.ends[1].node);
  int first = -1;
  for (int i = 0; i < static_cast<int>(topology.nodes.size()); ++i) {
    if (topology.nodes[i].is_switch()) continue;
    if (first < 0) first = i;
    require_wiring(parts.find(i) == parts.find(first), "the wiring is disconnected:",
                   fmt::format("no cables lead from {} to {}; add one", topology.nodes[first].name,
                               topology.nodes[i].name));
  }
}

}  // namespace

void check_topology(const Topology& topology) {
  check_nodes(topology);
  check_cables(topology);
  check_connected(topology);
}

std::vector<std::vector<int>> physical_cables(const Topology& topology) {
  std::vector<std::vector<int>> groups;
  std::map<std::string, std::size_t> twins;
  for (int i = 0; i < static_cast<int>(topology.cables.size()); ++i) {
    const Cable& cable = topology.cables[i];
    if (cable.standby) continue;
    const std::size_t group =
        cable.twin.empty() ? groups.size() : twins.emplace(cable.twin, groups.size()).first->second;
    groups.resize(std::max(groups.size(), group + 1));
    groups[group].push_back(i);
  }
  return groups;
}

}  // namespace meshccl
