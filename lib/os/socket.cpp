#include "lib/os/socket.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <meshccl/error.hpp>
#include <system_error>

#include "lib/os/platform.hpp"

namespace meshccl::os {
namespace {

constexpr int kListenBacklog = 1024;

Descriptor adopt_socket(int fd) {
  if (fd >= 0) {
    ::fcntl(fd, F_SETFL, O_NONBLOCK);
    ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  return Descriptor(fd);
}

socklen_t unix_address(const std::string& path, sockaddr_un& native) {
  native = {};
  native.sun_family = AF_UNIX;
  const std::size_t length = std::min(path.size(), sizeof native.sun_path - 1);
  std::memcpy(native.sun_path, path.data(), length);
  return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
}

SocketAddress query_address(int fd, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage native{};
  socklen_t length = sizeof native;
  auto* generic = reinterpret_cast<sockaddr*>(&native);
  return query(fd, generic, &length) == 0 ? SocketAddress::from_native(generic) : SocketAddress{};
}

}  // namespace

void Waiter::wait() {
  int milliseconds = -1;
  if (deadline_ != Deadline::max()) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    milliseconds = static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
  }
  ::poll(watched_.data(), static_cast<nfds_t>(watched_.size()), milliseconds);
}

std::string describe_errno(int error) {
  std::string text = std::generic_category().message(error);
  if (error == EMFILE) text += "; raise the limit on open files (ulimit -n)";
  return text;
}

Descriptor open_socket(int family, int type) {
#ifdef SOCK_CLOEXEC
  type |= SOCK_CLOEXEC;  // Leaves no moment in which another thread's child could inherit it.
#endif
  return adopt_socket(::socket(family, type, 0));
}

void set_socket_option(int fd, int level, int name, int value) {
  ::setsockopt(fd, level, name, &value, sizeof value);
}

bool bind_socket(int fd, const SocketAddress& address) {
  sockaddr_storage native{};
  const socklen_t length = address.to_native(native);
  return ::bind(fd, reinterpret_cast<sockaddr*>(&native), length) == 0;
}

SocketAddress local_address(int fd) { return query_address(fd, ::getsockname); }
SocketAddress remote_address(int fd) { return query_address(fd, ::getpeername); }

Descriptor listen_tcp(const SocketAddress& address, const std::string& device) {
  SocketAddress where = address;
  if (!where.ip) where.ip.version = 6;
  Descriptor socket = open_socket(where.ip.family(), SOCK_STREAM);
  if (!socket && !address.ip) {
    where.ip.version = 4;
    socket = open_socket(AF_INET, SOCK_STREAM);
  }
  if (!socket) return {};
  set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_socket_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  if (where.ip.version == 6) set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (!device.empty()) bind_to_device(socket.get(), where.ip.family(), device);
  if (!bind_socket(socket.get(), where) || ::listen(socket.get(), kListenBacklog) != 0) return {};
  return socket;
}

Descriptor accept_socket(int listener) {
  return adopt_socket(::accept(listener, nullptr, nullptr));
}

Descriptor copy_socket(int fd) { return Descriptor(::fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

Descriptor connect_tcp(const TcpRoute& route) {
  const int family = route.to.ip.family();
  Descriptor socket = open_socket(family, SOCK_STREAM);
  if (!socket) return {};
  const int fd = socket.get();
  set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  // Lets a later job's root listen on a port that this connection has just used.
  set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!route.device.empty()) {
    if (!bind_to_device(fd, family, route.device) && errno == ENODEV) return {};
    set_socket_option(fd, SOL_SOCKET, SO_DONTROUTE, 1);
  }
  if (route.mtu > 0) {
    set_socket_option(fd, IPPROTO_TCP, TCP_MAXSEG, route.mtu - (family == AF_INET ? 40 : 60));
  }
  if (route.from && !bind_socket(fd, {route.from, 0, route.to.scope})) return {};
  sockaddr_storage native{};
  const socklen_t length = route.to.to_native(native);
  if (::connect(fd, reinterpret_cast<sockaddr*>(&native), length) != 0 && errno != EINPROGRESS) {
    return {};
  }
  return socket;
}

int pending_error(int fd) {
  int error = 0;
  socklen_t length = sizeof error;
  return ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

LocalListener::LocalListener(const std::string& tag)
    : path_(local_socket_path(tag)), socket_(open_socket(AF_UNIX, SOCK_STREAM)) {
  sockaddr_un native{};
  const socklen_t length = unix_address(path_, native);
  if (!socket_ || ::bind(socket_.get(), reinterpret_cast<sockaddr*>(&native), length) != 0 ||
      ::listen(socket_.get(), kListenBacklog) != 0) {
    throw Error(ErrorCode::System, "cannot listen on a Unix socket: " + describe_errno(errno));
  }
}

LocalListener::~LocalListener() {
  if (path_.front() != '\0') ::unlink(path_.c_str());
}

Descriptor connect_local(const std::string& tag) {
  Descriptor socket = open_socket(AF_UNIX, SOCK_STREAM);
  sockaddr_un native{};
  const socklen_t length = unix_address(local_socket_path(tag), native);
  if (!socket || ::connect(socket.get(), reinterpret_cast<sockaddr*>(&native), length) != 0) {
    if (errno == ENOENT) errno = ECONNREFUSED;
    return {};
  }
  return socket;
}

std::array<Descriptor, 2> socket_pair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
    throw Error(ErrorCode::System, "cannot make a socket pair: " + describe_errno(errno));
  }
  return {adopt_socket(ends[0]), adopt_socket(ends[1])};
}

}  // namespace meshccl::os
