#include "lib/join/paths.hpp"

#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <cerrno>

#include "lib/control/codec.hpp"
#include "lib/discovery/rdma_check.hpp"
#include "lib/os/host.hpp"

namespace meshccl::join {
namespace {

std::string local_tag_of(const control::Secret& key, Rank rank) {
  return fmt::format("{:016x}-{}", control::short_digest("socket name", key), rank);
}

std::uint16_t listener_for(ConnectorSetup& setup, const os::IpAddress& ip,
                           const std::string& device) {
  if (setup.tcp_ports.contains(device)) return setup.tcp_ports[device];
  os::Descriptor listener = os::listen_tcp({ip}, device);
  if (!listener) {
    throw Error(ErrorCode::System,
                fmt::format("cannot listen on {}: {}", device.empty() ? "TCP" : device,
                            os::describe_errno(errno)));
  }
  if (!device.empty()) setup.listener_on[device] = listener.get();
  setup.listeners.push_back(std::move(listener));
  return setup.tcp_ports[device] = os::local_address(setup.listeners.back().get()).port;
}

}  // namespace

discovery::PortId PathFinder::port_at(const LinkSpec& link, int side) const {
  const int cable = link.cables[side];
  const bool first =
      wiring_.topology.cables[cable].ends[0].node == network_.node_of[link.ranks[side]];
  return wiring_.ends[cable].ports[first ? 0 : 1];
}

bool PathFinder::is_cabled(const LinkSpec& link) const {
  if (link.is_local()) return false;
  const discovery::PortId a = port_at(link, 0), b = port_at(link, 1);
  return a != discovery::kNoPort && b != discovery::kNoPort &&
         survey_.ports[a].segment == survey_.ports[b].segment;
}

PathFinder::Way PathFinder::way_of(const LinkSpec& link) const {
  if (survey_.host_of[link.ranks[0]] == survey_.host_of[link.ranks[1]]) return Way::Loopback;
  const discovery::PortId a = port_at(link, 0), b = port_at(link, 1);
  if (wiring_.ends[link.cables[0]].routed || survey_.ports[a].segment != survey_.ports[b].segment) {
    return Way::Routed;
  }
  const os::IpAddress address = discovery::choose_addresses(survey_, a, b).to;
  if (!address) return Way::Routed;
  const bool rivals = discovery::has_arp_rival(survey_, a) || discovery::has_arp_rival(survey_, b);
  return address.version == 4 && rivals ? Way::UnboundCable : Way::Cable;
}

Medium PathFinder::medium_of(const LinkSpec& link) const {
  const control::TransportKind asked = settings_.transport;
  if (link.standby || asked == control::TransportKind::Tcp) return Medium::Tcp;
  if (survey_.host_of[link.ranks[0]] == survey_.host_of[link.ranks[1]]) {
    // A card can loop back, but that is worth having only in a job that has no other link.
    const bool loops_back =
        (asked == control::TransportKind::Fabric && settings_.provider != "verbs") ||
        (asked == control::TransportKind::Verbs && survey_.hosts.size() == 1);
    return loops_back ? Medium::Rdma : Medium::Shm;
  }
  if (asked != control::TransportKind::Auto) return Medium::Rdma;
  const bool works = !wiring_.ends[link.cables[0]].routed &&
                     survey_.ports[port_at(link, 0)].rdma_works &&
                     survey_.ports[port_at(link, 1)].rdma_works;
  return works ? Medium::Rdma : Medium::Tcp;
}

Carrier PathFinder::carrier() const {
  const bool fabric_on_sockets =
      settings_.transport == control::TransportKind::Fabric &&
      (settings_.provider == "tcp" ||
       std::all_of(survey_.ports.begin(), survey_.ports.end(),
                   [](const discovery::Port& port) { return !port.rdma_active; }));
  const auto uses = [&](Medium medium) {
    return std::any_of(network_.links.begin(), network_.links.end(), [&](const LinkSpec& link) {
      return !link.standby && medium_of(link) == medium;
    });
  };
  if (fabric_on_sockets || uses(Medium::Tcp)) return Carrier::Sockets;
  return uses(Medium::Rdma) ? Carrier::Rdma : Carrier::SharedMemory;
}

Listening PathFinder::listen(ConnectorSetup& setup, std::span<const LinkId> links) const {
  const discovery::Host& host = survey_.home_of(setup.rank);
  Listening mine;
  mine.by_port.resize(host.ports.size());
  // Two sockets a link, as many again while one replaces another, and the gate's visitors.
  os::reserve_open_files(4 * links.size() + host.ports.size() + 128);
  for (const LinkId id : links) {
    const LinkSpec& link = network_.links[id];
    if (medium_of(link) == Medium::Shm) {
      if (setup.local_listener) continue;
      setup.local_listener =
          std::make_unique<os::LocalListener>(local_tag_of(setup.key, setup.rank));
      continue;
    }
    mine.anywhere = listener_for(
        setup, survey_.hosts.size() == 1 ? os::IpAddress::loopback() : os::IpAddress{}, {});
    if (way_of(link) != Way::Cable) continue;
    const discovery::PortId port = port_at(link, link.side_of(setup.rank));
    mine.by_port[port - host.ports.front()] = listener_for(setup, {}, survey_.ports[port].name);
  }
  return mine;
}

void PathFinder::add_cable_route(LinkPath& path, discovery::PortId mine, discovery::PortId theirs,
                                 const Listening& listening) const {
  const discovery::Port& port = survey_.ports[mine];
  const discovery::AddressPair addresses = discovery::choose_addresses(survey_, mine, theirs);
  const auto index = static_cast<std::size_t>(theirs - survey_.host_at(theirs).ports.front());
  control::Decoder::require(index < listening.by_port.size());
  path.second_opinion = path.route.to;
  path.route = {{addresses.to, listening.by_port[index], ::if_nametoindex(port.name.c_str())},
                addresses.from,
                port.name};
  // TCP agrees on the smaller of two ends by itself, but knows nothing of what lies between.
  if (survey_.segments[port.segment].mtu_limit != 0)
    path.route.mtu = survey_.path_mtu(mine, theirs);
}

LinkPath PathFinder::path_of(const LinkSpec& link, Rank rank, const Listening& theirs) const {
  const int side = link.side_of(rank);
  const discovery::Host& home = survey_.home_of(rank);
  LinkPath path{link.peer_of(rank), medium_of(link), link.speed};
  const discovery::Host& far = survey_.home_of(path.peer);
  path.name = fmt::format("rank {} on {}", path.peer, far.name);
  const Way way = way_of(link);
  if (way == Way::Loopback) {
    path.route.to = {os::IpAddress::loopback(), theirs.anywhere};
    path.endpoint = {"lo", os::IpAddress::loopback().text()};
    const auto active =
        std::find_if(home.ports.begin(), home.ports.end(),
                     [&](discovery::PortId port) { return survey_.ports[port].rdma_active; });
    if (settings_.transport == control::TransportKind::Verbs && active != home.ports.end()) {
      path.endpoint = discovery::endpoint_on(survey_.ports[*active], {});
    }
    return path;
  }
  const discovery::PortId mine = port_at(link, side), other = port_at(link, 1 - side);
  path.name += " over " + (link.ports[side].empty() ? home.management_device : link.ports[side]);
  path.route.to = {far.management, theirs.anywhere,
                   ::if_nametoindex(home.management_device.c_str())};
  if (way != Way::Routed) add_cable_route(path, mine, other, theirs);
  if (way == Way::UnboundCable) {
    path.route.device.clear();
    path.route.to.port = theirs.anywhere;
  }
  if (wiring_.ends[link.cables[side]].routed) {
    path.endpoint = {home.management_device, home.management.text()};
  } else {
    path.endpoint = discovery::endpoint_on(survey_.ports[mine], path.route.from);
    path.endpoint.path_mtu = survey_.path_mtu(mine, other);
  }
  return path;
}

void PathFinder::find_paths(ConnectorSetup& setup, std::span<const LinkId> links,
                            const std::vector<Listening>& listening) const {
  int rdma_links = 0;
  for (const LinkId id : links) {
    const LinkSpec& link = network_.links[id];
    const Rank peer = link.peer_of(setup.rank);
    LinkPath& path = setup.paths[id] = path_of(link, setup.rank, listening[peer]);
    if (path.medium == Medium::Shm) path.local_tag = local_tag_of(setup.key, peer);
    if (path.medium == Medium::Rdma) ++rdma_links;
    path.endpoint.passive = setup.rank < peer;
  }
  for (auto& entry : setup.paths) entry.second.endpoint.links = std::max(rdma_links, 1);
}

}  // namespace meshccl::join
