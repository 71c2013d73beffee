// Where macOS differs from posix.cpp. This file has never been compiled or run on a Mac.
#include "lib/os/platform.hpp"

#ifdef __APPLE__

#include <net/if.h>
#include <netinet/in.h>

#include <cerrno>

namespace meshccl::os {

bool bind_to_device(int fd, int family, const std::string& device) {
  const unsigned index = ::if_nametoindex(device.c_str());
  if (index == 0) {
    errno = ENODEV;
    return false;
  }
  return family == AF_INET
             ? ::setsockopt(fd, IPPROTO_IP, IP_BOUND_IF, &index, sizeof index) == 0
             : ::setsockopt(fd, IPPROTO_IPV6, IPV6_BOUND_IF, &index, sizeof index) == 0;
}

const char* verbs_library_name() { return "librdma.dylib"; }
const char* fabric_library_name() { return "libfabric.1.dylib"; }

}  // namespace meshccl::os

#endif
