// The libfabric transport, on its tcp provider over loopback.
#include <algorithm>

#include "tests/rdma/connect.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {

std::vector<LinkMaker> link_makers() {
  const transport::EndpointRequest ipv6{.interface = "lo", .address = "::1", .links = 16};
  return {
      {.name = "libfabric tcp", .make = [] { return connect_pair(transport::load_fabric("tcp")); }},
      {.name = "libfabric tcp on IPv6, quarter slots",
       .make = [=] { return connect_pair(transport::load_fabric("tcp"), ipv6, ipv6); },
       .slow = true}};
}

TEST_CASE("libfabric lists loopback, and falls back to tcp where there are no verbs", "[fabric]") {
  const auto transport = transport::load_fabric("");
  const auto ports = transport->ports();
  CHECK(std::count_if(ports.begin(), ports.end(), [](const transport::RdmaPort& port) {
          return port.interface == "lo" && port.active;
        }) == 1);
  CHECK(connect_pair(transport).a->traits().transport == "fabric");
}

TEST_CASE("a listener turns away whoever has not seen its offer", "[fabric]") {
  const auto transport = transport::load_fabric("tcp");
  transport::EndpointRequest passive = kLoopbackEnd;
  passive.passive = true;
  const auto listener = transport->open(passive), invited = transport->open(kLoopbackEnd);
  const std::string offer = listener->offer(), answer = invited->offer();
  const std::chrono::seconds limit(60);
  auto accepted = std::async(std::launch::async, [&] { return listener->connect(answer, limit); });

  std::string forged = offer;
  forged[20] ^= 1;  // In the secret.
  CHECK_THROWS_WITH(transport->open(kLoopbackEnd)->connect(forged, limit), has_text("connect"));
  const auto link = invited->connect(offer, limit);
  CHECK_FALSE(accepted.get()->failed());
}

TEST_CASE("a libfabric request that cannot be met says why", "[fabric]") {
  CHECK_THROWS_WITH(transport::load_fabric("psm2"), has_text("not on 'psm2'"));
  CHECK_THROWS_WITH(transport::load_fabric("verbs")->open(kLoopbackEnd),
                    has_text("no verbs provider"));
  const auto transport = transport::load_fabric("tcp");
  CHECK_THROWS_WITH(transport->open({.interface = "ib0"}), has_text("ib0 has none"));

  transport::EndpointRequest passive = kLoopbackEnd;
  passive.passive = true;
  const std::chrono::milliseconds limit(50);
  CHECK_THROWS_WITH(
      transport->open(passive)->connect(transport->open(kLoopbackEnd)->offer(), limit),
      has_text("in time"));
  CHECK_THROWS_WITH(transport->open(passive)->connect("", limit), has_text("another kind of link"));
}

}  // namespace meshccl::testing
