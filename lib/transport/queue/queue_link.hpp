// The link that verbs and libfabric share.
#pragma once

#include "lib/transport/queue/protocol.hpp"

namespace meshccl::transport {

/// Takes connected queues with no receive posted, and a buffer of at least
/// QueueLayout(terms).bytes.
std::unique_ptr<Link> make_queue_link(std::string_view transport, const QueueTerms& terms,
                                      LinkBuffer buffer, std::unique_ptr<QueuePairs> queues);

}  // namespace meshccl::transport
