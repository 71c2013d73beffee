#include "lib/os/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>

namespace meshccl::os {

IpAddress IpAddress::parse(const std::string& text) {
  IpAddress result;
  if (::inet_pton(AF_INET, text.c_str(), result.bytes.data()) == 1) {
    result.version = 4;
  } else if (::inet_pton(AF_INET6, text.c_str(), result.bytes.data()) == 1) {
    result.version = 6;
  }
  return result;
}

bool IpAddress::is_loopback() const {
  return version == 4 ? bytes[0] == 127 : *this == parse("::1");
}

std::string IpAddress::text() const {
  char buffer[INET6_ADDRSTRLEN] = "";
  if (version != 0) ::inet_ntop(family(), bytes.data(), buffer, sizeof buffer);
  return buffer;
}

bool Subnet::contains(const IpAddress& other) const {
  const IpAddress& base = peer ? peer : address;
  if (other.version != base.version) return false;
  const std::size_t bits = std::min<std::size_t>(prefix, base.size() * 8);
  for (std::size_t bit = 0; bit < bits; bit += 8) {
    const unsigned mask = bits - bit >= 8 ? 0xffU : 0xff00U >> (bits - bit);
    if (((base.bytes[bit / 8] ^ other.bytes[bit / 8]) & mask) != 0) return false;
  }
  return true;
}

std::string Subnet::text() const { return address.text() + "/" + std::to_string(prefix); }

SocketAddress SocketAddress::from_native(const sockaddr* native) {
  SocketAddress result;
  if (native == nullptr) return result;
  if (native->sa_family == AF_INET) {
    sockaddr_in four{};
    std::memcpy(&four, native, sizeof four);
    result.ip.version = 4;
    std::memcpy(result.ip.bytes.data(), &four.sin_addr, 4);
    result.port = ntohs(four.sin_port);
  } else if (native->sa_family == AF_INET6) {
    sockaddr_in6 six{};
    std::memcpy(&six, native, sizeof six);
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&six.sin6_addr);
    result.ip.version = mapped ? 4 : 6;
    std::memcpy(result.ip.bytes.data(), six.sin6_addr.s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
    result.port = ntohs(six.sin6_port);
    result.scope = six.sin6_scope_id;
  }
  return result;
}

socklen_t SocketAddress::to_native(sockaddr_storage& native) const {
  native = {};
  if (ip.version == 4) {
    sockaddr_in four{};
    four.sin_family = AF_INET;
    four.sin_port = htons(port);
    std::memcpy(&four.sin_addr, ip.bytes.data(), 4);
    std::memcpy(&native, &four, sizeof four);
    return sizeof four;
  }
  sockaddr_in6 six{};
  six.sin6_family = AF_INET6;
  six.sin6_port = htons(port);
  six.sin6_scope_id = ip.is_scoped() ? scope : 0;
  std::memcpy(&six.sin6_addr, ip.bytes.data(), 16);
  std::memcpy(&native, &six, sizeof six);
  return sizeof six;
}

std::string SocketAddress::text() const {
  return (ip.version == 6 ? "[" + ip.text() + "]" : ip.text()) + ":" + std::to_string(port);
}

std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port,
                                   std::string& failure) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &list); status != 0) {
    failure = ::gai_strerror(status);
    return {};
  }
  std::vector<SocketAddress> result;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    SocketAddress address = SocketAddress::from_native(entry->ai_addr);
    address.port = port;
    if (address.ip && std::find(result.begin(), result.end(), address) == result.end()) {
      result.push_back(address);
    }
  }
  ::freeaddrinfo(list);
  return result;
}

}  // namespace meshccl::os
