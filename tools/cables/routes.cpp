#include "tools/cables/routes.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>
#include <set>

#include "tools/report/output.hpp"

namespace meshccl::cables {
namespace {

// A full mesh of 64 nodes has half as many.
constexpr std::size_t kMostSubnets = 4096;

struct Attachment {
  int node = 0;
  std::string device, address;
};

using Subnets = std::vector<std::pair<std::string, std::vector<Attachment>>>;

std::string subnet_of(const std::string& address) {
  const std::size_t slash = address.find('/');
  in_addr native{};
  ::inet_pton(AF_INET, address.substr(0, slash).c_str(), &native);
  native.s_addr &= htonl(~std::uint32_t{0} << (32 - std::stoi(address.substr(slash + 1))));
  char text[INET_ADDRSTRLEN];
  return ::inet_ntop(AF_INET, &native, text, sizeof text) + address.substr(slash);
}

// By subnet, in the order of the cables.
Subnets subnets_of(const Cabling& cabling) {
  Subnets subnets;
  std::map<std::string, std::size_t> places;
  for (std::size_t cable = 0; cable < cabling.addresses.size(); ++cable) {
    for (const int side : {0, 1}) {
      const std::string& address = cabling.addresses[cable][side];
      if (address.empty()) continue;
      const auto place = places.try_emplace(subnet_of(address), subnets.size());
      if (place.second) subnets.emplace_back().first = place.first->first;
      const CableEnd& end = cabling.devices.cables[cable].ends[side];
      subnets[place.first->second].second.push_back(
          {end.node, end.port, address.substr(0, address.find('/'))});
    }
  }
  return subnets;
}

std::map<std::string, std::string> routes_of(int node, const Subnets& subnets) {
  // Breadth first. Each node that is reached keeps the first hop of the way to it, so every hop
  // brings a packet nearer to its subnet, and none can loop.
  struct FirstHop {
    std::string device, gateway;
  };
  std::map<int, FirstHop> reached = {{node, {}}};
  std::vector<int> queue = {node};
  std::set<std::string> seen;
  std::map<std::string, std::string> routes;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const int near = queue[next];
    for (const auto& subnet : subnets) {
      const std::vector<Attachment>& ends = subnet.second;
      const auto own = std::find_if(ends.begin(), ends.end(),
                                    [&](const Attachment& end) { return end.node == near; });
      if (own == ends.end() || !seen.insert(subnet.first).second) continue;
      const FirstHop hop = reached[near];
      if (near != node) {
        std::string& text = routes.try_emplace(hop.device, "      routes:\n").first->second;
        text += fmt::format("        - {{to: {}, via: {}}}\n", subnet.first, hop.gateway);
      }
      for (const Attachment& end : ends) {
        const FirstHop way = near == node ? FirstHop{own->device, end.address} : hop;
        if (reached.try_emplace(end.node, way).second) queue.push_back(end.node);
      }
    }
  }
  return routes;
}

// A node whose name is no host name is left out.
std::string host_lines(const Cabling& cabling) {
  std::map<int, std::string> lines;
  for (const auto& subnet : subnets_of(cabling)) {
    for (const Attachment& end : subnet.second) {
      const std::string& name = cabling.devices.nodes[end.node].name;
      if (!std::all_of(name.begin(), name.end(), report::is_plain_letter)) continue;
      lines.try_emplace(end.node, fmt::format("{} {}\n", end.address, name));
    }
  }
  std::string text;
  for (const auto& line : lines) text += line.second;
  return text;
}

}  // namespace

NetplanRoutes netplan_routes(const Cabling& cabling) {
  const auto subnets = subnets_of(cabling);
  if (subnets.size() > kMostSubnets) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("this wiring has {} subnets, and --routes takes at most {}; give it a "
                            "management network",
                            subnets.size(), kMostSubnets));
  }
  NetplanRoutes routes;
  for (int node = 0; node < static_cast<int>(cabling.devices.nodes.size()); ++node) {
    routes[node] = routes_of(node, subnets);
  }
  return routes;
}

std::string write_routing_files(const Cabling& cabling, const std::string& range,
                                const std::string& prefix) {
  report::write_file(prefix + "forwarding.conf",
                     "# For every node, as /etc/sysctl.d/60-meshccl.conf\n"
                     "net.ipv4.ip_forward = 1\n"
                     "# A reply may come back the other way round a ring.\n"
                     "net.ipv4.conf.all.rp_filter = 2\n");
  report::write_file(prefix + "hosts", host_lines(cabling));
  return fmt::format(
      "Netplan cannot switch forwarding on, so on every node copy forwarding.conf to "
      "/etc/sysctl.d/60-meshccl.conf and run `sudo sysctl --system`. Add the lines of hosts to "
      "/etc/hosts. Where Docker runs, also: sudo iptables -I DOCKER-USER -s {0} -d {0} -j ACCEPT",
      range);
}

}  // namespace meshccl::cables
