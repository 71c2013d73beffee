// Apart from linux.cpp, because the kernel's header clashes with <netinet/tcp.h>.
#include "lib/os/platform.hpp"

#ifdef MESHCCL_LINUX

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace meshccl::os {

PacketCounts tcp_packet_counts(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  // A packet that turned out to have arrived twice was only late.
  return {info.tcpi_data_segs_out, info.tcpi_total_retrans - info.tcpi_dsack_dups};
}

}  // namespace meshccl::os

#endif
