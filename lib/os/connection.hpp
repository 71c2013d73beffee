#pragma once

#include <cerrno>

#include "lib/os/socket.hpp"

namespace meshccl::os {

/// Blocks until a socket from connect_tcp has connected. Returns 0, the cause of its failure, or
/// ETIMEDOUT.
inline int await_connection(int fd, Deadline deadline) {
  for (pollfd state{fd, POLLOUT, 0}; ::poll(&state, 1, 0) <= 0;) {
    if (has_passed(deadline)) return ETIMEDOUT;
    Waiter waiter;
    waiter.watch(fd, POLLOUT);
    waiter.until(deadline);
    waiter.wait();
  }
  return pending_error(fd);
}

}  // namespace meshccl::os
