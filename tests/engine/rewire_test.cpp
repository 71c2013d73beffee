#include <algorithm>
#include <numeric>

#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {

TEST_CASE("an added cable is planned with, however far apart the ranks learn of it") {
  for (std::uint32_t seed = 1; seed <= 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    SimCluster cluster(seed % 2 == 0 ? "line:4" : "ring:5", {seed, {Algorithm::Packed}});
    const auto make_a_call = [&] {
      const WorkloadSpec spec{kDataCollectives[random() % kDataCollectives.size()],
                              random() % 3000};
      REQUIRE(run_workload(cluster, spec).empty());
      cluster.run_for(channel::Millis(random() % 400));
    };
    const LinkId added = cluster.add_cable(0, 3);
    std::vector<Rank> order(cluster.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    for (const Rank rank : order) {
      cluster.rewire(rank);
      if (seed % 4 == 1 && rank == 1) cluster.set_cable(0, SimCable::State::Broken);
      make_a_call();
    }
    cluster.set_cable(0, SimCable::State::Up);
    cluster.run_for(std::chrono::seconds(2));
    const auto sent = [&] {
      return cluster.engine(0).endpoint().links().back().counters.bytes_sent;
    };
    const std::uint64_t before = sent();
    REQUIRE(run_workload(cluster, {Collective::AllReduce, 100'000}).empty());
    CHECK(sent() - before > 100'000);
    cluster.set_cable(added, SimCable::State::Silent);
    make_a_call();
  }
}

}  // namespace meshccl::testing
