// The transports that need no device, and what is particular to each.
#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "lib/os/shared_memory.hpp"
#include "lib/transport/shm/layout.hpp"
#include "lib/transport/shm/shm_link.hpp"
#include "lib/transport/tcp/tcp_link.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_link.hpp"
#include "tests/transport/conformance.hpp"
#include "tests/transport/traffic.hpp"

namespace meshccl::testing {
namespace {

using namespace std::chrono_literals;

struct Sockets {
  os::Descriptor near, far;
};

Sockets loopback_sockets(int buffer_bytes = 0) {
  const os::Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  os::Descriptor near(::socket(AF_INET, SOCK_STREAM, 0));
  if (buffer_bytes != 0) {
    ::setsockopt(near.get(), SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
  }
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  REQUIRE(::bind(listener.get(), generic, size) == 0);
  REQUIRE(::listen(listener.get(), 1) == 0);
  REQUIRE(::getsockname(listener.get(), generic, &size) == 0);
  REQUIRE(::connect(near.get(), generic, size) == 0);
  return {std::move(near), os::Descriptor(::accept(listener.get(), nullptr, nullptr))};
}

Sockets unix_sockets() {
  int ends[2];
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  return {os::Descriptor(ends[0]), os::Descriptor(ends[1])};
}

LinkPair tcp_pair(std::uint64_t speed = 0, int buffer_bytes = 0) {
  Sockets small = loopback_sockets(buffer_bytes), bulk = loopback_sockets(buffer_bytes);
  return {nullptr, transport::make_tcp_link(std::move(small.near), std::move(bulk.near), speed),
          transport::make_tcp_link(std::move(small.far), std::move(bulk.far), speed)};
}

LinkPair shm_pair(int local_ranks) {
  Sockets sockets = unix_sockets();
  return {nullptr, transport::make_shm_link(std::move(sockets.near), true, local_ranks, 1s),
          transport::make_shm_link(std::move(sockets.far), false, local_ranks, 1s)};
}

LinkPair simulated_pair() {
  const auto cable = std::make_shared<SimCable>(1);
  return {nullptr, std::make_unique<SimLink>(cable, 0), std::make_unique<SimLink>(cable, 1)};
}

/// A TCP link whose peer is the test. Unix sockets make each write arrive at once.
struct RawTcpPeer {
  Sockets lanes[2] = {unix_sockets(), unix_sockets()};
  std::unique_ptr<transport::Link> link =
      transport::make_tcp_link(std::move(lanes[0].far), std::move(lanes[1].far), 0);
  End end{*link};

  void write(transport::Lane lane, const void* data, std::size_t bytes) {
    const auto written = ::write(lanes[static_cast<int>(lane)].near.get(), data, bytes);
    if (written != static_cast<ssize_t>(bytes)) FAIL("short write");
  }
};

/// A shared-memory link whose peer is the test, as side 1.
struct RawShmPeer {
  Sockets sockets = unix_sockets();
  std::unique_ptr<transport::Link> link =
      transport::make_shm_link(std::move(sockets.near), true, 64, 1s);
  End end{*link};
  transport::shm::Layout layout{64};
  os::SharedMapping mapping{os::receive_descriptor(sockets.far.get(), 1s).get(), layout.bytes(),
                            false};
  transport::shm::Ring from_link = layout.ring(mapping.data(), 0),
                       to_link = layout.ring(mapping.data(), 2);
};

}  // namespace

std::vector<LinkMaker> link_makers() {
  return {
      {"tcp", [] { return tcp_pair(); }},
      {"tcp, slow link and short buffers", [] { return tcp_pair(100'000'000, 100'000); }},
      {"shm", [] { return shm_pair(2); }},
      {"shm, 64 local ranks", [] { return shm_pair(64); }},
      {.name = "simulated", .make = simulated_pair, .sleeps = false},
  };
}

TEST_CASE("frames sent before a close are delivered before the failure") {
  LinkPair links = GENERATE(true, false) ? tcp_pair() : shm_pair(2);
  const transport::Lane lane = GENERATE(transport::Lane::Small, transport::Lane::Bulk);
  End a(*links.a), b(*links.b);
  for (int i = 0; i < 3; ++i) a.queue(lane, 100);
  REQUIRE(a.flush(lane));
  links.a.reset();
  // The lane that has nothing is polled first, until the close has surely been seen.
  for (int i = 0; i < 200'000; ++i)
    b.poll(lane == transport::Lane::Small ? transport::Lane::Bulk : transport::Lane::Small);
  REQUIRE(eventually([&] { return !b.step() && links.b->failed(); }));
  CHECK(b.received(lane) == 3);
  CHECK_THAT(links.b->failure(), has_text("the peer closed"));
}

TEST_CASE("tcp reassembles frames cut at any byte") {
  const transport::Lane lane = GENERATE(transport::Lane::Small, transport::Lane::Bulk);
  const bool placing = GENERATE(false, true);
  const std::size_t piece = GENERATE(1, 63, 65, 2049, 7001);
  std::vector<std::byte> stream, place(9000);
  std::uint32_t frames = 0;
  for (const std::uint32_t length : {5, 0, 1984, 9000, 1, 2048, 4100, 0}) {
    const auto header = std::bit_cast<std::array<std::byte, 64>>(header_of(frames, length));
    stream.insert(stream.end(), header.begin(), header.end());
    stream.insert(stream.end(), payload_of(frames), payload_of(frames) + length);
    ++frames;
  }
  RawTcpPeer peer;
  if (placing) peer.end.placer = [&](const transport::FrameHeader&) { return place.data(); };
  for (std::size_t at = 0; at < stream.size(); at += piece) {
    peer.write(lane, &stream[at], std::min(piece, stream.size() - at));
    while (peer.end.poll(lane)) {
    }
  }
  CHECK(peer.end.received(lane) == frames);
  CHECK(peer.end.wrong == 0);
}

TEST_CASE("tcp drops a frame revoked halfway, and carries on") {
  RawTcpPeer peer;
  std::vector<std::byte> place(9000);
  peer.end.placer = [&](const transport::FrameHeader&) { return place.data(); };
  peer.end.may_skip = true;
  const transport::FrameHeader first = header_of(0, 9000), second = header_of(1, 0);
  peer.write(transport::Lane::Bulk, &first, sizeof first);
  peer.write(transport::Lane::Bulk, payload_of(0), 5000);
  peer.end.step();
  REQUIRE(std::memcmp(place.data(), payload_of(0), 5000) == 0);
  peer.link->revoke();
  peer.write(transport::Lane::Bulk, payload_of(0) + 5000, 4000);
  peer.write(transport::Lane::Bulk, &second, sizeof second);
  peer.end.step();
  CHECK(peer.end.received(transport::Lane::Bulk) == 1);
  CHECK(peer.end.wrong == 0);
  CHECK(std::count(place.begin() + 5000, place.end(), std::byte{0}) == 4000);
}

TEST_CASE("tcp refuses a length past the limit") {
  RawTcpPeer peer;
  const transport::FrameHeader header = header_of(0, transport::kMaxPayloadBytes + 1);
  peer.write(GENERATE(transport::Lane::Small, transport::Lane::Bulk), &header, sizeof header);
  peer.end.step();
  CHECK_THAT(peer.link->failure(), has_text("262145 bytes, past the limit"));
}

TEST_CASE("shm refuses slots and positions that make no sense") {
  RawShmPeer peer;
  transport::shm::RingWriter writer(peer.to_link);
  SECTION("a length past the limit") {
    writer.write(header_of(0, transport::kMaxPayloadBytes + 1), payload_of(0), 8);
  }
  SECTION("a fragment longer than its frame") { writer.write(header_of(0, 4), payload_of(0), 8); }
  SECTION("an empty fragment") { writer.write(header_of(0, 4), payload_of(0), 0); }
  SECTION("a length that grows between fragments") {
    writer.write(header_of(0, 1000), payload_of(0), 500);
    writer.write(header_of(0, 2000), payload_of(0), 1500);
  }
  SECTION("a fragment longer than the ring") {
    peer.to_link.slots[0].seal = std::bit_cast<std::uint64_t>(transport::shm::Seal{1, 0, 1 << 20});
  }
  SECTION("a reader ahead of the writer") {
    *peer.from_link.consumed = std::bit_cast<std::uint64_t>(transport::shm::Position{1000, 0});
    peer.end.queue(transport::Lane::Small, transport::kMaxPayloadBytes);
  }
  peer.end.step();
  CHECK_THAT(peer.link->failure(), has_text("corrupt"));
  CHECK(peer.end.received(transport::Lane::Small) == 0);
}

TEST_CASE("shm puts a tiny frame in one cache line, and wakes nobody who is awake") {
  RawShmPeer peer;
  for (int i = 0; i < 2; ++i) peer.end.queue(transport::Lane::Small, 8);
  REQUIRE(peer.end.flush(transport::Lane::Small));
  const auto* slot = reinterpret_cast<const std::byte*>(&peer.from_link.slots[1]);
  CHECK(std::search(slot, slot + 64, payload_of(1), payload_of(1) + 8) != slot + 64);
  CHECK(std::count(slot + 64, slot + 128, std::byte{0}) == 64);
  pollfd entry{peer.sockets.far.get(), POLLIN, 0};
  CHECK(::poll(&entry, 1, 0) == 0);
}

TEST_CASE("shm maps at most 32 MiB per rank") {
  for (int ranks = 2; ranks <= 256; ++ranks) {
    CHECK(transport::shm::Layout(ranks).bytes() * (ranks - 1) <= 32 << 20);
  }
}

TEST_CASE("shm set-up names what went wrong") {
  Sockets sockets = unix_sockets();
  const auto join = [&] { transport::make_shm_link(std::move(sockets.far), false, 2, 10ms); };
  SECTION("a silent peer") { CHECK_THROWS_WITH(join(), has_text("no shared memory within 10 ms")); }
  SECTION("a peer that left") {
    sockets.near.reset();
    CHECK_THROWS_WITH(join(), has_text("the peer left"));
  }
  SECTION("another layout") {
    const auto link = transport::make_shm_link(std::move(sockets.near), true, 64, 1s);
    CHECK_THROWS_WITH(join(), has_text("same version"));
  }
}

}  // namespace meshccl::testing
