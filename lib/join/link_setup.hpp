// The blocking part of connecting a shared-memory or RDMA link.
#pragma once

#include "lib/control/stream.hpp"
#include "lib/join/link_connector.hpp"

namespace meshccl::join {

/// Both ends call it with their proved connection. Throws if either fails.
std::unique_ptr<transport::Link> set_up_link(const ConnectorSetup& setup, const LinkPath& path,
                                             control::MessageStream stream);

}  // namespace meshccl::join
