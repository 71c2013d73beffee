// A UDP socket whose packets stay on one link, are never split, and are stamped on arrival.
#pragma once

#include <optional>
#include <string_view>

#include "lib/os/socket.hpp"

namespace meshccl::os {

/// The clock that the kernel stamps packets with.
std::int64_t wall_clock_ns();

struct Datagram {
  std::string bytes;  ///< At most the first 1500.
  SocketAddress from;
  std::int64_t arrived_ns = 0;
};

/// No descriptor, and errno, on failure.
Descriptor open_link_socket(const SocketAddress& address, const std::string& device);
/// 0, or the errno.
int send_datagram(int fd, const SocketAddress& to, std::string_view bytes);
std::optional<Datagram> receive_datagram(int fd);

}  // namespace meshccl::os
