// Which port and which GID stand for a network interface. Nothing here is cached, since a GID's
// index differs between nodes and moves when a link flaps.
#pragma once

#include "lib/transport/rdma.hpp"
#include "lib/transport/verbs/device.hpp"

namespace meshccl::transport {

using VerbsGid = std::array<std::uint8_t, 16>;

struct VerbsSource {
  int index = 0;
  VerbsGid gid{};
};

/// One entry per port and interface: a VLAN or a bond above a port adds one.
std::vector<RdmaPort> describe_ports(const VerbsDevice& device);
/// The RoCE v2 GID of the request's address on its interface. Throws if there is none.
VerbsSource find_source(const VerbsDevice& device, int port, const EndpointRequest& request);
VerbsGid infiniband_gid(const VerbsDevice& device, int port);
/// Addressed by LID rather than by GID.
bool is_infiniband(const VerbsDevice& device, const ibv_port_attr& port);
bool is_ipv4(const VerbsGid& gid);
std::string gid_text(const VerbsGid& gid);

}  // namespace meshccl::transport
