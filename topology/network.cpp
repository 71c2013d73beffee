#include "topology/network.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>
#include <set>

#include "topology/disjoint_sets.hpp"

namespace meshccl {
namespace {

// Past this many, each pair of ranks on a switch gets only some of its pairs of ports, a different
// few for each, so that memory stays small and every port is still used.
constexpr std::size_t kSwitchedLinkBudget = 32768;
constexpr std::size_t kMaxLinks = 1 << 18;
// Each link lists the cables on its path, so this bounds the memory that a chain of switches takes.
constexpr int kMaxSwitchesCrossed = 64;
constexpr ResourceId kNoResource = UINT32_MAX;

// A resource and its opposite direction are neighbours.
constexpr ResourceId opposite(ResourceId id) { return id ^ 1; }

class NetworkBuilder {
 public:
  explicit NetworkBuilder(const Topology& topology)
      : topology_(topology),
        fabrics_(topology.nodes.size()),
        cables_at_(topology.nodes.size()),
        trunks_at_(topology.nodes.size()),
        trunk_users_(topology.cables.size()) {}

  Network build(std::vector<std::size_t> earlier_cables) {
    add_cable_resources();
    add_host_resources();
    for (const std::size_t cables : earlier_cables) add_links(cables);
    add_links(topology_.cables.size());
    network_.earlier_cables = std::move(earlier_cables);
    return std::move(network_);
  }

 private:
  // A host's cables into one fabric: switches joined by trunks.
  struct FabricPorts {
    std::vector<int> active;
    std::vector<int> standby;
  };

  bool is_switch(int node) const { return topology_.nodes[node].is_switch(); }
  int side_at(int cable, int node) const {
    return topology_.cables[cable].ends[0].node == node ? 0 : 1;
  }
  int far_node(int cable, int node) const {
    return topology_.cables[cable].ends[1 - side_at(cable, node)].node;
  }

  ResourceId add_resources(std::string forward, std::string backward, Speed speed) {
    network_.resources.push_back({std::move(forward), speed});
    network_.resources.push_back({std::move(backward), speed});
    return static_cast<ResourceId>(network_.resources.size() - 2);
  }

  void add_cable_resources() {
    for (int i = 0; i < static_cast<int>(topology_.cables.size()); ++i) {
      const Cable& cable = topology_.cables[i];
      const std::string a = topology_.label_of(cable.ends[0]);
      const std::string b = topology_.label_of(cable.ends[1]);
      add_resources(fmt::format("cable {} {} -> {}", i, a, b),
                    fmt::format("cable {} {} -> {}", i, b, a), cable.speed);
    }
  }

  // Adds the links that the first so many cables make, apart from those that there are already.
  void add_links(std::size_t cables) {
    for (; plugged_ < std::min(cables, topology_.cables.size()); ++plugged_) {
      const std::array<CableEnd, 2>& ends = topology_.cables[plugged_].ends;
      const bool is_trunk = is_switch(ends[0].node) && is_switch(ends[1].node);
      if (is_trunk) fabrics_.join(ends[0].node, ends[1].node);
      for (const CableEnd& end : ends) {
        (is_trunk ? trunks_at_ : cables_at_)[end.node].push_back(static_cast<int>(plugged_));
      }
    }
    ports_.clear();
    distances_.assign(topology_.nodes.size(), {});
    for (const LinkSpec& link : network_.links) earlier_links_.emplace(link.ranks, link.cables);
    for (Rank a = 0; a < network_.ranks(); ++a) {
      for (Rank b = a + 1; b < network_.ranks(); ++b) {
        if (network_.node_of[a] == network_.node_of[b]) {
          add_local_link(a, b);
        } else {
          add_cabled_links(a, b);
        }
      }
    }
  }

  void add_host_resources() {
    const std::size_t ranks = topology_.ranks();
    network_.links_of.resize(ranks);
    network_.node_of.resize(ranks);
    network_.host_of.resize(ranks);
    seat_bus_.resize(ranks);
    local_out_.resize(ranks);
    for (const Node& node : topology_.nodes) {
      const int index = static_cast<int>(cap_out_.size());
      cap_out_.push_back(node.cap == 0 || node.is_switch()
                             ? kNoResource
                             : add_resources(fmt::format("cap of {}, out", node.name),
                                             fmt::format("cap of {}, in", node.name), node.cap));
      first_bus_up_.push_back(static_cast<ResourceId>(network_.resources.size()));
      for (const Bus& bus : node.buses) {
        add_resources(fmt::format("bus {} of {}, up", bus.name, node.name),
                      fmt::format("bus {} of {}, down", bus.name, node.name), bus.speed);
      }
      for (const Seat& seat : node.seats) {
        network_.node_of[seat.rank] = index;
        network_.host_of[seat.rank] = node.name;
        seat_bus_[seat.rank] = seat.bus;
        if (node.seats.size() == 1) continue;
        local_out_[seat.rank] =
            add_resources(fmt::format("shared memory of rank {}, out", seat.rank),
                          fmt::format("shared memory of rank {}, in", seat.rank),
                          node.local_speed != 0 ? node.local_speed : kDefaultLocalSpeed);
      }
    }
  }

  // A byte goes up from one bus to where the two meet, and then down to the other.
  void cross_buses(int node, int from, int to, std::vector<ResourceId>& used) const {
    const auto chain = [&](int bus) {
      std::vector<ResourceId> up;
      for (; bus != kNoBus; bus = topology_.nodes[node].buses[bus].parent) {
        up.push_back(first_bus_up_[node] + 2 * bus);
      }
      return up;
    };
    std::vector<ResourceId> up = chain(from);
    std::vector<ResourceId> down = chain(to);
    while (!up.empty() && !down.empty() && up.back() == down.back()) {
      up.pop_back();
      down.pop_back();
    }
    used.insert(used.end(), up.begin(), up.end());
    for (const ResourceId id : down) used.push_back(opposite(id));
  }

  // The caller has listed what side 0 uses, and side 1 uses the opposite of each.
  void finish_link(LinkSpec link) {
    if (earlier_links_.contains({link.ranks, link.cables})) return;
    if (network_.links.size() == kMaxLinks) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("the wiring joins its ranks by more than {} links, which is the "
                              "limit; use fewer ranks per host, or fewer parallel cables",
                              kMaxLinks));
    }
    link.resources[1] = link.resources[0];
    link.speed = UINT64_MAX;
    for (ResourceId& id : link.resources[1]) {
      id = opposite(id);
      link.speed = std::min(link.speed, network_.resources[id].speed);
    }
    for (const Rank rank : link.ranks) {
      network_.links_of[rank].push_back(static_cast<LinkId>(network_.links.size()));
    }
    network_.links.push_back(std::move(link));
  }

  void add_local_link(Rank a, Rank b) {
    LinkSpec link;
    link.ranks = {a, b};
    link.resources[0] = {local_out_[a], opposite(local_out_[b])};
    cross_buses(network_.node_of[a], seat_bus_[a], seat_bus_[b], link.resources[0]);
    finish_link(std::move(link));
  }

  void add_link_over(Rank a, Rank b, const std::vector<int>& path) {
    LinkSpec link;
    link.ranks = {a, b};
    link.cables = {path.front(), path.back()};
    link.switches = static_cast<std::uint8_t>(std::min<std::size_t>(path.size() - 1, UINT8_MAX));
    std::vector<ResourceId>& used = link.resources[0];
    int node = network_.node_of[a];
    std::uint64_t latency = 0;
    for (const int cable : path) {
      used.push_back(2 * cable + side_at(cable, node));
      node = far_node(cable, node);
      latency += topology_.cables[cable].latency_ns;
      link.standby = link.standby || topology_.cables[cable].standby;
    }
    link.latency_ns = static_cast<std::uint32_t>(std::min<std::uint64_t>(latency, UINT32_MAX));
    for (const int side : {0, 1}) {
      const Rank rank = link.ranks[side];
      const int host = network_.node_of[rank];
      const Cable& cable = topology_.cables[link.cables[side]];
      const CableEnd& end = cable.ends[side_at(link.cables[side], host)];
      link.ports[side] = end.port;
      if (cap_out_[host] != kNoResource && !cable.standby) used.push_back(cap_out_[host] + side);
      cross_buses(host, side == 0 ? seat_bus_[rank] : end.bus,
                  side == 0 ? end.bus : seat_bus_[rank], used);
    }
    finish_link(std::move(link));
  }

  // Returns, for each switch, how many trunks lie between it and `target`.
  const std::vector<int>& distances_to(int target) {
    std::vector<int>& distance = distances_[target];
    if (!distance.empty()) return distance;
    distance.assign(topology_.nodes.size(), -1);
    distance[target] = 0;
    std::vector<int> queue = {target};
    for (std::size_t at = 0; at < queue.size(); ++at) {
      for (const int trunk : trunks_at_[queue[at]]) {
        const int next = far_node(trunk, queue[at]);
        if (distance[next] >= 0) continue;
        distance[next] = distance[queue[at]] + 1;
        queue.push_back(next);
      }
    }
    return distance;
  }

  // The switches choose the real trunk. The model assumes a shortest path and an even spread.
  void add_switched_link(Rank a, Rank b, int from_cable, int to_cable) {
    const int source = far_node(from_cable, network_.node_of[a]);
    const int target = far_node(to_cable, network_.node_of[b]);
    const std::vector<int>& distance = distances_to(target);
    if (distance[source] >= kMaxSwitchesCrossed) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("the path from {} to {} crosses more than {} switches, which is the "
                              "limit",
                              network_.host_of[a], network_.host_of[b], kMaxSwitchesCrossed));
    }
    const auto load = [&](int trunk) {
      const Cable& cable = topology_.cables[trunk];
      return std::pair(cable.standby,
                       (trunk_users_[trunk] + 1.0) / static_cast<double>(cable.speed));
    };
    std::vector<int> path = {from_cable};
    for (int node = source; node != target;) {
      int best = kNoCable;
      for (const int trunk : trunks_at_[node]) {
        if (distance[far_node(trunk, node)] >= distance[node]) continue;
        if (best == kNoCable || load(trunk) < load(best)) best = trunk;
      }
      ++trunk_users_[best];
      path.push_back(best);
      node = far_node(best, node);
    }
    path.push_back(to_cable);
    add_link_over(a, b, path);
  }

  // The ports are ordered by switch, so that ports on the same switch pair up.
  std::map<int, FabricPorts> fabric_ports(int host) {
    std::vector<int> cables;
    for (const int cable : cables_at_[host]) {
      if (is_switch(far_node(cable, host))) cables.push_back(cable);
    }
    std::stable_sort(cables.begin(), cables.end(),
                     [&](int x, int y) { return far_node(x, host) < far_node(y, host); });
    std::map<int, FabricPorts> ports;
    for (const int cable : cables) {
      FabricPorts& fabric = ports[fabrics_.find(far_node(cable, host))];
      (topology_.cables[cable].standby ? fabric.standby : fabric.active).push_back(cable);
    }
    return ports;
  }

  void pair_ports(Rank a, Rank b, const FabricPorts& from, const FabricPorts& to) {
    if (!from.active.empty() && !to.active.empty()) {
      const std::size_t ranks = network_.ranks();
      const std::size_t all = std::max(from.active.size(), to.active.size());
      const std::size_t kept =
          std::clamp<std::size_t>(2 * kSwitchedLinkBudget / (ranks * ranks), 1, all);
      for (std::size_t i = 0; i < kept; ++i) {
        const std::size_t port = kept == all ? i : (a + b) * kept + i;
        add_switched_link(a, b, from.active[port % from.active.size()],
                          to.active[port % to.active.size()]);
      }
    }
    if (!from.standby.empty() || !to.standby.empty()) {
      add_switched_link(a, b, (from.standby.empty() ? from.active : from.standby)[0],
                        (to.standby.empty() ? to.active : to.standby)[0]);
    }
  }

  void add_cabled_links(Rank a, Rank b) {
    const int from = network_.node_of[a];
    const int to = network_.node_of[b];
    for (const int cable : cables_at_[from]) {
      if (far_node(cable, from) == to) add_link_over(a, b, {cable});
    }
    for (const int host : {from, to}) {
      if (!ports_.contains(host)) ports_[host] = fabric_ports(host);
    }
    for (const auto& [fabric, ports] : ports_[from]) {
      const auto theirs = ports_[to].find(fabric);
      if (theirs != ports_[to].end()) pair_ports(a, b, ports, theirs->second);
    }
  }

  const Topology& topology_;
  Network network_;
  std::size_t plugged_ = 0;
  std::set<std::pair<std::array<Rank, 2>, std::array<int, 2>>> earlier_links_;
  DisjointSets fabrics_;
  std::vector<std::vector<int>> cables_at_;  // By node, trunks aside.
  std::vector<std::vector<int>> trunks_at_;
  std::vector<std::vector<int>> distances_;
  std::vector<int> trunk_users_;
  std::map<int, std::map<int, FabricPorts>> ports_;  // By host, then fabric.
  std::vector<ResourceId> cap_out_;                  // By node.
  std::vector<ResourceId> first_bus_up_;
  std::vector<int> seat_bus_;  // By rank.
  std::vector<ResourceId> local_out_;
};

}  // namespace

Network build_network(const Topology& topology, std::vector<std::size_t> earlier_cables) {
  check_topology(topology);
  return NetworkBuilder(topology).build(std::move(earlier_cables));
}

std::vector<bool> links_to_connect_first(const Network& network) {
  // Up to here, a rank's idle connections cost less than a first call that waits for a dial.
  constexpr std::size_t kFewLinks = 24;
  const auto has_few = [&](Rank rank) { return network.links_of[rank].size() <= kFewLinks; };

  std::vector<bool> first(network.links.size());
  DisjointSets components(network.ranks());
  for (LinkId id = 0; id < first.size(); ++id) {
    const LinkSpec& link = network.links[id];
    first[id] =
        !link.standby && (link.switches == 0 || (has_few(link.ranks[0]) && has_few(link.ranks[1])));
    if (first[id]) components.join(link.ranks[0], link.ranks[1]);
  }
  // Neighbouring ranks go first, so that the rest forms a chain and not a star.
  for (const int pass : {0, 1, 2}) {
    for (LinkId id = 0; id < first.size(); ++id) {
      const LinkSpec& link = network.links[id];
      const int turn = link.standby ? 2 : link.ranks[1] - link.ranks[0] == 1 ? 0 : 1;
      if (turn == pass && components.join(link.ranks[0], link.ranks[1])) first[id] = true;
    }
  }
  return first;
}

}  // namespace meshccl
