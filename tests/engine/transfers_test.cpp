#include <numeric>

#include "tests/support/catch.hpp"
#include "tests/support/sim_cluster.hpp"

namespace meshccl::testing {
namespace {

std::vector<int> counting_from(int first, std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

TEST_CASE("any rank sends to any rank, whichever of the two calls first") {
  const std::size_t count = GENERATE(0, 1, 16'384, 16'385, 300'007);
  const bool send_first = GENERATE(false, true);
  SimCluster cluster("ring:4");
  for (const Rank peer : {0, 1, 2}) {
    const std::vector<int> sent = counting_from(peer, count);
    std::vector<int> received(count);
    if (send_first) cluster.start(0, Call::send(sent, peer));
    cluster.run_for(channel::Millis{40});
    cluster.start(peer, Call::receive(received, 0));
    if (!send_first) cluster.start(0, Call::send(sent, peer));
    REQUIRE(cluster.finish() == std::vector<std::string>(2));
    REQUIRE((received == sent));
  }
}

TEST_CASE("a large send takes both ways round a ring, and survives losing one") {
  SimCluster cluster("ring:4");
  const std::vector<int> sent = counting_from(5, 1'000'003);
  std::vector<int> received(sent.size());
  cluster.start(0, Call::send(sent, 2));
  cluster.start(2, Call::receive(received, 0));
  const auto& ports = cluster.engine(0).endpoint().links();
  while (ports[0].counters.bytes_sent + ports[1].counters.bytes_sent < 2'000'000) cluster.step();
  for (const channel::LinkEnd& port : ports) CHECK(port.counters.bytes_sent > 500'000);
  cluster.set_cable(cluster.network().links_of[2][0], SimCable::State::Silent);
  REQUIRE(cluster.finish() == std::vector<std::string>(2));
  CHECK((received == sent));
}

TEST_CASE("sends match by tag, and in order within a tag") {
  SimCluster cluster("line:3");
  // More than a mailbox holds, so that later ones are offered.
  std::vector<std::vector<int>> sent, received(200, std::vector<int>(4000));
  for (int i = 0; i < 200; ++i) sent.push_back(counting_from(i, 4000));
  for (int i = 0; i < 200; ++i) cluster.start(0, Call::send(sent[i], 2, i % 2));
  cluster.run_for(channel::Millis{200});
  CHECK(cluster.world(2).probe(1) == 0);
  CHECK(cluster.world(2).probe(9) == -1);
  for (const int tag : {1, 0}) {
    for (int i = tag; i < 200; i += 2) cluster.start(2, Call::receive(received[i], 0, tag));
  }
  REQUIRE(cluster.finish() == std::vector<std::string>(400));
  CHECK((received == sent));
}

TEST_CASE("a receive takes a shorter message only if it says so") {
  const std::size_t count = GENERATE(3, 50'000);
  SimCluster cluster("pair");
  const std::vector<int> sent = counting_from(1, count);
  std::vector<int> received(count + 2, -1);
  cluster.start(0, Call::send(sent, 1));
  const engine::Operation& receive = cluster.start(1, Call::receive_at_most(received, 0));
  while (!receive.done()) cluster.step();
  CHECK(receive.received == count);
  CHECK(received[count - 1] == int(count));
  CHECK(received[count] == -1);
  cluster.finish();

  cluster.start(0, Call::send(sent, 1));
  cluster.start(1, Call::receive(received, 0));
  CHECK_THAT(cluster.finish()[1], has_text("rank 0 sends " + std::to_string(count) + " int32"));
  cluster.run_for(channel::Millis{100});
  CHECK(cluster.world(0).error());
}

}  // namespace meshccl::testing
