// A wiring as Linux devices and addresses. Nothing here touches the system.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl::lab {

inline constexpr std::size_t kMaxCables = 8192;
inline constexpr int kMaxFabrics = 150;

/// One end of a veth pair: in its host's namespace, or on its switch's bridge in the lab's own.
struct Port {
  int node = 0;
  std::string device;
  int bus = kNoBus;
  std::string mac = {};
  std::string address = {};  ///< Empty on a switch.
  int prefix = 0;
};

/// One veth pair. The trunks between two switches share one, as a perfect link aggregate would.
struct Wire {
  std::array<Port, 2> ends;  ///< A host's end comes before a switch's.
  Speed speed = 0;
  std::vector<int> cables = {};  ///< Indexes into Topology::cables; none for management.

  bool is_management() const { return cables.empty(); }
};

/// A wire, seen from one of its ends.
struct Plug {
  int wire = 0;
  int side = 0;
};

struct Layout {
  /// The wiring, with every host port named as its device is. Node `topology.nodes.size()` is the
  /// management switch.
  Topology topology;
  std::vector<int> hosts;  ///< The nodes that have ranks, in order of their first rank.
  std::vector<Wire> wires;
  std::vector<std::vector<Plug>> plugs;  ///< By node; a host's management port is its last.
  std::vector<int> fabric_of;            ///< By node: switches joined by trunks share a number.

  int nodes() const { return static_cast<int>(plugs.size()); }
  bool is_switch(int node) const { return node + 1 == nodes() || topology.nodes[node].is_switch(); }
  const Port& near(Plug plug) const { return wires[plug.wire].ends[plug.side]; }
  const Port& far(Plug plug) const { return wires[plug.wire].ends[1 - plug.side]; }
  const Port& management_port(int host) const { return near(plugs[host].back()); }
  std::string name_of(int node) const;
  /// The one address by which --routes makes a host reachable.
  static std::string routed_address(int host);
};

/// Whether a text is safe as a device, host or file name, in a batch for ip(8) too.
bool is_plain_name(const std::string& name, std::size_t longest);

/// Whether all traffic of the ports below this bus crosses it, so that tc can stand in for it.
bool is_port_bus(const Node& host, int bus);

/// Divides the speed of every cable, cap and port bus.
Topology slow_down(Topology topology, double factor);

/// The same topology always gives the same layout, and so does that layout's own topology.
Layout make_layout(Topology topology);

/// The ends that a user's words name: a cable's index, NODE:PORT, or NODE for all of its ports.
/// Twins are one cable, so each brings the others. Throws if nothing matches.
std::vector<Plug> find_plugs(const Layout& layout, const std::string& target);
/// The host with this name, else with this position.
int find_host(const Layout& layout, const std::string& name);

}  // namespace meshccl::lab
