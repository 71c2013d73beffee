// Connects two endpoints in one process.
#pragma once

#include <future>

#include "lib/transport/rdma.hpp"
#include "tests/transport/conformance.hpp"

namespace meshccl::testing {

inline const transport::EndpointRequest kLoopbackEnd{.interface = "lo", .address = "127.0.0.1"};

inline LinkPair connect_ends(transport::Endpoint& a, transport::Endpoint& b) {
  constexpr std::chrono::seconds kLimit(60);
  const std::string offer_a = a.offer(), offer_b = b.offer();
  auto far = std::async(std::launch::async, [&] { return b.connect(offer_a, kLimit); });
  LinkPair pair;
  pair.a = a.connect(offer_b, kLimit);
  pair.b = far.get();
  return pair;
}

inline LinkPair connect_pair(const std::shared_ptr<transport::RdmaTransport>& transport,
                             const transport::EndpointRequest& a = kLoopbackEnd,
                             transport::EndpointRequest b = kLoopbackEnd) {
  b.passive = true;
  LinkPair pair = connect_ends(*transport->open(a), *transport->open(b));
  pair.register_memory = [transport](void* data, std::size_t bytes) {
    return transport->register_memory(data, bytes);
  };
  return pair;
}

/// As on a rank that has many links, and so smaller slots.
inline transport::EndpointRequest with_links(int links,
                                             transport::EndpointRequest request = kLoopbackEnd) {
  request.links = links;
  return request;
}

}  // namespace meshccl::testing
