#include "tools/lab/batches.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "topology/disjoint_sets.hpp"

namespace meshccl::lab {
namespace {

// More than a TCP window, so that a slow cable delays packets and never drops them.
constexpr const char* kQueueBytes = "16m";

// Two of TCP's largest segments, or 2 ms of a fast cable, since timers fire late.
Speed burst_bytes(Speed speed) { return std::max<Speed>(128 << 10, speed / 8 / 500); }

bool is_trunk(const Layout& layout, const Wire& wire) {
  return layout.is_switch(wire.ends[0].node);
}

// By node: how many trunks away a switch is, or -1.
std::vector<int> trunk_distances(const Layout& layout, int from) {
  std::vector<int> distance(layout.nodes(), -1), queue{from};
  distance[from] = 0;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const Plug plug : layout.plugs[queue[next]]) {
      const int node = layout.far(plug).node;
      if (!layout.is_switch(node) || distance[node] >= 0) continue;
      distance[node] = distance[queue[next]] + 1;
      queue.push_back(node);
    }
  }
  return distance;
}

struct Hop {
  Plug plug;
  const Port* gateway = nullptr;
};

// The hosts' ports that are on a link with this host's, over its fastest cables first.
std::vector<Hop> hops_from(const Layout& layout, int host) {
  std::vector<Plug> plugs(layout.plugs[host].begin(), layout.plugs[host].end() - 1);
  std::stable_sort(plugs.begin(), plugs.end(), [&](Plug a, Plug b) {
    return layout.wires[a.wire].speed > layout.wires[b.wire].speed;
  });
  std::vector<Hop> hops;
  for (const Plug plug : plugs) {
    const int fabric = layout.fabric_of[layout.far(plug).node];
    if (fabric < 0) hops.push_back({plug, &layout.far(plug)});
    for (const Wire& wire : layout.wires) {
      const bool shares_fabric = fabric >= 0 && layout.fabric_of[wire.ends[1].node] == fabric;
      if (shares_fabric && !is_trunk(layout, wire)) hops.push_back({plug, &wire.ends[0]});
    }
  }
  return hops;
}

// The ports of a host whose traffic also draws on a cap or a bus.
std::vector<Plug> shared_plugs(const Layout& layout, int node) {
  std::vector<Plug> plugs;
  if (layout.is_switch(node)) return plugs;
  const Node& host = layout.topology.nodes[node];
  for (const Plug plug : layout.plugs[node]) {
    const Wire& wire = layout.wires[plug.wire];
    if (wire.is_management() || layout.topology.cables[wire.cables[0]].standby) continue;
    if (host.cap != 0 || is_port_bus(host, layout.near(plug).bus)) plugs.push_back(plug);
  }
  return plugs;
}

// One direction of a host's cap and buses, as a tree of HTB classes on an ifb device through which
// its ports' packets detour. Only a root has a rate of its own, so every limit above a port holds.
class SharedLimits {
 public:
  SharedLimits(const Node& host, const char* device, const char* hook)
      : host_(host), device_(device), hook_(hook), added_(host.buses.size()) {
    text_ = fmt::format("qdisc add dev {} root handle 1: htb\n", device_);
    if (host.cap != 0) add_class(kCapClass, 0, host.cap);
  }

  void add_port(const Port& port, Speed speed) {
    const int id = next_port_class_++;
    add_class(id, class_of(port.bus), speed);
    text_ += fmt::format(
        "qdisc add dev {0} parent 1:{1:x} bfifo limit {2}\n"
        "filter add dev {0} parent 1: protocol all prio 1 u32 match u32 0 0 indev {3} "
        "flowid 1:{1:x}\n"
        "filter add dev {3} {4} protocol all prio 2 u32 match u32 0 0 "
        "action mirred egress redirect dev {0}\n",
        device_, id, kQueueBytes, port.device, hook_);
  }

  const std::string& text() const { return text_; }

 private:
  static constexpr int kCapClass = 1, kFirstBusClass = 2, kFirstPortClass = 0x8000;

  int class_of(int bus) {
    if (!is_port_bus(host_, bus)) return host_.cap != 0 ? kCapClass : 0;
    if (!added_[bus]) {
      add_class(kFirstBusClass + bus, class_of(host_.buses[bus].parent), host_.buses[bus].speed);
    }
    added_[bus] = true;
    return kFirstBusClass + bus;
  }

  void add_class(int id, int parent, Speed speed) {
    const std::string own = parent == 0 ? fmt::format("{}bit burst {}", speed, burst_bytes(speed))
                                        : std::string("1kbit burst 1");
    text_ += fmt::format(
        "class add dev {} parent 1:{:x} classid 1:{:x} htb rate {} ceil {}bit cburst {} "
        "quantum 65536\n",
        device_, parent, id, own, speed, burst_bytes(speed));
  }

  const Node& host_;
  const char* device_;
  const char* hook_;
  std::vector<bool> added_;
  int next_port_class_ = kFirstPortClass;
  std::string text_;
};

}  // namespace

std::string wiring_batch(const Layout& layout, const std::vector<pid_t>& keepers) {
  std::string text;
  for (int node = 0; node < layout.nodes(); ++node) {
    if (!layout.is_switch(node)) continue;
    text += fmt::format("link add name switch{} up type bridge mcast_snooping 0\n", node);
  }
  DisjointSets joined(layout.nodes());
  for (std::size_t index = 0; index < layout.wires.size(); ++index) {
    const Wire& wire = layout.wires[index];
    // Broadcasts keep to a spanning tree of the trunks.
    const bool closes_loop =
        is_trunk(layout, wire) && !joined.join(wire.ends[0].node, wire.ends[1].node);
    // Where a pair's two indexes are equal, the kernel takes up to a second to report carrier.
    const auto describe = [&](int side) {
      const Port& port = wire.ends[side];
      return fmt::format(
          "name {} index {} address {} mtu {}{}", port.device, 2 * kMaxCables + 2 * index + side,
          port.mac, wire.is_management() ? 1500 : 9000,
          layout.is_switch(port.node) ? std::string()
                                      : fmt::format(" netns {}", keepers[port.node]));
    };
    text += fmt::format("link add {} type veth peer {}\n", describe(0), describe(1));
    for (const Port& port : wire.ends) {
      if (!layout.is_switch(port.node)) continue;
      text += fmt::format("link set dev {} master switch{}\n", port.device, port.node);
      if (is_trunk(layout, wire)) {
        text += fmt::format("link set dev {} type bridge_slave learning off{}\n", port.device,
                            closes_loop ? " flood off mcast_flood off bcast_flood off" : "");
      }
      text += fmt::format("link set dev {} up\n", port.device);
    }
  }
  return text;
}

std::string forwarding_batch(const Layout& layout) {
  std::string text;
  for (int home = 0; home < layout.nodes(); ++home) {
    if (!layout.is_switch(home)) continue;
    const std::vector<int> distance = trunk_distances(layout, home);
    for (int node = 0; node < layout.nodes(); ++node) {
      if (distance[node] <= 0) continue;
      std::vector<Plug> closer;
      for (const Plug plug : layout.plugs[node]) {
        if (distance[layout.far(plug).node] == distance[node] - 1) closer.push_back(plug);
      }
      std::size_t turn = 0;  // Destinations take equally short paths in turn.
      for (const Plug plug : layout.plugs[home]) {
        if (layout.is_switch(layout.far(plug).node)) continue;
        text += fmt::format("fdb add {} dev {} master static\n", layout.far(plug).mac,
                            layout.near(closer[turn++ % closer.size()]).device);
      }
    }
  }
  return text;
}

std::string address_batch(const Layout& layout, int host, bool limited) {
  std::string text = "link set dev lo up\n";
  for (const Plug plug : layout.plugs[host]) {
    const Port& port = layout.near(plug);
    text += fmt::format("address add {0}/{1} dev {2}\nlink set dev {2} up\n", port.address,
                        port.prefix, port.device);
  }
  if (limited && !shared_plugs(layout, host).empty()) {
    text += "link add name ifb-out mtu 9000 txqueuelen 1000 up type ifb\n";
    text += "link add name ifb-in mtu 9000 txqueuelen 1000 up type ifb\n";
  }
  return text;
}

std::string route_batch(const Layout& layout, int host) {
  // A bridge without ports serves as a dummy device, which not every kernel has.
  const std::string own = Layout::routed_address(host);
  std::string text =
      fmt::format("link add name routed up type bridge\naddress add {}/32 dev routed\n", own);
  std::vector<Hop> first_hop(layout.nodes());
  std::vector<int> queue{host};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const Hop& hop : hops_from(layout, queue[next])) {
      const int node = hop.gateway->node;
      if (node == host || first_hop[node].gateway != nullptr) continue;
      first_hop[node] = next == 0 ? hop : first_hop[queue[next]];
      queue.push_back(node);
      text += fmt::format("route add {}/32 via {} dev {} src {}\n", Layout::routed_address(node),
                          first_hop[node].gateway->address,
                          layout.near(first_hop[node].plug).device, own);
    }
  }
  return text;
}

std::string rate_batch(const Layout& layout, int node, bool limited) {
  std::string text;
  for (const Plug plug : layout.plugs[node]) {
    const Wire& wire = layout.wires[plug.wire];
    if (!limited && !wire.is_management()) continue;
    text += fmt::format("qdisc add dev {} root tbf rate {}bit burst {} limit {}\n",
                        layout.near(plug).device, wire.speed,
                        wire.is_management() ? 32 << 10 : burst_bytes(wire.speed), kQueueBytes);
  }
  const std::vector<Plug> shared = shared_plugs(layout, node);
  if (!limited || shared.empty()) return text;
  const Node& host = layout.topology.nodes[node];
  SharedLimits out(host, "ifb-out", "egress"), in(host, "ifb-in", "ingress");
  for (const Plug plug : shared) {
    text += fmt::format("qdisc add dev {} clsact\n", layout.near(plug).device);
    out.add_port(layout.near(plug), layout.wires[plug.wire].speed);
    in.add_port(layout.near(plug), layout.wires[plug.wire].speed);
  }
  return text + out.text() + in.text();
}

}  // namespace meshccl::lab
