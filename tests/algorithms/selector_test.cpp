// What the selector makes of a processor's costs, and of plans that are nearly as quick.
#include "tests/algorithms/cluster.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

constexpr std::array kSparkWirings = {
    "spark2",      "spark3",       "spark4-ring", "spark4-mesh", "spark4-mesh+nocap",
    "spark5-mesh", "spark4-switch"};
// Two of a Spark's cores, as a job might measure them.
constexpr CostModel kMeasuredCosts = {.kib_ns = 32, .reduce_kib_ns = 32, .threads = 2};

TEST_CASE("at every size, the choice simulates within 3% of the best forced algorithm") {
  const std::string shape = GENERATE(from_range(kSparkWirings));
  const CostModel costs = GENERATE(CostModel{}, kMeasuredCosts, kTcpCosts);
  PlannedCluster chosen(shape, {.costs = costs});
  double worst = 0;
  for (const Algorithm algorithm :
       {Algorithm::Ring, Algorithm::Tree, Algorithm::Direct, Algorithm::Packed}) {
    PlannedCluster forced(shape, {algorithm, false, costs});
    for (std::uint64_t bytes = 8; bytes <= 64 << 20; bytes *= 2) {
      worst = std::max(worst, chosen.choose(Collective::AllReduce, bytes).seconds /
                                  forced.choose(Collective::AllReduce, bytes).seconds);
    }
  }
  CAPTURE(shape, costs.kib_ns);
  CHECK(worst <= 1.03);
}

TEST_CASE("a large allreduce makes the fewest additions, even where they cost nothing") {
  const std::string shape = GENERATE(from_range(kSparkWirings));
  PlannedCluster cluster(shape, {.costs = GENERATE(CostModel{}, kMeasuredCosts, kTcpCosts)});
  const Choice choice = cluster.choose(Collective::AllReduce, 256 << 20);
  CAPTURE(shape, choice.plan->variant);
  CHECK(choice.reduced == Approx(cluster.size() - 1));
  CHECK(choice.tiling.scratch_limit == kUsualScratchBytes);
}

TEST_CASE("a pair goes over to two steps at the size where halving the sums pays for a hop") {
  const auto steps = [](const CostModel& costs, std::uint64_t bytes) {
    return PlannedCluster("pair@200G", {.costs = costs})
        .choose(Collective::AllReduce, bytes)
        .plan->steps;
  };
  CHECK(steps({}, 128 << 10) == 1);
  CHECK(steps({.reduce_kib_ns = 200}, 128 << 10) == 2);
  CHECK(steps({.reduce_kib_ns = 200}, 4 << 10) == 1);
}

TEST_CASE("copies and sums cost their rates, shared among the threads") {
  const auto kib_ns = [](const CostModel& costs) {
    return PlannedCluster("pair@200G", {.costs = costs})
               .choose(Collective::AllReduce, 1 << 30)
               .seconds *
           1e9 / (1 << 20);
  };
  // For each KiB, a rank of a pair sends one, receives one, and adds half of one.
  CHECK(kib_ns({.reduce_kib_ns = 1000}) == Approx(500).epsilon(0.02));
  CHECK(kib_ns({.kib_ns = 300, .reduce_kib_ns = 1000}) == Approx(1100).epsilon(0.02));
  CHECK(kib_ns({.kib_ns = 300, .reduce_kib_ns = 1000, .threads = 4}) == Approx(275).epsilon(0.03));
  CHECK(kib_ns({.kib_ns = 1000}) == Approx(2150).epsilon(0.02));
}

TEST_CASE("a window holds what the links carry in a usual pause") {
  const auto window_bytes = [](const std::string& shape, const CostModel& costs = {}) {
    const Tiling tiling =
        PlannedCluster(shape, {.costs = costs}).choose(Collective::AllReduce, 1 << 30).tiling;
    return 4.0 * static_cast<double>(tiling.tile_elements * tiling.window);
  };
  const double pause_seconds = CostModel().pause_ns / 1e9;
  CHECK(window_bytes("pair@200G") > 25e9 * pause_seconds);
  CHECK(window_bytes("spark2") > 25e9 * pause_seconds);
  CHECK(window_bytes("pair@10G") < window_bytes("pair@200G") / 2);
  // A processor that cannot fill the links has nothing to catch up with.
  CHECK(window_bytes("pair@200G", {.kib_ns = 200}) < window_bytes("pair@200G") / 2);
}

TEST_CASE("a reproducible plan sums in rank order whatever was measured") {
  const std::string shape = GENERATE("spark4-mesh", "random:6:5");
  for (const std::uint32_t ns : {0, 16, 512}) {
    PlannedCluster cluster(
        shape, {.reproducible = true, .costs = {.kib_ns = ns, .reduce_kib_ns = 4 * ns}});
    for (std::uint64_t bytes = 8; bytes < 1 << 30; bytes *= 16) {
      CHECK(cluster.choose(Collective::AllReduce, bytes).plan->rank_order);
    }
  }
}

}  // namespace
}  // namespace meshccl::testing
