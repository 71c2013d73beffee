#include <sys/socket.h>
#include <unistd.h>

#include "lib/os/descriptor.hpp"
#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {
namespace {

/// Two links whose lanes are local sockets, which the test makes readable.
struct SocketRank : OneRank {
  SocketRank() : OneRank("triangle") {
    for (const Rank peer : {1, 2}) {
      for (int& near : connect(peer, {.transport = "test", .sockets = true}).descriptors) {
        int pair[2];
        REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
        near = pair[0];
        nears.emplace_back(pair[0]);
        fars.emplace_back(pair[1]);
      }
    }
    poller.list(links.ends());
  }
  void make_readable(Rank peer, Lane lane) {
    REQUIRE(::write(fars[2 * (peer - 1) + int(lane)].get(), "x", 1) == 1);
  }

  std::vector<os::Descriptor> nears, fars;
  Poller poller;
};

}  // namespace

TEST_CASE("bulk lanes are read rarely while no bulk frame is expected") {
  OneRank rank("pair");
  rank.connect(1);
  Poller poller;
  poller.list(rank.links.ends());
  std::size_t lanes = 0;
  for (int look = 0; look < 256; ++look) lanes += poller.look(false).size();
  CHECK(lanes == 256 + 2);
  CHECK(poller.look(true).size() == 2);
  poller.disarm();
  CHECK(poller.look(false).size() == 2);
}

TEST_CASE("only sockets that are ready are read") {
  SocketRank rank;
  CHECK(rank.poller.look(true).empty());
  rank.make_readable(2, Lane::Bulk);
  const auto ready = rank.poller.look(true);
  REQUIRE(ready.size() == 1);
  CHECK((ready[0].end->peer == 2 && ready[0].lane == Lane::Bulk));
}

TEST_CASE("a link that has all the traffic is read without asking, and the others are not missed") {
  SocketRank rank;
  for (int frame = 0; frame < 20; ++frame) rank.poller.note_moved(rank.end_to(1), Lane::Small);
  rank.make_readable(2, Lane::Small);
  std::map<Rank, int> reads;
  for (int look = 0; look < 32; ++look) {
    for (const Poller::LinkLane& each : rank.poller.look(false)) ++reads[each.end->peer];
  }
  CHECK(reads == std::map<Rank, int>{{1, 30}, {2, 2}});
  rank.poller.note_moved(rank.end_to(2), Lane::Small);
  CHECK(rank.poller.look(false)[0].end->peer == 2);
}

TEST_CASE("a full socket is watched for room") {
  SocketRank rank;
  LinkEnd& end = rank.end_to(1);
  static_cast<RecordingLink*>(end.link())->full = true;
  CHECK_FALSE(end.send(Lane::Bulk, {}, nullptr));
  std::vector<pollfd> watched;
  CHECK(rank.poller.arm(watched));
  CHECK(std::count_if(watched.begin(), watched.end(),
                      [](const pollfd& each) { return (each.events & POLLOUT) != 0; }) == 1);
  rank.poller.look(true);
  CHECK_FALSE(end.is_full(Lane::Bulk));
}

}  // namespace meshccl::channel
