#include "lib/os/waker.hpp"

#include <fcntl.h>

#include <cerrno>
#include <meshccl/error.hpp>
#include <system_error>

namespace meshccl::os {

Waker::Waker() {
  int ends[2];
  if (::pipe(ends) != 0) {
    throw Error(ErrorCode::System, "cannot make a pipe: " + std::generic_category().message(errno) +
                                       "; raise the limit on open files (ulimit -n)");
  }
  read_.reset(ends[0]);
  write_.reset(ends[1]);
  for (const int fd : ends) {
    ::fcntl(fd, F_SETFL, O_NONBLOCK);
    ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

void Waker::wake() const {
  // A full pipe is already readable.
  [[maybe_unused]] const auto written = ::write(write_.get(), "", 1);
}

void Waker::clear() const {
  char bytes[64];
  while (::read(read_.get(), bytes, sizeof bytes) == sizeof bytes) {
  }
}

}  // namespace meshccl::os
