#include "tools/lab/layout.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <meshccl/error.hpp>
#include <set>

#include "tools/report/report.hpp"

namespace meshccl::lab {
namespace {

constexpr std::size_t kLongestDevice = 15;

// Management is far slower than any cable, as in a real cluster, yet quick enough to join over.
constexpr Speed kManagementRatio = 20;
constexpr Speed kSlowestManagement = 2'000'000;
constexpr Speed kFastestManagement = 100'000'000;

using DeviceNames = std::set<std::string>;

std::string take_free_name(DeviceNames& taken, const char* stem) {
  for (int number = 0;; ++number) {
    std::string name = fmt::format("{}{}", stem, number);
    if (taken.insert(name).second) return name;
  }
}

// Ports keep their names where Linux allows, and the others become eth0, eth1...
std::vector<DeviceNames> name_ports(Topology& topology) {
  std::vector<DeviceNames> taken(topology.nodes.size(),
                                 {"lo", "all", "default", "ifb-in", "ifb-out", "routed"});
  std::vector<CableEnd*> unnamed;
  for (Cable& cable : topology.cables) {
    for (CableEnd& end : cable.ends) {
      if (topology.nodes[end.node].is_switch()) continue;
      const bool usable = is_plain_name(end.port, kLongestDevice);
      if (!usable || !taken[end.node].insert(end.port).second) unnamed.push_back(&end);
    }
  }
  for (CableEnd* end : unnamed) end->port = take_free_name(taken[end->node], "eth");
  return taken;
}

void add_cables(Layout& layout) {
  std::map<std::pair<int, int>, std::size_t> trunks;
  for (int index = 0; index < static_cast<int>(layout.topology.cables.size()); ++index) {
    const Cable& cable = layout.topology.cables[index];
    auto [a, b] = cable.ends;
    if (layout.is_switch(a.node)) std::swap(a, b);
    std::size_t wire = layout.wires.size();
    if (layout.is_switch(a.node)) {
      wire = trunks.emplace(std::minmax(a.node, b.node), wire).first->second;
    }
    if (wire == layout.wires.size()) {
      layout.wires.push_back({{Port{a.node, a.port, a.bus}, Port{b.node, b.port, b.bus}}});
    }
    layout.wires[wire].speed += cable.speed;
    layout.wires[wire].cables.push_back(index);
  }
}

void add_management(Layout& layout, std::vector<DeviceNames>& taken) {
  Speed speed = kFastestManagement;
  for (const Cable& cable : layout.topology.cables) {
    if (!cable.standby) speed = std::min(speed, cable.speed / kManagementRatio);
  }
  for (const int host : layout.hosts) {
    const Port port{host, take_free_name(taken[host], "mgmt")};
    layout.wires.push_back(
        {{port, Port{layout.nodes() - 1, {}}}, std::max(speed, kSlowestManagement)});
  }
}

void find_fabrics(Layout& layout) {
  layout.fabric_of.assign(layout.nodes(), -1);
  int fabrics = 0;
  for (int first = 0; first < layout.nodes(); ++first) {
    if (!layout.is_switch(first) || layout.fabric_of[first] >= 0) continue;
    for (std::vector<int> pending{first}; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      if (!layout.is_switch(node) || layout.fabric_of[node] >= 0) continue;
      layout.fabric_of[node] = fabrics;
      for (const Plug plug : layout.plugs[node]) pending.push_back(layout.far(plug).node);
    }
    if (fabrics++ > kMaxFabrics) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("a lab has room for {} separate switched networks", kMaxFabrics));
    }
  }
}

// A /31 for each direct cable, and a /16 for each fabric.
void assign_addresses(Layout& layout) {
  std::vector<int> used(layout.nodes());
  for (int index = 0; index < static_cast<int>(layout.wires.size()); ++index) {
    Wire& wire = layout.wires[index];
    const int fabric = layout.fabric_of[wire.ends[1].node];
    for (int side = 0; side < 2; ++side) {
      Port& port = wire.ends[side];
      port.mac = fmt::format("02:00:00:{:02x}:{:02x}:{:02x}", index / 256, index % 256, side);
      if (layout.is_switch(port.node)) {
        port.device = fmt::format("wire{}-{}", index, side);
      } else if (fabric < 0) {
        port.address = fmt::format("10.{}.{}.{}", 1 + index / 256, index % 256, side);
        port.prefix = 31;
      } else {
        const int number = used[fabric]++;
        const std::string net =
            wire.is_management() ? "192.168" : fmt::format("10.{}", 100 + fabric);
        port.address = fmt::format("{}.{}.{}", net, number / 250, 1 + number % 250);
        port.prefix = 16;
      }
    }
  }
}

Rank first_rank(const Node& host) {
  return std::min_element(host.seats.begin(), host.seats.end(),
                          [](const Seat& a, const Seat& b) { return a.rank < b.rank; })
      ->rank;
}

bool names_plug(const Layout& layout, Plug plug, const std::string& target) {
  const Port& port = layout.near(plug);
  const std::string node = layout.name_of(port.node);
  return target == node || target == node + ":" + port.device;
}

std::vector<Plug> plugs_named(const Layout& layout, const std::string& target) {
  std::vector<Plug> found;
  for (int wire = 0; wire < static_cast<int>(layout.wires.size()); ++wire) {
    for (const int cable : layout.wires[wire].cables) {
      if (target == std::to_string(cable)) return {{wire, 1}};
    }
    for (int side = 0; side < 2; ++side) {
      if (names_plug(layout, {wire, side}, target)) found.push_back({wire, side});
    }
  }
  return found;
}

std::string twin_of(const Layout& layout, int wire) {
  const std::vector<int>& cables = layout.wires[wire].cables;
  return cables.empty() ? std::string() : layout.topology.cables[cables.front()].twin;
}

}  // namespace

std::string Layout::name_of(int node) const {
  return node + 1 == nodes() ? "management" : topology.nodes[node].name;
}

std::string Layout::routed_address(int host) {
  return fmt::format("10.255.{}.{}", host / 250, 1 + host % 250);
}

bool is_plain_name(const std::string& name, std::size_t longest) {
  return !name.empty() && name.size() <= longest && name[0] != '.' && name[0] != '-' &&
         std::all_of(name.begin(), name.end(), report::is_plain_letter);
}

bool is_port_bus(const Node& host, int bus) {
  for (const Seat& seat : host.seats) {
    for (int above = seat.bus; above != kNoBus; above = host.buses[above].parent) {
      if (above == bus) return false;
    }
  }
  return bus != kNoBus;
}

Topology slow_down(Topology topology, double factor) {
  const auto scale = [factor](Speed& speed) {
    if (speed == 0) return;
    speed = std::llround(static_cast<double>(speed) / factor);
    if (speed < 1'000'000) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("{} times slower, part of this wiring runs at {} bit/s, and the lab "
                              "needs 1 Mbit/s; give a smaller --slowdown",
                              factor, speed));
    }
  };
  for (Cable& cable : topology.cables) scale(cable.speed);
  for (Node& node : topology.nodes) {
    scale(node.cap);
    for (int bus = 0; bus < static_cast<int>(node.buses.size()); ++bus) {
      if (is_port_bus(node, bus)) scale(node.buses[bus].speed);
    }
  }
  return topology;
}

Layout make_layout(Topology topology) {
  if (topology.cables.size() > kMaxCables) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("this wiring has {} cables, and a lab has room for {}",
                            topology.cables.size(), kMaxCables));
  }
  std::vector<DeviceNames> taken = name_ports(topology);
  Layout layout;
  layout.topology = std::move(topology);
  const std::vector<Node>& nodes = layout.topology.nodes;
  layout.plugs.resize(nodes.size() + 1);
  for (int node = 0; node < layout.nodes(); ++node) {
    if (!layout.is_switch(node)) layout.hosts.push_back(node);
  }
  std::sort(layout.hosts.begin(), layout.hosts.end(),
            [&](int a, int b) { return first_rank(nodes[a]) < first_rank(nodes[b]); });
  add_cables(layout);
  add_management(layout, taken);
  for (int wire = 0; wire < static_cast<int>(layout.wires.size()); ++wire) {
    for (int side = 0; side < 2; ++side) {
      layout.plugs[layout.wires[wire].ends[side].node].push_back({wire, side});
    }
  }
  find_fabrics(layout);
  assign_addresses(layout);
  return layout;
}

std::vector<Plug> find_plugs(const Layout& layout, const std::string& target) {
  const std::vector<Plug> named = plugs_named(layout, target);
  if (named.empty()) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("\"{}\" is no cable's number, NODE:PORT or NODE of this lab; "
                            "`meshccl labctl cables` lists them",
                            target));
  }
  std::map<int, int> sides;
  for (const Plug plug : named) {
    sides.emplace(plug.wire, plug.side);
    const std::string twin = twin_of(layout, plug.wire);
    for (int wire = 0; !twin.empty() && wire < static_cast<int>(layout.wires.size()); ++wire) {
      if (twin_of(layout, wire) == twin) sides.emplace(wire, plug.side);
    }
  }
  std::vector<Plug> found;
  found.reserve(sides.size());
  for (const auto& [wire, side] : sides) found.push_back({wire, side});
  return found;
}

int find_host(const Layout& layout, const std::string& name) {
  for (const int host : layout.hosts) {
    if (layout.name_of(host) == name) return host;
  }
  for (std::size_t position = 0; position < layout.hosts.size(); ++position) {
    if (std::to_string(position) == name) return layout.hosts[position];
  }
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("this lab has no host \"{}\"; `meshccl labctl cables` lists them", name));
}

}  // namespace meshccl::lab
