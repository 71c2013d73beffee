#include "lib/os/host.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <meshccl/error.hpp>

#include "lib/os/platform.hpp"
#include "lib/os/socket.hpp"

namespace meshccl::os {
namespace {

Subnet subnet_of(const ifaddrs& entry) {
  Subnet subnet{SocketAddress::from_native(entry.ifa_addr).ip};
  for (const std::uint8_t byte : SocketAddress::from_native(entry.ifa_netmask).ip.bytes) {
    subnet.prefix += static_cast<std::uint8_t>(std::popcount(byte));
  }
  // The same field holds a broadcast address, which a subnet of one address cannot have.
  if (subnet.prefix == subnet.address.size() * 8) {
    const IpAddress peer = SocketAddress::from_native(entry.ifa_dstaddr).ip;
    if (peer != subnet.address && peer.bytes != IpAddress{}.bytes) subnet.peer = peer;
  }
  return subnet;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) {
    throw Error(ErrorCode::System, "cannot list the network interfaces: " + describe_errno(errno));
  }
  std::vector<Interface> result;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    std::string name = entry->ifa_name;
    name = name.substr(0, name.find(':'));  // "eth0:1" is a label on an address of eth0.
    auto known = std::find_if(result.begin(), result.end(),
                              [&](const Interface& other) { return other.name == name; });
    if (known == result.end()) {
      known = result.insert(known, {.name = name, .index = ::if_nametoindex(name.c_str())});
      known->up = (entry->ifa_flags & IFF_UP) != 0;
      known->carrier = (entry->ifa_flags & IFF_RUNNING) != 0;
      known->loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0;
      known->tunnel = (entry->ifa_flags & IFF_POINTOPOINT) != 0;
    }
    if (const Subnet subnet = subnet_of(*entry); subnet.address) known->addresses.push_back(subnet);
  }
  ::freeifaddrs(list);
  std::sort(result.begin(), result.end(),
            [](const Interface& a, const Interface& b) { return a.index < b.index; });
  add_interface_details(result);
  return result;
}

const Interface* find_owner(const std::vector<Interface>& interfaces,
                            const SocketAddress& address) {
  for (const Interface& candidate : interfaces) {
    if (address.ip.is_scoped() && address.scope != 0 && address.scope != candidate.index) continue;
    for (const Subnet& subnet : candidate.addresses) {
      if (subnet.address == address.ip) return &candidate;
    }
  }
  return nullptr;
}

bool is_usable(const IpAddress& address, std::uint32_t interface_index) {
  const Descriptor socket = open_socket(address.family(), SOCK_DGRAM);
  return socket && bind_socket(socket.get(), {address, 0, interface_index});
}

std::string host_name() {
  char name[256] = "";
  ::gethostname(name, sizeof name - 1);
  return name[0] != '\0' ? name : "host";
}

std::string host_identity() {
  return machine_identity() + "/" + host_name() + "/" + network_namespace_identity();
}

std::uint64_t lockable_bytes() {
  rlimit limit{};
  if (may_lock_any_memory() || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return kUnlimitedBytes;
  }
  return limit.rlim_cur;
}

void reserve_open_files(std::size_t count) {
  constexpr rlim_t kForTheCaller = 512;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count + kForTheCaller) return;
  if (limit.rlim_max < count) {
    throw Error(ErrorCode::System,
                fmt::format("this rank needs about {} open files and may have {}; raise the hard "
                            "limit (ulimit -Hn, or docker run --ulimit nofile={})",
                            count, limit.rlim_max, count + kForTheCaller));
  }
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, limit.rlim_cur + count);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace meshccl::os
