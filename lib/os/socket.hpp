// Non-blocking sockets. A function that fails returns no descriptor and leaves the cause in errno.
#pragma once

#include <poll.h>

#include <chrono>
#include <string>
#include <vector>

#include "lib/os/address.hpp"
#include "lib/os/descriptor.hpp"

namespace meshccl::os {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(std::chrono::nanoseconds span) {
  return std::chrono::steady_clock::now() + span;
}
inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

/// The descriptors and the deadline of one sleep.
class Waiter {
 public:
  void watch(int fd, short events = POLLIN) { watched_.push_back({fd, events, 0}); }
  void until(Deadline deadline) { deadline_ = std::min(deadline_, deadline); }
  /// May return early.
  void wait();

 private:
  std::vector<pollfd> watched_;
  Deadline deadline_ = Deadline::max();
};

/// strerror, with the remedy where there is a usual one.
std::string describe_errno(int error);

Descriptor open_socket(int family, int type);
void set_socket_option(int fd, int level, int name, int value);
bool bind_socket(int fd, const SocketAddress& address);
SocketAddress local_address(int fd);
SocketAddress remote_address(int fd);

/// With no IP address, listens on all of them, IPv4 and IPv6. With a `device`, hears and answers
/// through that device alone where the system allows.
Descriptor listen_tcp(const SocketAddress& address, const std::string& device = {});
Descriptor accept_socket(int listener);
Descriptor copy_socket(int fd);

struct TcpRoute {
  SocketAddress to;
  IpAddress from = {};
  std::string device = {};  ///< If set, the connection leaves by it and crosses no router.
  int mtu = 0;              ///< If set, no packet in either direction is larger.
};
/// The socket turns writable once connected, or once pending_error() has the cause.
Descriptor connect_tcp(const TcpRoute& route);
int pending_error(int fd);

/// A Unix stream socket that the ranks of one host find by name. It removes its file, if it has
/// one.
class LocalListener {
 public:
  /// Throws on failure.
  explicit LocalListener(const std::string& tag);
  LocalListener(const LocalListener&) = delete;
  LocalListener& operator=(const LocalListener&) = delete;
  ~LocalListener();

  Descriptor take_socket() { return std::move(socket_); }

 private:
  std::string path_;
  Descriptor socket_;
};
Descriptor connect_local(const std::string& tag);
/// Throws on failure.
std::array<Descriptor, 2> socket_pair();

}  // namespace meshccl::os
