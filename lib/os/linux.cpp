// Interfaces are read through netlink and ioctls, since /sys may show another network namespace.
#include "lib/os/platform.hpp"

#ifdef MESHCCL_LINUX

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <string_view>

#include "lib/os/socket.hpp"

namespace meshccl::os {
namespace {

constexpr unsigned kLowerUp = 1U << 16;          // IFF_LOWER_UP, which <net/if.h> lacks.
constexpr unsigned long kWirelessName = 0x8B01;  // SIOCGIWNAME
constexpr char kBondRoundRobin = 0;              // BOND_MODE_ROUNDROBIN

std::string read_proc_line(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[256] = "";
  if (!file || ::read(file.get(), buffer, sizeof buffer - 1) < 0) return {};
  return {buffer, std::strcspn(buffer, "\n")};
}

template <class T>
T netlink_value(std::string_view bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

std::string_view netlink_skip(std::string_view bytes, std::size_t length) {
  return bytes.substr(std::min<std::size_t>(NLMSG_ALIGN(length), bytes.size()));
}

std::string_view netlink_attribute(std::string_view list, int type) {
  while (list.size() >= sizeof(rtattr)) {
    const auto header = netlink_value<rtattr>(list);
    if (header.rta_len < sizeof header) break;
    if ((header.rta_type & NLA_TYPE_MASK) == type) {
      return list.substr(sizeof header, header.rta_len - sizeof header);
    }
    list = netlink_skip(list, header.rta_len);
  }
  return "";
}

std::string netlink_text(std::string_view bytes) {
  return std::string(bytes.substr(0, bytes.find('\0')));
}

void netlink_dump(std::uint16_t type, const std::function<void(std::string_view)>& each) {
  const Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  struct {
    nlmsghdr header;
    ifinfomsg body;
  } request{{sizeof request, type, NLM_F_REQUEST | NLM_F_DUMP, 1, 0}, {}};
  if (!socket || ::send(socket.get(), &request, sizeof request, 0) < 0) return;
  std::string buffer(64 << 10, '\0');
  for (;;) {
    const ssize_t got = TEMP_FAILURE_RETRY(::recv(socket.get(), buffer.data(), buffer.size(), 0));
    if (got <= 0) return;
    std::string_view rest(buffer.data(), static_cast<std::size_t>(got));
    while (rest.size() >= sizeof(nlmsghdr)) {
      const auto header = netlink_value<nlmsghdr>(rest);
      if (header.nlmsg_type < NLMSG_MIN_TYPE || header.nlmsg_len < sizeof header) return;
      each(rest.substr(sizeof header, header.nlmsg_len - sizeof header));
      rest = netlink_skip(rest, header.nlmsg_len);
    }
  }
}

Interface* interface_at(std::vector<Interface>& interfaces, std::uint32_t index) {
  const auto found = std::find_if(interfaces.begin(), interfaces.end(),
                                  [&](const Interface& each) { return each.index == index; });
  return found == interfaces.end() ? nullptr : &*found;
}

void add_link_details(std::vector<Interface>& interfaces, std::string_view message) {
  const auto link = netlink_value<ifinfomsg>(message);
  Interface* target = interface_at(interfaces, static_cast<std::uint32_t>(link.ifi_index));
  if (target == nullptr) return;
  const std::string_view list = netlink_skip(message, sizeof link);
  // IFF_RUNNING follows the carrier up to a second late.
  target->carrier = (link.ifi_flags & kLowerUp) != 0;
  target->mtu = netlink_value<int>(netlink_attribute(list, IFLA_MTU));
  for (const char byte : netlink_attribute(list, IFLA_ADDRESS)) {
    target->mac +=
        fmt::format("{}{:02x}", target->mac.empty() ? "" : ":", static_cast<unsigned char>(byte));
  }
  const std::string_view info = netlink_attribute(list, IFLA_LINKINFO);
  target->kind = netlink_text(netlink_attribute(info, IFLA_INFO_KIND));
  if (target->kind == "bond") {
    const std::string_view mode =
        netlink_attribute(netlink_attribute(info, IFLA_INFO_DATA), IFLA_BOND_MODE);
    target->round_robin = !mode.empty() && mode.front() == kBondRoundRobin;
  }
  const bool stacked =
      target->kind == "vlan" || target->kind == "macvlan" || target->kind == "ipvlan";
  // In a container the parent's index is one of another namespace.
  if (stacked && netlink_attribute(list, IFLA_LINK_NETNSID).empty()) {
    const auto index = netlink_value<std::uint32_t>(netlink_attribute(list, IFLA_LINK));
    if (const Interface* parent = interface_at(interfaces, index)) target->parent = parent->name;
  }
  for (const char* overlay : {"vxlan", "geneve", "gretap", "wireguard", "ipip", "sit"}) {
    if (target->kind == overlay) target->tunnel = true;
  }
  const Interface* master =
      interface_at(interfaces, netlink_value<std::uint32_t>(netlink_attribute(list, IFLA_MASTER)));
  if (master != nullptr && netlink_text(netlink_attribute(info, IFLA_INFO_SLAVE_KIND)) != "vrf") {
    target->master = master->name;
  }
}

void add_route_details(std::vector<Interface>& interfaces, std::string_view message) {
  const auto route = netlink_value<rtmsg>(message);
  if (route.rtm_dst_len != 0 || route.rtm_table != RT_TABLE_MAIN) return;
  const std::string_view out = netlink_attribute(netlink_skip(message, sizeof route), RTA_OIF);
  if (Interface* target = interface_at(interfaces, netlink_value<std::uint32_t>(out))) {
    target->default_route = true;
  }
}

bool ask_driver(int fd, const std::string& name, unsigned long question, void* answer) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = static_cast<char*>(answer);
  return ::ioctl(fd, question, &request) == 0;
}

std::uint64_t driver_speed(int fd, const std::string& name) {
  ethtool_cmd settings{};
  settings.cmd = ETHTOOL_GSET;
  if (!ask_driver(fd, name, SIOCETHTOOL, &settings)) return 0;
  const std::uint32_t megabits = (std::uint32_t{settings.speed_hi} << 16U) | settings.speed;
  return megabits == 0xffff || megabits == ~0U ? 0 : megabits * std::uint64_t{1'000'000};
}

bool arp_setting_is_on(const std::string& name, const char* setting) {
  const auto is_on = [&](const std::string& scope) {
    const std::string value =
        read_proc_line(fmt::format("/proc/sys/net/ipv4/conf/{}/{}", scope, setting));
    return value == "1" || value == "2";
  };
  return is_on("all") || is_on(name);
}

}  // namespace

bool bind_to_device(int fd, int /*family*/, const std::string& device) {
  return ::setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device.data(),
                      static_cast<socklen_t>(device.size())) == 0;
}

bool devices_share_ports() {
  // Before Linux 5.7 this takes CAP_NET_RAW.
  const Descriptor socket = open_socket(AF_INET, SOCK_DGRAM);
  return socket && bind_to_device(socket.get(), AF_INET, "lo");
}

void forbid_fragments(int fd, int family) {
  if (family == AF_INET) {
    set_socket_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  } else {
    set_socket_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
  }
}

std::string local_socket_path(const std::string& tag) { return '\0' + ("meshccl-" + tag); }

static Descriptor netlink_subscribe(int protocol, std::uint32_t groups) {
  Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol));
  sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
  if (::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

Descriptor open_interface_events() {
  return netlink_subscribe(NETLINK_ROUTE, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
}

Descriptor open_device_events() {
  constexpr std::uint32_t kFromKernel = 1;
  return netlink_subscribe(NETLINK_KOBJECT_UEVENT, kFromKernel);
}

void add_interface_details(std::vector<Interface>& interfaces) {
  netlink_dump(RTM_GETLINK, [&](std::string_view link) { add_link_details(interfaces, link); });
  netlink_dump(RTM_GETROUTE, [&](std::string_view route) { add_route_details(interfaces, route); });
  const Descriptor socket = open_socket(AF_INET, SOCK_DGRAM);
  for (Interface& each : interfaces) {
    if (each.loopback || !each.up) continue;
    each.speed = driver_speed(socket.get(), each.name);
    each.wireless =
        each.kind.empty() && ask_driver(socket.get(), each.name, kWirelessName, nullptr);
    each.answers_any_arp = !arp_setting_is_on(each.name, "arp_ignore");
  }
}

std::string machine_identity() { return read_proc_line("/proc/sys/kernel/random/boot_id"); }

std::string network_namespace_identity() {
  struct stat status {};
  return ::stat("/proc/thread-self/ns/net", &status) == 0 ? std::to_string(status.st_ino) : "";
}

std::vector<int> usable_cpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  std::vector<int> cpus;
  const bool known = ::sched_getaffinity(0, sizeof set, &set) == 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!known || CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

long preemptions() {
  rusage usage{};
  return ::getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}

bool may_lock_any_memory() {
  // A capability counts only in the first user namespace, which maps every id.
  if (read_proc_line("/proc/self/uid_map").find("4294967295") == std::string::npos) return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct data[2] = {};
  return ::syscall(SYS_capget, &header, data) == 0 &&
         (data[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

const char* verbs_library_name() { return "libibverbs.so.1"; }
const char* fabric_library_name() { return "libfabric.so.1"; }

}  // namespace meshccl::os

#endif
