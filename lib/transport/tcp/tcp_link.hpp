// A link over two TCP connections, one per lane.
#pragma once

#include <memory>

#include "lib/os/descriptor.hpp"
#include "lib/transport/link.hpp"

namespace meshccl::transport {

/// Takes two connected sockets, already bound to their device, and sets their options. `speed` is
/// the link's, in bits per second, or 0 if unknown.
std::unique_ptr<Link> make_tcp_link(os::Descriptor small, os::Descriptor bulk, std::uint64_t speed);

}  // namespace meshccl::transport
