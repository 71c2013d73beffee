// What the ranks learn about their hosts and cables. Every rank ends up with the same Survey.
#pragma once

#include <string>
#include <vector>

#include "lib/os/address.hpp"
#include "topology/topology.hpp"

namespace meshccl::discovery {

using PortId = int;
inline constexpr PortId kNoPort = -1;
inline constexpr int kNoSegment = -1;
/// A management network this many times slower than the fastest cable carries no planned data.
inline constexpr Speed kManagementSlowness = 4;

/// A network interface, or an RDMA port that has none.
struct Port {
  // What its host says.
  std::string name;
  std::string kind;  ///< Of a virtual device; empty for hardware.
  bool up = true;
  bool carrier = true;
  bool wireless = false;
  bool answers_any_arp = false;
  int mtu = 1500;
  Speed reported = 0;
  std::vector<os::Subnet> addresses;
  int bus = kNoBus;
  std::uint64_t connector = 0;  ///< Equal for twins, which share a physical port; 0 if unknown.
  std::string rdma_device;      ///< Set even if this process cannot use it.
  int rdma_number = 1;
  bool rdma_active = false;  ///< The job's RDMA library lists it as up.
  bool infiniband = false;
  std::vector<std::string> unplugged_members;  ///< Of a bond.
  int idle_members = 0;  ///< Of a bond: those with a cable that one connection does not cross.
  std::string driver = {};

  // What the probes find.
  int host = 0;
  int segment = kNoSegment;
  bool ipv4_works = false;
  bool ipv6_works = false;       ///< By an address that is not link-local.
  Speed measured = 0;            ///< 0 if not measured, or if the processor was the limit.
  Speed rdma_measured = 0;       ///< Whatever the limit was.
  std::uint32_t latency_ns = 0;  ///< One way, to the ports that it reaches.
  bool rdma_works = false;
  bool rdma_outran_processor = false;  ///< If so, `rdma_measured` is only a lower limit.
  std::string rdma_trouble;
};

/// A rank pins less than this for all its RDMA links.
inline constexpr std::uint64_t kEnoughLockableBytes = 64 << 20;

struct Host {
  // What its lowest rank says.
  std::vector<Bus> buses;
  std::string management_device;  ///< The interface by which it reaches the root.
  std::uint16_t probe_port = 0;
  bool binds_to_devices = true;
  std::uint64_t lockable_bytes = 0;
  std::string rdma_trouble;  ///< Why the RDMA library did not load, or left a device out.

  std::string name;  ///< Unique in the job.
  std::vector<Seat> seats;
  std::vector<PortId> ports;
  os::IpAddress management;
  os::IpAddress seen_as;      ///< Set if the root saw it call from some other address.
  std::uint64_t machine = 0;  ///< Equal for hosts that share a kernel, and so its cores.
  int cores = 1;
  Speed cap = 0;  ///< What the ports in `capped` carry together; 0 if they showed no limit.
  std::vector<PortId> capped;

  Rank leader() const { return seats.front().rank; }
};

/// Ports, of two hosts or more, that hear each other with no router between.
struct Segment {
  std::vector<PortId> ports;  ///< Ascending, so those of a host are together.
  int mtu_limit = 0;          ///< Set if a packet that two ports allowed did not get through.
};

/// A TCP connection that a link needs, and that failed.
struct BlockedPath {
  int from = 0, to = 0;  ///< Hosts.
  os::IpAddress source;
  std::string device;  ///< At the far end.
  bool standby = false;
  std::string cause = {};
  bool has_route = true;
};

template <class Codec>
void fields(Codec& codec, BlockedPath& value) {
  codec(value.from, value.to, value.source, value.device, value.standby, value.cause,
        value.has_route);
}

struct Survey {
  std::vector<Host> hosts;  ///< In order of their lowest rank.
  std::vector<Port> ports;  ///< In order of host.
  std::vector<Segment> segments;
  std::vector<int> host_of;  ///< By rank.
  int ranks_per_core = 1;    ///< On the machine that has the most.
  int cores_per_rank = 1;
  std::vector<BlockedPath> blocked;  ///< Only the doctor looks for them.

  const Host& host_at(PortId port) const { return hosts[ports[port].host]; }
  const Host& home_of(Rank rank) const { return hosts[host_of[rank]]; }
  /// The port must be on one.
  const Segment& segment_at(PortId port) const { return segments[ports[port].segment]; }
  /// "host:port"
  std::string label(PortId port) const;
  bool has_address(int host, const os::IpAddress& address) const;
  bool is_management(PortId port) const;
  /// They are known to share a physical port.
  bool are_twins(PortId a, PortId b) const;
  /// kNoPort if the host has none of that name.
  PortId port_named(int host, const std::string& name) const;
  PortId management_port(int host) const { return port_named(host, hosts[host].management_device); }
  /// The segment's ports, in one list for each host.
  std::vector<std::vector<PortId>> ports_by_host(const Segment& segment) const;
  /// Two hosts, each with one physical port on it.
  bool is_point_to_point(const Segment& segment) const;
  /// The speed that it reports, shared with its twins in use, and within its PCIe link; 0 if
  /// unknown.
  Speed expected_speed(PortId port) const;
  /// The largest IP packet between two ports of a segment.
  int path_mtu(PortId a, PortId b) const;
};

/// The addresses by which two ports of a segment talk; none if they have no kind in common.
struct AddressPair {
  os::IpAddress from, to;
};
AddressPair choose_addresses(const Survey& survey, PortId from, PortId to);

/// Some address is link-local IPv6.
bool has_scoped_address(const std::vector<os::Subnet>& addresses);
/// Some address is not.
bool has_plain_address(const std::vector<os::Subnet>& addresses);
/// Of that IP version, link-local IPv6 aside; no address if it has none.
os::IpAddress first_address(const Port& port, int version);
/// They have a subnet in common, link-local IPv6 aside.
bool share_subnet(const Port& a, const Port& b);

/// Its host has another port on the segment that answers ARP for its IPv4 address, so packets for
/// one may come in by the other.
bool has_arp_rival(const Survey& survey, PortId port);
/// That is so, and there is no link-local IPv6 to use instead.
bool suffers_arp_flux(const Survey& survey, PortId port);

/// By host: all of a segment's ports, but only one of those that suffer ARP flux.
std::vector<std::vector<PortId>> usable_ports(const Survey& survey, const Segment& segment);
/// The two ends of each cable in a point-to-point segment; twins make several.
std::vector<std::array<PortId, 2>> direct_pairs(const Survey& survey, const Segment& segment);
/// Rebuilds the segments as if each of these pairs had been seen too.
void join_segments(Survey& survey, const std::vector<std::array<PortId, 2>>& pairs);

}  // namespace meshccl::discovery
