// Dense wirings of unequal, fast cables, where frames and scratch limit a plan before cables do.
#include "algorithms/verifier.hpp"
#include "tests/algorithms/cluster.hpp"
#include "tests/algorithms/replay.hpp"
#include "tests/support/catch.hpp"
#include "topology/random.hpp"
#include "topology/units.hpp"

namespace meshccl::testing {
namespace {

// The seed also picks the size, from 8 to 16 nodes, the density, from 60% to 100%, and the kind of
// speeds: the usual ones, only the extremes, or any at all.
Topology dense_wiring(int seed) {
  const int nodes = 16 - seed % 9, percent = 100 - seed % 5 * 10;
  SeededRandom random(seed);
  Topology topology;
  for (int node = 0; node < nodes; ++node)
    topology.nodes.push_back({"n" + std::to_string(node), {{node}}});
  for (int a = 0; a < nodes; ++a) {
    for (int b = a + 1; b < nodes; ++b) {
      if (random.below(100) >= percent && b != a + 1) continue;
      const int usual = 25 << random.below(4), extreme = 25 << 3 * random.below(2);
      const int gigabits[] = {usual, extreme, 25 + random.below(176), usual == 50 ? 40 : usual};
      topology.cables.push_back({{CableEnd{a}, CableEnd{b}}, gigabits[seed % 4] * kGigabit});
    }
  }
  return topology;
}

void check_dense_wirings(int count) {
  double least = 1, total = 0;
  for (int seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    PlannedCluster cluster(dense_wiring(seed));
    const Choice choice = cluster.choose(Collective::AllReduce, 1 << 30);
    verify(*choice.plan, *cluster.network, cluster.members);
    CHECK(is_within_limits(choice, 1 << 28, 4));
    const double share = cluster.share_of_bound(Collective::AllReduce);
    CHECK((share >= 0.9 && share <= 1));
    least = std::min(least, share);
    total += share;
  }
  if (count > 100) WARN("least share " << least << ", mean " << total / count);
}

TEST_CASE("an allreduce on a dense wiring plans to 90% of the bound") { check_dense_wirings(6); }
TEST_CASE("so it does on 540 dense wirings", "[.long]") { check_dense_wirings(540); }

TEST_CASE("a short window of even trees is as quick in a replay as the simulator says") {
  PlannedCluster cluster(dense_wiring(0));
  const Choice choice = cluster.choose(Collective::AllReduce, 1 << 28);
  CHECK(choice.tiling.scratch_limit == kMaxScratchBytes);
  Replay replay(*cluster.network, cluster.members, choice, 1 << 26, 4, CostModel().hop_ns);
  CHECK(replay.seconds() / choice.seconds == Approx(0.95).margin(0.08));
}

// This suite also runs on aarch64. After a deliberate change to planning, put the new value here.
TEST_CASE("even trees are the same on every processor") {
  CHECK(PlannedCluster(dense_wiring(2)).choose(Collective::AllReduce, 1 << 30).plan->hash ==
        0xc99a9f4d08bb9795U);
}

TEST_CASE("even trees are right for every collective, and for a group") {
  std::vector<Rank> group;
  if (GENERATE(false, true)) group = {8, 1, 2, 3, 9, 5, 6, 7, 0};
  PlannedCluster cluster(dense_wiring(5), {Algorithm::Packed}, group);
  for (const Collective collective :
       {Collective::AllReduce, Collective::Reduce, Collective::AllGather}) {
    for (const Choice& choice : cluster.planner.candidates(collective, 2, 1 << 24, 4)) {
      verify(*choice.plan, *cluster.network, cluster.members);
      CHECK(is_within_limits(choice, 1 << 24, 4));
    }
  }
}

}  // namespace
}  // namespace meshccl::testing
