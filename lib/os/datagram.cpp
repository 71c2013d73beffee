#include "lib/os/datagram.hpp"

#include <netinet/in.h>
#include <sys/time.h>

#include <cerrno>
#include <cstring>

#include "lib/os/platform.hpp"

namespace meshccl::os {
namespace {

// Enough for a whole train to wait in the kernel; the system's limit may cut it down.
constexpr int kDatagramBufferBytes = 4 << 20;

#ifdef SO_TIMESTAMPNS
constexpr int kStampOption = SO_TIMESTAMPNS, kStampMessage = SCM_TIMESTAMPNS;
using KernelStamp = timespec;
std::int64_t fraction_ns(const KernelStamp& stamp) { return stamp.tv_nsec; }
#else
constexpr int kStampOption = SO_TIMESTAMP, kStampMessage = SCM_TIMESTAMP;
using KernelStamp = timeval;
std::int64_t fraction_ns(const KernelStamp& stamp) { return stamp.tv_usec * std::int64_t{1000}; }
#endif

}  // namespace

std::int64_t wall_clock_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Descriptor open_link_socket(const SocketAddress& address, const std::string& device) {
  const int family = address.ip.family();
  Descriptor socket = open_socket(family, SOCK_DGRAM);
  if (!socket) return {};
  const int fd = socket.get();
  bind_to_device(fd, family, device);
  forbid_fragments(fd, family);
  set_socket_option(fd, SOL_SOCKET, SO_DONTROUTE, 1);
  set_socket_option(fd, SOL_SOCKET, kStampOption, 1);
  set_socket_option(fd, SOL_SOCKET, SO_SNDBUF, kDatagramBufferBytes);
  set_socket_option(fd, SOL_SOCKET, SO_RCVBUF, kDatagramBufferBytes);
  if (family == AF_INET) {
    set_socket_option(fd, IPPROTO_IP, IP_TTL, 1);
  } else {
    set_socket_option(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 1);
    set_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  }
  if (!bind_socket(fd, address)) return {};
  return socket;
}

int send_datagram(int fd, const SocketAddress& to, std::string_view bytes) {
  sockaddr_storage native{};
  const socklen_t length = to.to_native(native);
  const ssize_t sent =
      ::sendto(fd, bytes.data(), bytes.size(), 0, reinterpret_cast<sockaddr*>(&native), length);
  return sent >= 0 ? 0 : errno;
}

std::optional<Datagram> receive_datagram(int fd) {
  char buffer[1500];
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(KernelStamp))];
  sockaddr_storage native{};
  iovec data{buffer, sizeof buffer};
  msghdr header{};
  header.msg_name = &native;
  header.msg_namelen = sizeof native;
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control;
  header.msg_controllen = sizeof control;
  const ssize_t got = ::recvmsg(fd, &header, 0);
  if (got < 0) return {};
  Datagram datagram{std::string(buffer, static_cast<std::size_t>(got)),
                    SocketAddress::from_native(reinterpret_cast<sockaddr*>(&native)),
                    wall_clock_ns()};
  const cmsghdr* note = CMSG_FIRSTHDR(&header);
  if (note != nullptr && note->cmsg_level == SOL_SOCKET && note->cmsg_type == kStampMessage) {
    KernelStamp stamp{};
    std::memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
    datagram.arrived_ns = stamp.tv_sec * std::int64_t{1'000'000'000} + fraction_ns(stamp);
  }
  return datagram;
}

}  // namespace meshccl::os
