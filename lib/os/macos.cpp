// Where macOS differs from posix.cpp.
#include "lib/os/platform.hpp"

#ifdef __APPLE__

#include <net/if.h>
#include <net/if_media.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <cerrno>

#include "lib/os/bsd_media.hpp"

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

void add_media_details(int socket, Interface& each) {
  ifmediareq request{};
  each.name.copy(request.ifm_name, IFNAMSIZ - 1);
  if (::ioctl(socket, SIOCGIFMEDIA, &request) == 0) {
    apply_bsd_media(each, request.ifm_status, request.ifm_active);
  }
}

const char* verbs_library_name() { return "librdma.dylib"; }
const char* fabric_library_name() { return "libfabric.1.dylib"; }

}  // namespace meshccl::os

#endif
