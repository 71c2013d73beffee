#include "tests/algorithms/cluster.hpp"
#include "tests/algorithms/replay.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

TEST_CASE("an empty call costs its latencies") {
  constexpr CostModel kCosts = {
      .hop_ns = 10'000, .relay_ns = 3000, .switch_ns = 5000, .call_ns = 700, .frame_ns = 0};
  const auto barrier_us = [&](const char* shape, std::vector<Rank> group = {}) {
    PlannedCluster cluster(shape, {.costs = kCosts}, std::move(group));
    return cluster.choose(Collective::Barrier, 0).seconds * 1e6;
  };
  CHECK(barrier_us("mesh:4") == Approx(10.7).margin(0.1));
  CHECK(barrier_us("switch:4") == Approx(15.7).margin(0.1));
  CHECK(barrier_us("line:3") == Approx(20.7).margin(0.1));
  CHECK(barrier_us("line:3", {0, 2}) == Approx(23.7).margin(0.1));
}

TEST_CASE("a slow processor gets a plan with fewer frames") {
  const auto plan_with = [](std::uint32_t frame_ns) {
    PlannedCluster cluster("mesh:6", {.costs = {.hop_ns = 20'000, .frame_ns = frame_ns}});
    return cluster.choose(Collective::AllReduce, 8).plan;
  };
  CHECK(plan_with(2000)->steps == 1);
  CHECK(plan_with(40'000)->algorithm == Algorithm::Tree);
}

// Ranks on different processors must agree, and this suite also runs on aarch64. After a deliberate
// change to planning, put the new value here.
TEST_CASE("plans are the same on every processor") {
  std::uint64_t digest = 0;
  for (const char* shape : {"spark4-mesh+nocap", "random:6:45", "random:13:164", "fattree:6:3:1"}) {
    PlannedCluster cluster(shape);
    for (const Collective collective : kPlanned) {
      for (const std::uint64_t bytes : {1 << 10, 1 << 20, 1 << 30}) {
        const Choice choice = cluster.choose(collective, bytes);
        digest =
            digest * 31 + choice.plan->hash + choice.tiling.tile_elements * choice.tiling.window;
      }
    }
  }
  CHECK(digest == 0xc4cb6fdd61304af9U);
}

TEST_CASE("the busiest resource is named") {
  PlannedCluster cluster("spark4-mesh");
  const Choice choice = cluster.choose(Collective::AllReduce, 1 << 28);
  CHECK_THAT(cluster.network->resources[choice.bottleneck].name, has_text("cap of"));
  CHECK(choice.loads->at(choice.bottleneck) == Approx(1.5));
}

TEST_CASE("the simulator agrees with a replay of every frame") {
  constexpr std::uint32_t kHopNs = 2000;
  constexpr std::uint64_t kBytes = 32 << 20;
  const std::string shape = GENERATE("line:4", "switch:4", "spark4-mesh+nocap", "random:6:1");
  PlannedCluster cluster(shape, {.costs = {.hop_ns = kHopNs, .switch_ns = 0, .frame_ns = 100}});
  for (const Collective collective : {Collective::AllReduce, Collective::Broadcast,
                                      Collective::ReduceScatter, Collective::AllToAll}) {
    CAPTURE(shape, name_of(collective));
    const Choice choice = cluster.choose(collective, kBytes);
    Replay replay(*cluster.network, cluster.members, choice, cluster.elements(collective, kBytes),
                  4, kHopNs);
    CHECK(replay.seconds() == Approx(choice.seconds).epsilon(0.05));
  }
}

}  // namespace
}  // namespace meshccl::testing
