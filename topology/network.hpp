// A wiring as the planner and the runtime see it: ranks, joined by links that draw on resources.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl {

using LinkId = std::uint32_t;
using ResourceId = std::uint32_t;

inline constexpr int kNoCable = -1;

/// One direction of a cable, of a bus, or of a host's cap. Resource 2c + e is cable c, as sent from
/// its end e; and resource r ^ 1 is always the opposite direction of r.
struct Resource {
  std::string name;
  Speed speed = 0;
};

/// A way for two ranks to talk with no rank between them: a cable, a pair of ports on a switched
/// fabric, or shared memory. Side 0 is the lower rank.
struct LinkSpec {
  std::array<Rank, 2> ranks{};
  /// The cable plugged in at each side; the same for a direct cable, kNoCable for shared memory.
  std::array<int, 2> cables{kNoCable, kNoCable};
  std::array<std::string, 2> ports;
  /// What a byte sent by that side uses.
  std::array<std::vector<ResourceId>, 2> resources;
  Speed speed = 0;               ///< That of its slowest resource.
  std::uint32_t latency_ns = 0;  ///< The sum over its cables; 0 when unknown.
  std::uint8_t switches = 0;     ///< How many it crosses.
  bool standby = false;

  bool is_local() const { return cables[0] == kNoCable; }
  int side_of(Rank rank) const { return ranks[0] == rank ? 0 : 1; }
  Rank peer_of(Rank rank) const { return ranks[0] == rank ? ranks[1] : ranks[0]; }
};

/// The links that a frame crosses, in order, from its source.
using Route = std::vector<LinkId>;

/// Every rank derives the same Network, ids included, from the same Topology.
struct Network {
  std::vector<Resource> resources;
  std::vector<LinkSpec> links;
  std::vector<std::vector<LinkId>> links_of;  ///< By rank, ascending.
  std::vector<int> node_of;                   ///< By rank: its index in Topology::nodes.
  std::vector<std::string> host_of;           ///< By rank: that node's name.
  /// For each earlier version of a running job's wiring, oldest first: how many cables it had.
  std::vector<std::size_t> earlier_cables;

  int ranks() const { return static_cast<int>(links_of.size()); }
  std::size_t version() const { return earlier_cables.size(); }
};

/// Throws if the topology is malformed, disconnected, or has more than kMaxRanks ranks. The links
/// of each earlier version, which had only the first so many cables, keep their ids.
Network build_network(const Topology& topology, std::vector<std::size_t> earlier_cables = {});

/// The links to connect at start: all but those of a large switched fabric, of which just enough
/// to carry reports to every rank.
std::vector<bool> links_to_connect_first(const Network& network);

}  // namespace meshccl
