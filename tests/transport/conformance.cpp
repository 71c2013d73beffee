#include "tests/transport/conformance.hpp"

#include <poll.h>

#include <algorithm>
#include <random>

#include "tests/support/catch.hpp"
#include "tests/transport/traffic.hpp"

namespace meshccl::testing {
namespace {

struct Rig {
  explicit Rig(const LinkMaker& maker) : links(maker.make()), a(*links.a), b(*links.b) {}

  bool failed() const { return links.a->failed() || links.b->failed(); }

  bool run_until(const std::function<bool()>& done) {
    return eventually([&] {
      a.step();
      b.step();
      return done() || failed();
    });
  }

  /// Runs both ends until everything queued has arrived, and checks it.
  void finish() {
    const bool in_time = run_until([&] {
      return std::all_of(
          transport::kLanes.begin(), transport::kLanes.end(), [&](transport::Lane lane) {
            return a.queued(lane) + b.queued(lane) == 0 && a.sent(lane) == b.received(lane) &&
                   b.sent(lane) == a.received(lane);
          });
    });
    REQUIRE(links.a->failure() + links.b->failure() == "");
    REQUIRE(in_time);
    REQUIRE(a.wrong + b.wrong == 0);
  }

  /// Sends from `a`, with nobody reading, until the link refuses.
  void clog(transport::Lane lane) {
    for (int frames = 0; frames < 4096 && a.flush(lane); ++frames)
      a.queue(lane, transport::kMaxPayloadBytes);
    REQUIRE(a.queued(lane) == 1);
  }

  std::shared_ptr<void> enrol(std::vector<std::byte>& memory) const {
    return links.register_memory ? links.register_memory(memory.data(), memory.size()) : nullptr;
  }

  LinkPair links;
  End a, b;
};

void for_each_transport(const std::function<void(const LinkMaker&)>& body) {
  for (const LinkMaker& maker : link_makers()) {
    DYNAMIC_SECTION(maker.name) { body(maker); }
  }
}

/// Sleeps as the library does. False if `milliseconds` passed with no sign of work.
bool sleep_on(transport::Link& link, int milliseconds, const transport::Lane* refused = nullptr) {
  const bool sockets = link.traits().sockets;
  std::vector<pollfd> entries;
  for (const transport::Lane lane : transport::kLanes) {
    const bool wants_room = sockets && refused != nullptr && *refused == lane;
    entries.push_back({link.descriptor(lane), short(POLLIN | (wants_room ? POLLOUT : 0)), 0});
  }
  const bool work = !sockets && !link.arm();
  const bool woken = work || ::poll(entries.data(), entries.size(), milliseconds) != 0;
  if (!sockets) link.disarm();
  return woken;
}

constexpr int kLongSleep = 30'000;

}  // namespace

TEST_CASE("frames of every size arrive whole and in order", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    Rig rig(maker);
    CHECK_FALSE(rig.links.a->traits().transport.empty());
    std::vector<std::uint32_t> sizes = {0, 0, 48 << 10, transport::kMaxPayloadBytes - 1,
                                        transport::kMaxPayloadBytes};
    for (std::uint32_t size = 1; size <= 136; size += maker.slow ? 9 : 1) sizes.push_back(size);
    for (std::uint32_t size = 256; size < transport::kMaxPayloadBytes; size *= maker.slow ? 4 : 2) {
      sizes.insert(sizes.end(), {size - 65, size - 64, size - 63, size - 1, size, size + 1});
    }
    std::size_t total = 0;
    for (const std::uint32_t size : sizes) {
      for (const transport::Lane lane : transport::kLanes) rig.a.queue(lane, size);
      total += 2 * size;
      if (!maker.slow) rig.finish();
    }
    rig.finish();
    CHECK(rig.b.bytes_received == total);
  });
}

TEST_CASE("random traffic crosses both ways from memory that does not last", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    Rig rig(maker);
    rig.a.transient = rig.b.transient = true;
    std::mt19937 random(7);
    for (int i = 0; i < (maker.slow ? 300 : 6000); ++i) {
      End& end = random() % 2 == 0 ? rig.a : rig.b;
      const transport::Lane lane = transport::kLanes[random() % 2];
      const std::uint32_t most = transport::kMaxPayloadBytes >> random() % 16;
      end.queue(lane, random() % (most + 1));
      if (random() % 3 == 0) end.flush(lane);
      if (random() % 16 == 0) end.poll(transport::kLanes[random() % 2]);
    }
    rig.finish();
  });
}

TEST_CASE("a flood of tiny frames loses none", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    Rig rig(maker);
    for (std::uint32_t i = 0; i < (maker.slow ? 600U : 10'000U); ++i) {
      for (const transport::Lane lane : transport::kLanes) rig.a.queue(lane, i % 17);
    }
    rig.finish();
  });
}

TEST_CASE("a backlog on one lane does not hold up the other", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    for (const transport::Lane clogged : transport::kLanes) {
      const transport::Lane open =
          clogged == transport::Lane::Small ? transport::Lane::Bulk : transport::Lane::Small;
      Rig rig(maker);
      rig.clog(clogged);
      for (int i = 0; i < 20; ++i) rig.a.queue(open, 3000);
      REQUIRE(eventually([&] {
        rig.a.step();
        rig.b.poll(open);
        return rig.b.received(open) == 20 || rig.failed();
      }));
      rig.finish();
    }
  });
}

TEST_CASE("a sink may send on the link that is delivering", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    Rig rig(maker);
    rig.b.on_frame = [&](transport::Lane lane, const transport::FrameHeader& header) {
      rig.b.queue(lane, header.length);
      rig.b.flush(lane);
    };
    for (std::uint32_t i = 0; i < 40; ++i) rig.a.queue(transport::kLanes[i % 2], i * i * 90);
    rig.finish();
    CHECK(rig.a.bytes_received == rig.b.bytes_received);
  });
}

TEST_CASE("a placed frame is delivered from its place, and spills nowhere", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    constexpr std::size_t kFrames = 12, kStride = transport::kMaxPayloadBytes + 64;
    const auto length = [](std::size_t i) { return transport::kMaxPayloadBytes - i * i * 2111; };
    for (const bool registered : {false, true}) {
      std::vector<std::byte> memory(kFrames * kStride);
      Rig rig(maker);
      const auto source = registered ? rig.enrol(noise()) : nullptr;
      const auto target = registered ? rig.enrol(memory) : nullptr;
      rig.b.placer = [&](const transport::FrameHeader& header) {
        return header.sequence % 3 == 2 ? nullptr : &memory[header.sequence * kStride + 1];
      };
      for (std::size_t i = 0; i < kFrames; ++i) rig.a.queue(transport::Lane::Bulk, length(i));
      rig.finish();
      CHECK(rig.b.placed.empty());
      const std::vector<std::byte> zeroes(kStride);
      for (std::size_t i = 0; i < kFrames; ++i) {
        const std::byte* place = &memory[i * kStride];
        CHECK(place[0] == std::byte{0});
        CHECK(std::memcmp(place + 1 + length(i), zeroes.data(), kStride - 1 - length(i)) == 0);
      }
    }
  });
}

TEST_CASE("nothing is written to a place after revoke or destruction", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    constexpr std::uint32_t kFrames = 10;
    for (const bool destroy : {false, true}) {
      std::vector<std::byte> memory(kFrames * transport::kMaxPayloadBytes);
      Rig rig(maker);
      const auto source = rig.enrol(noise()), target = rig.enrol(memory);
      rig.b.placer = [&](const transport::FrameHeader& header) {
        return &memory[header.sequence * transport::kMaxPayloadBytes];
      };
      for (std::uint32_t i = 0; i < kFrames; ++i)
        rig.a.queue(transport::Lane::Bulk, transport::kMaxPayloadBytes);
      REQUIRE(rig.run_until([&] {
        return !rig.b.placed.empty() || rig.b.received(transport::Lane::Bulk) == kFrames;
      }));

      const std::size_t dropped = std::exchange(rig.b.placed, {}).size();
      rig.b.placer = nullptr;
      rig.b.may_skip = true;
      if (destroy) {
        rig.links.b.reset();
      } else {
        rig.links.b->revoke();
      }
      std::memset(memory.data(), 0, memory.size());
      if (destroy) {
        for (int i = 0; i < 200; ++i) rig.a.step();
      } else {
        REQUIRE(rig.run_until(
            [&] { return rig.b.received(transport::Lane::Bulk) + dropped == kFrames; }));
      }
      CHECK(rig.b.wrong == 0);
      const std::vector<std::byte> zeroes(memory.size());
      CHECK(std::memcmp(memory.data(), zeroes.data(), memory.size()) == 0);
    }
  });
}

TEST_CASE("a sleeper is woken by an arrival, and not for nothing", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    if (!maker.sleeps) return;
    Rig rig(maker);
    for (std::uint32_t round = 0; round < 6; ++round) {
      const transport::Lane lane = transport::kLanes[round % 2];
      REQUIRE(rig.run_until([&] { return !sleep_on(*rig.links.b, 2); }));
      rig.a.queue(lane, 8);
      std::thread sender([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(round));
        eventually([&] { return rig.a.flush(lane) || rig.links.a->failed(); });
        rig.a.step();
      });
      const bool woken = sleep_on(*rig.links.b, kLongSleep);
      sender.join();
      REQUIRE(woken);
      rig.finish();
    }
  });
}

TEST_CASE("two threads that sleep whenever they can miss no wake-up", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    if (!maker.sleeps) return;
    for (const transport::Lane lane : transport::kLanes) {
      Rig rig(maker);
      // The large frames outrun the reader, so the sender sleeps for room; each tiny one is
      // answered before the next goes.
      const std::uint32_t large = maker.slow ? 12 : 80, total = large + (maker.slow ? 10 : 200);
      for (std::uint32_t i = 0; i < large; ++i) rig.a.queue(lane, transport::kMaxPayloadBytes);
      rig.b.on_frame = [&](transport::Lane, const transport::FrameHeader& header) {
        if (header.sequence + 1 >= large) rig.b.queue(lane, 8);
      };
      rig.a.on_frame = [&](transport::Lane, const transport::FrameHeader&) {
        if (rig.a.sent(lane) < total) rig.a.queue(lane, 8);
      };
      const auto drive = [&](End& end, transport::Link& link, std::uint32_t expected) {
        while (!link.failed()) {
          const bool moved = end.step(), flushed = end.flush(lane);
          if (flushed && end.received(lane) == expected) return true;
          if (!moved && !sleep_on(link, kLongSleep, flushed ? nullptr : &lane)) return false;
        }
        return false;
      };
      bool b_finished = false;
      std::thread other([&] { b_finished = drive(rig.b, *rig.links.b, total); });
      const bool a_finished = drive(rig.a, *rig.links.a, total - large + 1);
      other.join();
      REQUIRE((a_finished && b_finished));
      rig.finish();
    }
  });
}

TEST_CASE("a link fails once its peer has closed, and then stays silent", "[conformance]") {
  for_each_transport([](const LinkMaker& maker) {
    if (!maker.sees_closing) return;
    Rig rig(maker);
    rig.a.queue(transport::Lane::Small, 8);
    rig.finish();
    rig.links.b.reset();
    REQUIRE(eventually([&] {
      if (rig.a.queued(transport::Lane::Small) == 0) rig.a.queue(transport::Lane::Small, 8);
      rig.a.step();
      return rig.links.a->failed();
    }));
    for (const transport::Lane lane : transport::kLanes) {
      CHECK_FALSE(rig.links.a->send(lane, {}, nullptr));
      CHECK_FALSE(rig.a.poll(lane));
    }
  });
}

}  // namespace meshccl::testing
