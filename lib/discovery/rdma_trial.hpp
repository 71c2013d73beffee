// Tries one RDMA link: whether frames cross it, how soon, and how fast.
#pragma once

#include "lib/os/socket.hpp"
#include "lib/transport/link.hpp"
#include "topology/topology.hpp"

namespace meshccl::discovery {

struct RdmaReading {
  std::string trouble;  ///< Empty if it works.
  std::uint32_t latency_ns = 0;
  Speed speed = 0;
  /// This end had a core and spent most of the time waiting, so it was not what set the speed.
  bool waited = false;
};

/// Both ends call it, one as the `leader`, which gets the latency and the speed. With no `stream`
/// to send from, one large frame crosses and no speed is read. It holds kMaxPayloadBytes.
RdmaReading try_rdma_link(transport::Link& link, bool leader, const std::byte* stream,
                          os::Deadline deadline);

}  // namespace meshccl::discovery
