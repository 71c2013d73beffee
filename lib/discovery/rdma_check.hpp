// Proves RDMA on each port before a plan relies on it.
#pragma once

#include "lib/control/meeting.hpp"
#include "lib/discovery/survey.hpp"
#include "lib/transport/rdma.hpp"

namespace meshccl::discovery {

/// The request for a link from `port`; its first address serves if `address` is none.
transport::EndpointRequest endpoint_on(const Port& port, os::IpAddress address);

/// Collective. Tries a link over every cable that has RDMA at both ends, and finds the segments of
/// InfiniBand ports that have no IP address. `rdma` is set on the lowest rank of a host.
void check_rdma(control::Gathering& meeting, transport::RdmaTransport* rdma, Survey& survey);
/// The last part of that: where a speed read over UDP and one read over RDMA disagree, the second
/// stands.
void apply_rdma_readings(Survey& survey);

}  // namespace meshccl::discovery
