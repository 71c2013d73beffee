// What the operating system says about this host and this process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/os/address.hpp"

namespace meshccl::os {

struct Interface {
  std::string name;
  std::uint32_t index = 0;
  bool up = false;
  bool carrier = false;
  bool loopback = false;
  bool tunnel = false;  ///< Its packets ride on another interface.
  bool wireless = false;
  bool default_route = false;
  /// The host answers ARP here for the IPv4 addresses of its other interfaces too.
  bool answers_any_arp = false;
  int mtu = 1500;
  std::uint64_t speed = 0;   ///< As reported, in bits per second; 0 if unknown.
  std::string kind;          ///< "bond", "bridge", "veth"...; empty for hardware, or if unknown.
  std::string master;        ///< The bond or bridge that it is a member of.
  std::string parent;        ///< Of a VLAN, macvlan or ipvlan: the device whose cable it uses.
  bool round_robin = false;  ///< A bond that sends each packet by its next member.
  std::string mac;
  std::vector<Subnet> addresses;
};

/// In order of index, as this process's network namespace has them.
std::vector<Interface> list_interfaces();
/// Null if no interface has that address.
const Interface* find_owner(const std::vector<Interface>& interfaces, const SocketAddress& address);
/// False while IPv6 is still checking that nobody else has the address.
bool is_usable(const IpAddress& address, std::uint32_t interface_index);

std::string host_name();
/// Equal for processes that share a kernel, a host name and a network namespace.
std::string host_identity();

inline constexpr std::uint64_t kUnlimitedBytes = ~std::uint64_t{0};
/// How much memory this process may pin.
std::uint64_t lockable_bytes();
/// Raises the soft limit, if need be, so that `count` more files can be open. Throws if the hard
/// limit is too low.
void reserve_open_files(std::size_t count);

}  // namespace meshccl::os
