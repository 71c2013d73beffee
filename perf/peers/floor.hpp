// The least that a small allreduce of two ranks over TCP can cost: send, spin, add. It has no
// header, no acknowledgement and no failover.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "lib/os/descriptor.hpp"

namespace meshccl::bare {

[[noreturn]] inline void fail(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

inline os::Descriptor connect_untuned(int rank, const char* host, int port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  if (::inet_pton(AF_INET, host, &address.sin_addr) != 1) {
    throw std::invalid_argument("the first argument must be rank 0's IPv4 address");
  }
  const auto* name = reinterpret_cast<sockaddr*>(&address);
  for (int attempt = 0; attempt < 1000; ++attempt) {
    os::Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    if (rank == 0) {
      if (::bind(socket.get(), name, sizeof address) != 0) fail("bind");
      if (::listen(socket.get(), 1) != 0) fail("listen");
      return os::Descriptor(::accept(socket.get(), nullptr, nullptr));
    }
    if (::connect(socket.get(), name, sizeof address) == 0) return socket;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  fail("connect");
}

/// Rank 0 listens on `host`, its IPv4 address.
inline os::Descriptor connect_pair(int rank, const char* host, int port) {
  os::Descriptor peer = connect_untuned(rank, host, port);
  const int on = 1;
  if (::setsockopt(peer.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) fail("TCP_NODELAY");
  return peer;
}

inline std::size_t progress(ssize_t result) {
  if (result > 0) return result;
  if (result == 0) errno = ECONNRESET;
  if (errno != EAGAIN && errno != EINTR) fail("exchange");
  return 0;
}

inline void add_with_peer(int fd, const float* __restrict in, float* __restrict out,
                          std::size_t count) {
  const std::size_t bytes = count * sizeof(float);
  const auto* from = reinterpret_cast<const char*>(in);
  auto* to = reinterpret_cast<char*>(out);
  for (std::size_t sent = 0, got = 0; sent < bytes || got < bytes;) {
    if (sent < bytes) sent += progress(::send(fd, from + sent, bytes - sent, MSG_DONTWAIT));
    if (got < bytes) got += progress(::recv(fd, to + got, bytes - got, MSG_DONTWAIT));
  }
  for (std::size_t i = 0; i < count; ++i) out[i] += in[i];
}

}  // namespace meshccl::bare
