// IPv4 and IPv6 addresses as plain values.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace meshccl::os {

struct IpAddress {
  std::uint8_t version = 0;  ///< 4, 6, or 0 for no address.
  std::array<std::uint8_t, 16> bytes{};

  static IpAddress loopback() { return {4, {127, 0, 0, 1}}; }
  /// No address if `text` is not numeric.
  static IpAddress parse(const std::string& text);

  explicit operator bool() const { return version != 0; }
  bool operator==(const IpAddress&) const = default;
  std::size_t size() const { return version == 4 ? 4 : version == 6 ? 16 : 0; }
  int family() const { return version == 4 ? AF_INET : AF_INET6; }
  bool is_loopback() const;
  /// In fe80::/10, so it means nothing without an interface.
  bool is_scoped() const { return version == 6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  std::string text() const;
};

/// An interface's address, and the addresses that are on its link.
struct Subnet {
  IpAddress address;
  std::uint8_t prefix = 0;
  IpAddress peer = {};  ///< Set by "ip address add A peer B"; the prefix is then the peer's.

  bool contains(const IpAddress& other) const;
  std::string text() const;
};

struct SocketAddress {
  IpAddress ip;
  std::uint16_t port = 0;
  std::uint32_t scope = 0;  ///< The interface index, for a scoped address.

  /// An IPv4-mapped address becomes IPv4; any other family gives no address.
  static SocketAddress from_native(const sockaddr* native);
  socklen_t to_native(sockaddr_storage& native) const;
  bool operator==(const SocketAddress&) const = default;
  std::string text() const;
};

/// Empty, with `failure` set, if the name is unknown.
std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port,
                                   std::string& failure);

}  // namespace meshccl::os
