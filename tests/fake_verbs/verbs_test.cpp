// The verbs transport under each profile of the strict fake.
#include <poll.h>
#include <sys/resource.h>

#include <cstdlib>
#include <optional>

#include "tests/fake_verbs/wired.hpp"

namespace meshccl::testing {
namespace {

using fake_verbs::counters;
using fake_verbs::Sabotage;

}  // namespace

std::vector<LinkMaker> link_makers() {
  const auto maker = [](const char* name, const char* profile, const transport::EndpointRequest& a,
                        const transport::EndpointRequest& b, bool slow) {
    const auto make = [=] {
      // Some of the suite is about waking sleepers, which takes a channel.
      fake_verbs::offer_channels(true);
      LinkPair pair = connect_pair(verbs_on(profile), a, b);
      fake_verbs::offer_channels(false);
      return pair;
    };
    return LinkMaker{.name = name, .make = make, .slow = slow};
  };
  const transport::EndpointRequest ipv6{.interface = "lo", .address = "::1"},
      by_lid{.device = "ib_lo"};
  return {maker("ConnectX-7", "connectx7", kLoopbackEnd, kLoopbackEnd, false),
          maker("E810 on IPv6, half slots", "e810", ipv6, with_links(8, ipv6), true),
          maker("Apple", "apple", kLoopbackEnd, kLoopbackEnd, true),
          maker("InfiniBand, smallest slots", "infiniband", with_links(200, by_lid), by_lid, true)};
}

TEST_CASE("ports say what each device can do", "[verbs]") {
  const transport::RdmaPort roce = verbs_on("connectx7")->ports().at(0);
  CHECK((roce.device == "roce_lo" && roce.interface == "lo" && roce.active));
  CHECK((roce.speed == 100'000'000'000 && roce.mtu == 4096 && !roce.send_only && !roce.infiniband));
  const transport::RdmaPort apple = verbs_on("apple")->ports().at(0);
  CHECK((apple.interface == "lo" && apple.send_only && !apple.infiniband));
  const transport::RdmaPort infiniband = verbs_on("infiniband")->ports().at(0);
  CHECK((infiniband.infiniband && infiniband.interface.empty()));
  CHECK(connect_pair(verbs_on("apple")).a->traits().transport == "verbs-uc");
  CHECK(connect_pair(verbs_on("connectx7", true)).a->traits().transport == "verbs-uc");
}

TEST_CASE("an exchange of small frames costs one posted send each, and few completions",
          "[verbs]") {
  for (const char* profile : {"connectx7", "e810"}) {
    for (const std::uint32_t length : {8U, 48U << 10}) {
      Wired wired(connect_pair(verbs_on(profile)));
      const auto before = counters();
      for (std::uint32_t round = 1; round <= 64; ++round) {
        for (End* end : {&wired.a, &wired.b}) end->queue(transport::Lane::Small, length);
        REQUIRE(wired.run_until([&] {
          return wired.a.received(transport::Lane::Small) == round &&
                 wired.b.received(transport::Lane::Small) == round;
        }));
      }
      const auto after = counters();
      CHECK(after.sends - before.sends == 128);
      CHECK(after.inline_sends - before.inline_sends == (length == 8 ? 128 : 0));
      CHECK(after.signalled - before.signalled <= (length == 8 ? 8 : 64));
      CHECK(after.registrations == before.registrations);
    }
  }
}

TEST_CASE("registered payloads go by RDMA write, whenever they were registered", "[verbs]") {
  constexpr std::uint32_t kFrames = 24;
  const bool register_first = GENERATE(true, false);
  const int links = GENERATE(1, 16);
  std::vector<std::byte> memory(kFrames * transport::kMaxPayloadBytes);
  const auto transport = verbs_on("connectx7");
  std::optional<Wired> wired;
  if (!register_first) wired.emplace(connect_pair(transport, with_links(links)));
  const auto source = transport->register_memory(noise().data(), noise().size());
  auto target = transport->register_memory(memory.data(), memory.size());
  if (register_first) wired.emplace(connect_pair(transport, with_links(links)));
  wired->b.placer = [&](const transport::FrameHeader& header) {
    return &memory[header.sequence % kFrames * transport::kMaxPayloadBytes];
  };

  const auto before = counters();
  wired->carry(transport::Lane::Bulk, transport::kMaxPayloadBytes, kFrames);
  CHECK(counters().bytes_written - before.bytes_written == memory.size());
  CHECK(counters().bytes_sent - before.bytes_sent < kFrames * 200);

  target.reset();
  wired->carry(transport::Lane::Bulk, transport::kMaxPayloadBytes, kFrames);
  CHECK(counters().bytes_written - before.bytes_written == memory.size());
}

TEST_CASE("written, declined and copied frames keep their order", "[verbs]") {
  const auto transport = verbs_on("e810");
  Wired wired(connect_pair(transport, with_links(GENERATE(1, 8, 16))));
  std::vector<std::byte> open(16 * transport::kMaxPayloadBytes), closed(open.size());
  // Whether a payload lies in the registered half depends on its length.
  const auto source = transport->register_memory(noise().data(), noise().size() / 2);
  const auto target = transport->register_memory(open.data(), open.size());
  wired.b.placer = [&](const transport::FrameHeader& header) -> std::byte* {
    if (header.sequence % 5 == 0) return nullptr;
    return &(header.sequence % 3 == 0 ? closed
                                      : open)[header.sequence % 16 * transport::kMaxPayloadBytes];
  };
  for (std::uint32_t frame = 0; frame < 300; ++frame) {
    wired.a.queue(transport::Lane::Bulk,
                  frame * 2654435761U % (transport::kMaxPayloadBytes >> frame % 4 * 2));
  }
  const auto before = counters();
  wired.run_until([&] { return wired.b.received(transport::Lane::Bulk) == 300; });
  wired.carry(transport::Lane::Bulk, 1);
  CHECK(counters().writes - before.writes > 20);
}

TEST_CASE("a frame whose memory is deregistered before it goes fails the link", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  Wired wired(connect_pair(transport));
  auto source = transport->register_memory(noise().data(), noise().size());
  wired.a.queue(transport::Lane::Bulk, transport::kMaxPayloadBytes);
  REQUIRE(wired.a.flush(transport::Lane::Bulk));
  source.reset();
  wired.run_until([] { return false; });
  CHECK_THAT(wired.links.a->failure(), has_text("deregistered"));
  CHECK(wired.b.received(transport::Lane::Bulk) == 0);
}

TEST_CASE("dropping an older handle to the same address leaves the newer one's keys", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  Wired wired(connect_pair(transport));
  std::vector<std::byte> memory(transport::kMaxPayloadBytes);
  const auto source = transport->register_memory(noise().data(), noise().size());
  auto older = transport->register_memory(memory.data(), memory.size());
  const auto newer = transport->register_memory(memory.data(), memory.size());
  bool granted = false;
  wired.b.placer = [&](const transport::FrameHeader&) {
    granted = true;
    return memory.data();
  };
  const auto before = counters();
  wired.a.queue(transport::Lane::Bulk, transport::kMaxPayloadBytes);
  wired.run_until([&] { return granted; });
  older.reset();
  wired.run_until([&] { return wired.b.received(transport::Lane::Bulk) == 1; });
  CHECK(wired.links.a->failure() + wired.links.b->failure() == "");
  CHECK(counters().bytes_written - before.bytes_written == memory.size());
}

TEST_CASE("a recalled payload is never sent, and recalling another costs nothing", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  Wired wired(connect_pair(transport));
  const auto source = transport->register_memory(noise().data(), noise().size());
  wired.a.queue(transport::Lane::Bulk, transport::kMaxPayloadBytes);
  REQUIRE(wired.a.flush(transport::Lane::Bulk));
  wired.links.a->recall(payload_of(1));
  CHECK_FALSE(wired.links.a->failed());
  wired.links.a->recall(payload_of(0));
  CHECK_THAT(wired.links.a->failure(), has_text("taken back"));
}

TEST_CASE("a sink that places only the frame it expects next still gets writes", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  Wired wired(connect_pair(transport));
  std::vector<std::byte> memory(16 * transport::kMaxPayloadBytes);
  const auto source = transport->register_memory(noise().data(), noise().size());
  const auto target = transport->register_memory(memory.data(), memory.size());
  wired.b.placer = [&](const transport::FrameHeader& header) {
    const bool next =
        header.sequence == wired.b.received(transport::Lane::Bulk) + wired.b.placed.size();
    return next ? &memory[header.sequence % 16 * transport::kMaxPayloadBytes] : nullptr;
  };
  const auto before = counters();
  for (int frame = 0; frame < 60; ++frame)
    wired.a.queue(transport::Lane::Bulk, frame % 3 == 0 ? 100 : 50'000);
  wired.run_until([&] { return wired.b.received(transport::Lane::Bulk) == 60; });
  CHECK(counters().writes - before.writes == 40);
  CHECK(wired.b.wrong == 0);
}

TEST_CASE("send-only links notice lost and damaged messages", "[verbs]") {
  const Sabotage what = GENERATE(Sabotage::Lose, Sabotage::Damage);
  const transport::Lane lane = GENERATE(transport::Lane::Small, transport::Lane::Bulk);
  Wired wired(connect_pair(verbs_on("apple")));
  fake_verbs::sabotage(what, 2);
  for (int frame = 0; frame < 4; ++frame) wired.a.queue(lane, 1000);
  wired.run_until([] { return false; });
  CHECK_THAT(wired.links.b->failure(), has_text(what == Sabotage::Lose ? "lost" : "damaged"));
  CHECK(wired.b.received(lane) == 2);
  CHECK(wired.b.wrong == 0);
}

TEST_CASE("a heartbeat exposes the loss of the last bulk message", "[verbs]") {
  Wired wired(connect_pair(verbs_on("apple")));
  fake_verbs::sabotage(Sabotage::Lose, 0);
  wired.a.queue(transport::Lane::Bulk, 1000);
  REQUIRE(wired.a.flush(transport::Lane::Bulk));
  wired.a.queue(transport::Lane::Small, 0);
  wired.run_until([] { return false; });
  CHECK_THAT(wired.links.b->failure(), has_text("lost"));
}

TEST_CASE("a link with no completion channel stays awake only while it is busy", "[verbs]") {
  Wired wired(connect_pair(verbs_on("apple")));
  wired.carry(transport::Lane::Small, 8);
  CHECK(wired.links.b->descriptor(transport::Lane::Small) == -1);
  CHECK_FALSE(wired.links.b->arm());
  CHECK(eventually([&] { return wired.links.b->arm(); }));
}

TEST_CASE("a GID that moves is found again, even between open and connect", "[verbs]") {
  const auto transport = verbs_on(GENERATE("connectx7", "e810", "apple"));
  for (int round = 0; round < 4; ++round) {
    const auto a = transport->open(kLoopbackEnd), b = transport->open(kLoopbackEnd);
    fake_verbs::move_gids();
    Wired wired(connect_ends(*a, *b));
    fake_verbs::move_gids();
    wired.carry(transport::Lane::Small, 8);
  }
}

TEST_CASE("an InfiniBand port that requires a GRH gets one", "[verbs]") {
  const transport::EndpointRequest by_lid{.device = "ib_lo"};
  ::setenv("FAKE_VERBS_VIRTUAL", "1", 1);
  Wired wired(connect_pair(verbs_on("infiniband"), by_lid, by_lid));
  ::unsetenv("FAKE_VERBS_VIRTUAL");
  wired.carry(transport::Lane::Small, 8);
}

TEST_CASE("both ends use the MTU that passes at either", "[verbs]") {
  transport::EndpointRequest narrow = kLoopbackEnd;
  narrow.path_mtu = 1500;
  Wired(connect_pair(verbs_on("connectx7"), narrow)).carry(transport::Lane::Bulk, 9000);
}

TEST_CASE("an event wakes a sleeper and fails its link, and a new link then works", "[verbs]") {
  const ibv_event_type event = GENERATE(IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL);
  const auto transport = verbs_on("connectx7");
  Wired wired(connect_pair(transport));
  REQUIRE(wired.links.a->arm());
  fake_verbs::raise_event(event);
  pollfd sleeper{wired.links.a->descriptor(transport::Lane::Small), POLLIN, 0};
  CHECK(::poll(&sleeper, 1, 30'000) == 1);
  wired.links.a->disarm();
  wired.a.step();
  CHECK_THAT(wired.links.a->failure(),
             has_text(event == IBV_EVENT_PORT_ERR ? "went down" : "fatal"));
  if (event == IBV_EVENT_PORT_ERR) {
    CHECK_THROWS_WITH(transport->open(kLoopbackEnd), has_text("not active"));
  }
  fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
  Wired(connect_pair(transport)).carry(transport::Lane::Small, 8);
}

TEST_CASE("a closing link waits for its last frames, unless it was given up", "[verbs]") {
  LinkPair pair = connect_pair(verbs_on(GENERATE("connectx7", "apple")));
  const bool abandoned = GENERATE(false, true);
  const std::uint64_t polls = counters().polls;
  if (abandoned) pair.a->abandon();
  pair.a.reset();
  CHECK((counters().polls == polls) == abandoned);
}

TEST_CASE("a driver that is slow to destroy queue pairs holds up no link", "[verbs]") {
  auto transport = verbs_on("connectx7");
  std::optional<Wired> wired(connect_pair(transport));
  wired->carry(transport::Lane::Small, 8);
  const std::uint64_t destroyed = counters().connected_pairs_destroyed;
  fake_verbs::hold_destroys(true);
  std::shared_ptr<void> hold(nullptr, [](void*) { fake_verbs::hold_destroys(false); });
  const auto event = GENERATE(IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL);
  if (event != IBV_EVENT_PORT_ACTIVE) {
    fake_verbs::raise_event(event);
    CHECK(wired->run_until([] { return false; }));
    fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
  }
  // After a fatal event this opens the device anew, and leaves the old one to its links.
  CHECK(transport->ports().size() == 1);
  wired.reset();
  CHECK(counters().pinned_bytes == 0);
  Wired(connect_pair(transport)).carry(transport::Lane::Small, 8);
  CHECK(counters().connected_pairs_destroyed == destroyed);
  hold.reset();
  transport.reset();
  CHECK(counters().connected_pairs_destroyed == destroyed + 8);
}

TEST_CASE("queue pairs that cannot be reset are destroyed before their memory goes", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  LinkPair pair = connect_pair(transport);
  const std::uint64_t destroyed = counters().connected_pairs_destroyed;
  fake_verbs::fail_resets(true);
  pair.a.reset();
  fake_verbs::fail_resets(false);
  CHECK(counters().connected_pairs_destroyed == destroyed + 2);
}

TEST_CASE("a low memlock limit is named, with the fix, and leaves nothing pinned", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  const LinkPair pair = connect_pair(transport, with_links(200), with_links(200));
  const std::uint64_t pinned = counters().pinned_bytes;
  rlimit usual{};
  ::getrlimit(RLIMIT_MEMLOCK, &usual);
  const rlimit low{32 << 10, usual.rlim_max};
  ::setrlimit(RLIMIT_MEMLOCK, &low);
  ::setenv("FAKE_VERBS_MEMLOCK", "1", 1);
  CHECK_THROWS_WITH(transport->open(kLoopbackEnd), has_text("32 KiB") && has_text("ulimit -l"));
  CHECK_THROWS_WITH(transport->register_memory(noise().data(), noise().size()),
                    has_text("ulimit -l"));
  ::unsetenv("FAKE_VERBS_MEMLOCK");
  ::setrlimit(RLIMIT_MEMLOCK, &usual);
  CHECK(counters().pinned_bytes == pinned);
}

TEST_CASE("all of a rank's links pin at most 25 MiB", "[verbs]") {
  const auto transport = verbs_on(GENERATE("connectx7", "apple"));
  for (const int links : {1, 4, 5, 6, 8, 12, 20, 30}) {
    const auto endpoint = transport->open(with_links(links));
    CHECK(counters().pinned_bytes * links <= 25 << 20);
  }
  CHECK(counters().pinned_bytes == 0);
}

TEST_CASE("a request that cannot be met says why", "[verbs]") {
  const auto transport = verbs_on("connectx7");
  CHECK_THROWS_WITH(transport->open({.interface = "absent0"}), has_text("behind absent0"));
  CHECK_THROWS_WITH(transport->open({.device = "roce_lo", .number = 2}), has_text("2 of roce_lo"));
  CHECK_THROWS_WITH(transport->open({.interface = "lo", .address = "127.0.0.9"}),
                    has_text("no RoCE v2 GID for 127.0.0.9"));
  CHECK_THROWS_WITH(transport->open({.interface = "lo", .address = "spark"}), has_text("numeric"));

  const auto connect_to = [&](const std::string& offer) {
    ::setenv("FAKE_VERBS_PROFILE", "connectx7", 1);
    transport->open(kLoopbackEnd)->connect(offer, std::chrono::seconds(1));
  };
  CHECK_THROWS_WITH(connect_to("rubbish"), has_text("another kind of link"));
  CHECK_THROWS_WITH(connect_to(transport->open({.interface = "lo", .address = "::1"})->offer()),
                    has_text("addressed differently"));
  CHECK_THROWS_WITH(connect_to(verbs_on("apple")->open(kLoopbackEnd)->offer()),
                    has_text("MESHCCL_SEND_ONLY=1"));
  CHECK_THROWS_WITH(verbs_on("e810", true)->open(kLoopbackEnd),
                    has_text("unset MESHCCL_SEND_ONLY"));

  const auto apple = verbs_on("apple");
  std::vector<std::unique_ptr<transport::Endpoint>> held(3);
  for (auto& endpoint : held) endpoint = apple->open(kLoopbackEnd);
  CHECK_THROWS_WITH(apple->open(kLoopbackEnd), has_text("it has 3"));
}

}  // namespace meshccl::testing
