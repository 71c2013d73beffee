// A link through shared memory that has no name, so a crash leaves nothing behind.
#pragma once

#include <chrono>
#include <memory>

#include "lib/os/descriptor.hpp"
#include "lib/transport/link.hpp"

namespace meshccl::transport {

/// `socket` is a connected Unix stream socket: it carries the memory's descriptor, then wake-ups,
/// and its closing tells of the peer's death. Exactly one end is the `creator`, which does not
/// wait; the other waits up to `limit`. `local_ranks` shares out the memory. Throws on failure.
std::unique_ptr<Link> make_shm_link(os::Descriptor socket, bool creator, int local_ranks,
                                    std::chrono::milliseconds limit);

}  // namespace meshccl::transport
