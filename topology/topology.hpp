// A wiring as its owner sees it: hosts and switches, joined by cables.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace meshccl {

using Rank = int;
/// Bits per second, each way. An integer, so that every rank derives the same plan.
using Speed = std::uint64_t;

inline constexpr int kMaxRanks = 256;
inline constexpr std::size_t kMaxCables = 65535;
inline constexpr std::size_t kMaxSwitches = 1024;
inline constexpr std::size_t kMaxBuses = 1024;  ///< In one host.
inline constexpr std::size_t kMaxBusDepth = 32;
inline constexpr std::size_t kMaxNameBytes = 255;  ///< Of a node, a port or a bus.
inline constexpr int kNoBus = -1;
/// One core copies at about this rate.
inline constexpr Speed kDefaultLocalSpeed = 100'000'000'000;

/// Something inside a host that ports or ranks share: a PCIe link, a PCIe switch's uplink, the
/// link between NUMA nodes. A host's buses form a forest.
struct Bus {
  std::string name;
  Speed speed = 0;
  int parent = kNoBus;

  bool operator==(const Bus&) const = default;
};

/// Where one rank sits in its host.
struct Seat {
  Rank rank = 0;
  int bus = kNoBus;

  bool operator==(const Seat&) const = default;
};

/// A host, or a switch, which has no ranks.
struct Node {
  std::string name;
  std::vector<Seat> seats = {};
  Speed cap = 0;          ///< What all its ports carry together, each way; 0 for no limit.
  Speed local_speed = 0;  ///< What one rank exchanges with the host's others; 0 for the default.
  std::vector<Bus> buses = {};

  bool is_switch() const { return seats.empty(); }
  bool operator==(const Node&) const = default;
};

struct CableEnd {
  int node = 0;
  std::string port = {};  ///< The device's name; may be empty.
  int bus = kNoBus;

  bool operator==(const CableEnd&) const = default;
};

/// Cables with the same non-empty `twin` name are one physical cable that each host sees as
/// several devices.
struct Cable {
  std::array<CableEnd, 2> ends;
  Speed speed = 0;
  std::uint32_t latency_ns = 0;  ///< One way; 0 when unknown.
  bool standby = false;          ///< A management network: no planned data while others connect.
  std::string twin = {};

  bool operator==(const Cable&) const = default;
};

/// Indexes into `nodes` and `cables` are the stable ids.
struct Topology {
  std::string name;
  std::string note;  ///< Reports show it with the name. It holds caveats and assumptions.
  std::vector<Node> nodes;
  std::vector<Cable> cables;

  int ranks() const {
    std::size_t total = 0;
    for (const Node& node : nodes) total += node.seats.size();
    return static_cast<int>(total);
  }
  /// "node" or "node:port".
  std::string label_of(const CableEnd& end) const {
    return nodes[end.node].name + (end.port.empty() ? "" : ":" + end.port);
  }
  bool operator==(const Topology&) const = default;
};

/// Throws if it is malformed, disconnected, or past a limit above.
void check_topology(const Topology& topology);
/// What one plugs in: a cable, or the twins that are one cable. Standby cables are left out.
std::vector<std::vector<int>> physical_cables(const Topology& topology);

}  // namespace meshccl
