// The portable versions. Without a way to bind a socket to a device, the routing table picks the
// cable, so each cable needs a subnet of its own.
#include "lib/os/platform.hpp"

#ifndef MESHCCL_LINUX

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <thread>

#include "lib/os/socket.hpp"

namespace meshccl::os {

bool devices_share_ports() { return false; }

void forbid_fragments([[maybe_unused]] int fd, [[maybe_unused]] int family) {
#ifdef IP_DONTFRAG
  if (family == AF_INET) set_socket_option(fd, IPPROTO_IP, IP_DONTFRAG, 1);
#endif
#ifdef IPV6_DONTFRAG
  if (family == AF_INET6) set_socket_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
#endif
}

// Not under TMPDIR, which can differ between ranks and be too long for a socket's address.
std::string local_socket_path(const std::string& tag) { return "/tmp/meshccl-" + tag; }

PacketCounts tcp_packet_counts(int /*socket*/) { return {}; }

Descriptor open_interface_events() { return {}; }

Descriptor open_device_events() { return {}; }

void add_interface_details(std::vector<Interface>& interfaces) {
  const Descriptor socket = open_socket(AF_INET, SOCK_DGRAM);
  for (Interface& each : interfaces) {
    ifreq request{};
    each.name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (::ioctl(socket.get(), SIOCGIFMTU, &request) == 0) each.mtu = request.ifr_mtu;
    add_media_details(socket.get(), each);
  }
}

std::string machine_identity() { return host_name(); }

// Hosts that share a name differ in their addresses.
std::string network_namespace_identity() {
  std::string identity;
  for (const Interface& each : list_interfaces()) {
    for (const Subnet& subnet : each.addresses) identity += subnet.text();
  }
  return identity;
}

std::vector<int> usable_cpus() {
  std::vector<int> cpus(std::max(1U, std::thread::hardware_concurrency()));
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

long preemptions() { return 0; }

bool may_lock_any_memory() { return false; }

#ifndef __APPLE__
void add_media_details(int /*socket*/, Interface& /*each*/) {}

bool bind_to_device(int /*fd*/, int /*family*/, const std::string& /*device*/) {
  errno = ENOTSUP;
  return false;
}

const char* verbs_library_name() { return "libibverbs.so.1"; }
const char* fabric_library_name() { return "libfabric.so.1"; }
#endif

}  // namespace meshccl::os

#endif
