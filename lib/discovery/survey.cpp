#include "lib/discovery/survey.hpp"

#include <algorithm>

#include "topology/disjoint_sets.hpp"

namespace meshccl::discovery {
namespace {

AddressPair in_one_subnet(const Port& from, const Port& to, int version, bool scoped) {
  for (const os::Subnet& mine : from.addresses) {
    if (mine.address.version != version || mine.address.is_scoped() != scoped) continue;
    for (const os::Subnet& theirs : to.addresses) {
      if (mine.contains(theirs.address) && theirs.contains(mine.address) &&
          mine.address != theirs.address) {
        return {mine.address, theirs.address};
      }
    }
  }
  return {};
}

bool is_scoped(const os::Subnet& subnet) { return subnet.address.is_scoped(); }

}  // namespace

bool has_scoped_address(const std::vector<os::Subnet>& addresses) {
  return std::any_of(addresses.begin(), addresses.end(), is_scoped);
}

bool has_plain_address(const std::vector<os::Subnet>& addresses) {
  return !std::all_of(addresses.begin(), addresses.end(), is_scoped);
}

os::IpAddress first_address(const Port& port, int version) {
  for (const os::Subnet& subnet : port.addresses) {
    if (subnet.address.version == version && !subnet.address.is_scoped()) return subnet.address;
  }
  return {};
}

bool share_subnet(const Port& a, const Port& b) {
  return in_one_subnet(a, b, 4, false).to || in_one_subnet(a, b, 6, false).to;
}

bool Survey::has_address(int host, const os::IpAddress& address) const {
  for (const PortId port : hosts[host].ports) {
    for (const os::Subnet& subnet : ports[port].addresses) {
      if (subnet.address == address) return true;
    }
  }
  return false;
}

std::string Survey::label(PortId port) const { return host_at(port).name + ":" + ports[port].name; }

bool Survey::is_management(PortId port) const {
  return ports[port].name == host_at(port).management_device;
}

bool Survey::are_twins(PortId a, PortId b) const {
  const Port &one = ports[a], &other = ports[b];
  return one.connector != 0 && one.connector == other.connector && one.host == other.host;
}

PortId Survey::port_named(int host, const std::string& name) const {
  for (const PortId port : hosts[host].ports) {
    if (ports[port].name == name) return port;
  }
  return kNoPort;
}

std::vector<std::vector<PortId>> Survey::ports_by_host(const Segment& segment) const {
  std::vector<std::vector<PortId>> lists;
  for (const PortId port : segment.ports) {
    if (lists.empty() || ports[lists.back().front()].host != ports[port].host) lists.emplace_back();
    lists.back().push_back(port);
  }
  return lists;
}

bool Survey::is_point_to_point(const Segment& segment) const {
  const std::vector<std::vector<PortId>> lists = ports_by_host(segment);
  const auto is_one_connector = [&](const std::vector<PortId>& list) {
    const auto is_twin = [&](PortId port) { return are_twins(port, list.front()); };
    return list.size() == 1 || std::all_of(list.begin(), list.end(), is_twin);
  };
  return lists.size() == 2 && is_one_connector(lists[0]) && is_one_connector(lists[1]);
}

Speed Survey::expected_speed(PortId id) const {
  const Port& port = ports[id];
  const Host& host = hosts[port.host];
  const auto twins = std::count_if(host.ports.begin(), host.ports.end(), [&](PortId other) {
    return other == id || (are_twins(id, other) && ports[other].segment != kNoSegment &&
                           !suffers_arp_flux(*this, other));
  });
  Speed speed = port.reported / static_cast<Speed>(twins);
  for (int bus = port.bus; bus != kNoBus; bus = host.buses[bus].parent) {
    speed = std::min(speed, host.buses[bus].speed);
  }
  return speed;
}

int Survey::path_mtu(PortId a, PortId b) const {
  const int ends = std::min(ports[a].mtu, ports[b].mtu);
  const int limit = segment_at(a).mtu_limit;
  return limit == 0 ? ends : std::min(ends, limit);
}

bool has_arp_rival(const Survey& survey, PortId id) {
  const Port& port = survey.ports[id];
  const std::vector<PortId>& siblings = survey.hosts[port.host].ports;
  return port.segment != kNoSegment && first_address(port, 4) &&
         std::any_of(siblings.begin(), siblings.end(), [&](PortId other) {
           const Port& rival = survey.ports[other];
           return other != id && rival.segment == port.segment && rival.answers_any_arp;
         });
}

bool suffers_arp_flux(const Survey& survey, PortId id) {
  if (!has_arp_rival(survey, id)) return false;
  const std::vector<PortId>& all = survey.segment_at(id).ports;
  return !std::all_of(all.begin(), all.end(), [&](PortId port) {
    return has_scoped_address(survey.ports[port].addresses);
  });
}

AddressPair choose_addresses(const Survey& survey, PortId from, PortId to) {
  const Port& a = survey.ports[from];
  const Port& b = survey.ports[to];
  const bool ipv4 = a.ipv4_works && b.ipv4_works;
  // Neighbour discovery, unlike ARP, answers only on the port that has the address.
  const bool rivals = has_arp_rival(survey, from) || has_arp_rival(survey, to);
  const AddressPair choices[] = {
      ipv4 && !rivals ? in_one_subnet(a, b, 4, false) : AddressPair{},
      a.ipv6_works && b.ipv6_works ? in_one_subnet(a, b, 6, false) : AddressPair{},
      in_one_subnet(a, b, 6, true),
      in_one_subnet(a, b, 4, false),
      // A cable in the wrong port joins two subnets, and a routed one has none. Sockets bound to
      // their devices do not mind.
      a.ipv6_works && b.ipv6_works && !ipv4 ? AddressPair{first_address(a, 6), first_address(b, 6)}
                                            : AddressPair{},
      {first_address(a, 4), first_address(b, 4)},
  };
  for (const AddressPair& choice : choices) {
    if (choice.from && choice.to) return choice;
  }
  return {};
}

std::vector<std::vector<PortId>> usable_ports(const Survey& survey, const Segment& segment) {
  std::vector<std::vector<PortId>> lists = survey.ports_by_host(segment);
  for (std::vector<PortId>& list : lists) {
    const auto in_flux = [&](PortId port) { return suffers_arp_flux(survey, port); };
    const auto first = std::find_if(list.begin(), list.end(), in_flux);
    if (first != list.end()) list = {*first};
  }
  return lists;
}

// Each twin hears both of the far end. Those that their owner put in one subnet go together.
std::vector<std::array<PortId, 2>> direct_pairs(const Survey& survey, const Segment& segment) {
  std::vector<std::vector<PortId>> lists = usable_ports(survey, segment);
  std::vector<std::array<PortId, 2>> pairs;
  for (const bool by_subnet : {true, false}) {
    for (PortId& a : lists[0]) {
      for (PortId& b : lists[1]) {
        if (a == kNoPort || b == kNoPort) continue;
        if (by_subnet && !share_subnet(survey.ports[a], survey.ports[b])) continue;
        pairs.push_back({a, b});
        a = b = kNoPort;
      }
    }
  }
  return pairs;
}

void join_segments(Survey& survey, const std::vector<std::array<PortId, 2>>& pairs) {
  DisjointSets sets(survey.ports.size());
  std::vector<int> limits(survey.ports.size());
  for (const std::array<PortId, 2>& pair : pairs) sets.join(pair[0], pair[1]);
  for (const Segment& segment : survey.segments) {
    for (const PortId port : segment.ports) sets.join(port, segment.ports.front());
    limits[segment.ports.front()] = segment.mtu_limit;
  }
  std::vector<std::vector<PortId>> members(survey.ports.size());
  for (PortId port = 0; port < static_cast<PortId>(members.size()); ++port) {
    members[sets.find(port)].push_back(port);
  }
  survey.segments.clear();
  for (const std::vector<PortId>& ports : members) {
    if (ports.empty() || survey.ports[ports.front()].host == survey.ports[ports.back()].host)
      continue;
    for (const PortId port : ports)
      survey.ports[port].segment = static_cast<int>(survey.segments.size());
    survey.segments.push_back({ports, limits[ports.front()]});
  }
}

}  // namespace meshccl::discovery
