#include <random>

#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {
namespace {

Network with_management(const std::string& shape) {
  Topology topology = load_topology(shape);
  const auto hub = static_cast<int>(topology.nodes.size());
  topology.nodes.push_back({"management"});
  for (int node = 0; node < hub; ++node) {
    topology.cables.push_back({{CableEnd{node}, CableEnd{hub}}, 1'000'000'000, 0, true});
  }
  return build_network(topology);
}

}  // namespace

TEST_CASE("only a newer, well-formed report is news") {
  const Network network = build_network(load_topology("triangle"));
  Routes routes(network, 0);
  for (const Report bad : {Report{1U << 20, 0, 1}, {0, 3, 1}, {0, 0, 0}, {3, Report::kLeft, 1}}) {
    routes.apply(bad);
  }
  CHECK_FALSE(routes.has_changed());
  routes.apply({2, 1, 3});
  routes.apply({2, 1, 2, LinkState::Up});
  CHECK(routes.take_news().size() == 1);
  CHECK(routes.down() == std::vector<LinkId>{2});
  routes.apply({2, 0, 1}, false);
  routes.apply({2, 1, 4, LinkState::Up});
  CHECK(routes.take_news().size() == 1);
  CHECK_FALSE(routes.usable(2));  // One end still calls it down.
}

TEST_CASE("routes go round a failed link, and its ends are troubled") {
  const Network network = build_network(load_topology("ring:5"));
  Routes routes(network, 0);
  CHECK(routes.next_rank(2) == 1);
  routes.apply({link_between(network, 1, 2), 0, 1});
  CHECK(routes.next_rank(2) == 4);
  CHECK((routes.is_troubled(1) && routes.is_troubled(2) && !routes.is_troubled(3)));
  routes.set_dead(4);
  CHECK(routes.next_rank(2) == Routes::kNoRank);
  CHECK(routes.is_troubled(3));
}

TEST_CASE("a slow link is left out only while sound cables join its ends") {
  const Network network = with_management("triangle");
  Routes routes(network, 0);
  const LinkId first = link_between(network, 0, 1), second = link_between(network, 1, 2);
  routes.apply({first, 0, 1, LinkState::Slow});
  CHECK(routes.down() == std::vector{first});
  routes.apply({second, 1, 1, LinkState::Slow});
  CHECK(routes.down().empty());
  routes.apply({first, 0, 2, LinkState::Up});
  CHECK(routes.down() == std::vector{second});
}

TEST_CASE("a long way by cable goes before the management network") {
  const Network network = with_management("line:6");
  Routes routes(network, 0);
  routes.apply({link_between(network, 4, 5), 0, 1});
  CHECK(routes.next_rank(4) == 1);
  CHECK(routes.next_rank(5) == 5);
}

TEST_CASE("ranks with the same picture pass a frame on with no loop") {
  for (unsigned seed = 1; seed <= 40; ++seed) {
    const Network network = with_management("ring:7");
    std::minstd_rand random(seed);
    std::deque<Routes> all;
    for (Rank rank = 0; rank < 7; ++rank) all.emplace_back(network, rank);
    for (LinkId id = 0; id < network.links.size(); ++id) {
      if (random() % 3 != 0) continue;
      for (Routes& routes : all) routes.apply({id, 0, 1});
    }
    for (Rank to = 1; to < 7; ++to) {
      if (all[0].next_rank(to) == Routes::kNoRank) continue;
      int hops = 0;
      for (Rank at = 0; at != to; at = all[at].next_rank(to)) REQUIRE(++hops < 7);
    }
  }
}

TEST_CASE("a rank that has left is needed while it joins others") {
  const Network network = build_network(load_topology("line:3"));
  Routes routes(network, 1);
  routes.apply({1, Report::kLeft, 1});
  CHECK(routes.is_needed());
  routes.apply({0, Report::kLeft, 1});
  CHECK_FALSE(routes.is_needed());
}

}  // namespace meshccl::channel
