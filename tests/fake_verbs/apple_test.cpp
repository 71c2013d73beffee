// The rules of Apple's RDMA over Thunderbolt.
#include "tests/fake_verbs/wired.hpp"

namespace meshccl::testing {

using fake_verbs::counters;

TEST_CASE("Apple's driver is not called for a port that is known to be down", "[verbs]") {
  Wired wired(connect_pair(verbs_on("apple")));
  const std::uint64_t looks = counters().down_ports_seen;
  fake_verbs::raise_event(IBV_EVENT_PORT_ERR);
  // There is no event. A second look at the port shows that the first has been acted on.
  CHECK(eventually([&] { return counters().down_ports_seen > looks + 1; }));
  const auto before = counters();
  wired.a.queue(transport::Lane::Small, 8);
  wired.a.flush(transport::Lane::Small);
  wired.a.step();
  wired.b.step();
  fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
  CHECK(counters().sends == before.sends);
  CHECK(counters().polls == before.polls);
  CHECK_THAT(wired.links.a->failure(), has_text("went down"));
  CHECK_THAT(wired.links.b->failure(), has_text("went down"));
}

TEST_CASE("a Thunderbolt port with no cable is listed, and is used once it has one", "[verbs]") {
  fake_verbs::raise_event(IBV_EVENT_PORT_ERR);
  const auto transport = verbs_on("apple");
  for (int plugging = 0; plugging < 8; ++plugging) {
    fake_verbs::raise_event(IBV_EVENT_PORT_ERR);
    const transport::RdmaPort port = transport->ports().at(0);
    CHECK((!port.active && port.thunderbolt && port.speed == 80'000'000'000));
    CHECK(transport->trouble().empty());
    CHECK_THROWS_WITH(transport->open(kLoopbackEnd), has_text("not active"));
    fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
    Wired(connect_pair(transport)).carry(transport::Lane::Bulk, 100'000);
  }
}

TEST_CASE("a Thunderbolt device is closed without a hang while its cable is out", "[verbs]") {
  CHECK(fake_verbs::broken_rules([] {
          auto transport = verbs_on("apple");
          REQUIRE(transport->ports().at(0).active);
          fake_verbs::raise_event(IBV_EVENT_PORT_ERR);
          transport.reset();
          fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
        }).empty());
}

TEST_CASE("Thunderbolt messages fit the version of macOS and the granted depth", "[verbs]") {
  const auto [variable, value, sends] = GENERATE(table<const char*, const char*, std::uint64_t>({
      {"FAKE_VERBS_MACOS", "26.2", 66},
      {"FAKE_VERBS_MACOS", "26.2.1", 66},
      {"FAKE_VERBS_MACOS", "26.3", 4},
      {"FAKE_VERBS_MACOS", "26.10", 4},
      {"FAKE_VERBS_MACOS", "27.0", 4},
      {"FAKE_VERBS_DEPTH", "150", 8},
  }));
  ::setenv(variable, value, 1);
  Wired wired(connect_pair(verbs_on("apple")));
  const std::uint64_t before = counters().sends;
  wired.carry(transport::Lane::Bulk, transport::kMaxPayloadBytes);
  ::unsetenv(variable);
  // The rest return credits.
  CHECK(counters().sends - before >= sends);
  CHECK(counters().sends - before <= sends + sends / 4 + 1);
}

TEST_CASE("queues that are granted too little depth are refused", "[verbs]") {
  ::setenv("FAKE_VERBS_DEPTH", "40", 1);
  CHECK_THROWS_WITH(verbs_on("apple")->open(kLoopbackEnd), has_text("deep enough"));
  ::unsetenv("FAKE_VERBS_DEPTH");
}

}  // namespace meshccl::testing
