// Every algorithm is right on every kind of wiring, and stays within the engine's limits.
#include <algorithm>
#include <set>

#include "algorithms/verifier.hpp"
#include "tests/algorithms/cluster.hpp"
#include "tests/support/catch.hpp"
#include "topology/random.hpp"

namespace meshccl::testing {
namespace {

template <class Visit>
void for_each_step(const Plan& plan, const Visit& visit) {
  for (std::size_t member = 0; member < plan.programs.size(); ++member) {
    for (const Step& step : plan.programs[member].steps) visit(static_cast<int>(member), step);
  }
}

std::set<LinkId> links_used(const Plan& plan) {
  std::set<LinkId> links;
  for_each_step(plan, [&](int, const Step& step) {
    for (const Send& send : step.sends) links.insert(send.route.begin(), send.route.end());
  });
  return links;
}

void verify_all_plans(PlannedCluster& cluster, bool reproducible = false) {
  const int root = cluster.size() - 1;
  for (const Collective collective : kPlanned) {
    CAPTURE(name_of(collective));
    for (const Choice& choice : cluster.planner.candidates(collective, root, 1 << 22, 4)) {
      CAPTURE(name_of(choice.plan->algorithm), choice.plan->variant);
      verify(*choice.plan, *cluster.network, cluster.members);
      REQUIRE((is_within_limits(choice, 1 << 22, 4) && (!reproducible || choice.plan->rank_order)));
    }
  }
}

TEST_CASE("every plan passes the verifier") {
  const std::string shape =
      GENERATE("host:1", "spark2", "triangle", "line:4", "ring:4", "spark4-mesh", "mesh:5",
               "switch:4:2", "star:5", "fattree:6:2:1", "line:3+ranks=2", "host:5", "ring:13");
  const bool reproducible = GENERATE(false, true);
  CAPTURE(shape, reproducible);
  PlannedCluster cluster(shape, {.reproducible = reproducible});
  verify_all_plans(cluster, reproducible);
}

TEST_CASE("any group, in any order, is planned with the other ranks as relays") {
  SeededRandom random(7);
  for (int seed = 0; seed < 12; ++seed) {
    const std::string shape = "random:9:" + std::to_string(seed);
    std::vector<Rank> group(9);
    std::iota(group.begin(), group.end(), 0);
    for (int i = 1; i < 9; ++i) std::swap(group[i], group[random.below(i + 1)]);
    group.resize(2 + seed % 5);
    CAPTURE(shape, group);
    PlannedCluster cluster(shape, {.reproducible = seed % 4 == 0}, group);
    verify_all_plans(cluster, seed % 4 == 0);
  }
}

TEST_CASE("every size gets a tiling within the limits") {
  PlannedCluster cluster(GENERATE("host:1", "spark2", "spark4-mesh+nocap", "star:9"),
                         {.costs = GENERATE(CostModel{}, kTcpCosts)});
  for (const Collective collective : kPlanned) {
    for (std::uint64_t elements = 0; elements < std::uint64_t{1} << 36;) {
      const std::size_t size = elements % 2 == 0 ? 8 : 1;
      if (!is_within_limits(cluster.planner.choose(collective, 0, elements, size), elements,
                            size)) {
        FAIL(name_of(collective) << " of " << elements);
      }
      elements = elements * 3 + 1;
    }
  }
  CHECK(cluster.planner.choose(Collective::Barrier, 0, 99, 1).tiling.eager);
}

TEST_CASE("a forced algorithm is used wherever it has a schedule") {
  const Algorithm algorithm =
      GENERATE(Algorithm::Ring, Algorithm::Tree, Algorithm::Direct, Algorithm::Packed);
  PlannedCluster cluster("random:5:1", {algorithm});
  for (const Collective collective : {Collective::AllReduce, Collective::AllGather,
                                      Collective::Broadcast, Collective::ReduceScatter}) {
    CHECK(cluster.choose(collective, 64).plan->algorithm == algorithm);
    CHECK(cluster.choose(collective, 1 << 26).plan->algorithm == algorithm);
  }
  CHECK(cluster.choose(Collective::AllToAll, 1 << 20).plan != nullptr);
  PlannedCluster reproducible("random:5:1", {algorithm, true});
  CHECK(reproducible.choose(Collective::AllReduce, 1 << 26).plan->rank_order);
}

TEST_CASE("a ring follows the cables, whatever the order of the ranks") {
  PlannedCluster cluster("circulant:7:3+cables=2", {Algorithm::Ring});
  const Choice choice = cluster.choose(Collective::AllReduce, 1 << 30);
  CHECK(choice.plan->steps == 12);
  CHECK(links_used(*choice.plan).size() == 14);
  CHECK(cluster.share_of_bound(Collective::AllReduce) > 0.98);
}

TEST_CASE("small messages can take as few steps as the diameter") {
  for (const auto& entry : {std::pair("mesh:5", 1), {"ring:6", 3}, {"circulant:11:2,3", 2}}) {
    PlannedCluster cluster(entry.first, {.costs = {.frame_ns = 10}});
    for (const Collective collective :
         {Collective::AllReduce, Collective::AllGather, Collective::AllToAll}) {
      CHECK(cluster.choose(collective, 64).plan->steps == entry.second);
    }
  }
}

TEST_CASE("data crosses a slow link between hosts once") {
  PlannedCluster cluster("pair@10G+ranks=4");
  CHECK(cluster.choose(Collective::AllReduce, 1 << 26).loads->at(0) == Approx(1));
  CHECK(cluster.choose(Collective::Broadcast, 1 << 26).loads->at(0) == Approx(1));
  CHECK(cluster.choose(Collective::AllGather, 1 << 26).loads->at(0) == Approx(4));
  CHECK(cluster.choose(Collective::ReduceScatter, 1 << 26).loads->at(0) == Approx(4));
}

TEST_CASE("a group leaves its siblings' cables alone") {
  PlannedCluster row("torus:4x4", {}, {0, 1, 2, 3});
  CHECK(links_used(*row.choose(Collective::AllReduce, 1 << 30).plan).size() == 4);
  CHECK(row.planner.routes_between(0, 1).size() >= 4);
  PlannedCluster diagonal("spark4-mesh", {}, {0, 2});
  CHECK(links_used(*diagonal.choose(Collective::AllReduce, 1 << 25).plan).size() == 1);
}

TEST_CASE("a two-step allgather splits over equal paths to fill every cable") {
  PlannedCluster cluster(GENERATE("circulant:8:1,3", "circulant:12:2,3", "torus:3x3"),
                         {Algorithm::Direct});
  CHECK(cluster.choose(Collective::AllGather, 1 << 30).plan->steps == 2);
  CHECK(cluster.share_of_bound(Collective::AllGather) > 0.97);
}

TEST_CASE("a pairwise plan gives no step to a third member") {
  PlannedCluster cluster(GENERATE("line:8", "random:6:1"));
  const int n = cluster.size();
  const Choice choice = cluster.planner.choose_pairwise(Collective::AllToAll, 0, 2);
  verify(*choice.plan, *cluster.network, cluster.members);
  CHECK((!choice.tiling.eager && is_within_limits(choice, 1, 2)));
  int strangers = 0;
  for_each_step(*choice.plan, [&](int member, const Step& step) {
    const auto block = static_cast<int>(step.chunk.block);
    strangers += member != block / n && member != block % n ? 1 : 0;
  });
  CHECK(strangers == 0);
}

TEST_CASE("links that are down are avoided, and standby links are a last resort") {
  Topology topology = load_topology("line:3");
  topology.cables.push_back({{{{0}, {2}}}, 1'000'000'000, 0, true});
  const auto used = [&](std::vector<LinkId> down) {
    PlannedCluster cluster(topology, {.down = std::move(down)});
    return links_used(*cluster.choose(Collective::AllToAll, 1 << 24).plan);
  };
  CHECK(used({}) == std::set<LinkId>{0, 2});
  CHECK(used({0}) == std::set<LinkId>{1, 2});
  CHECK_THROWS_WITH(used({0, 1}), has_text("no working links lead from rank 0 (n0) to rank 1"));
}

TEST_CASE("routes between two members carry the maximum flow, the quickest first") {
  PlannedCluster cluster("spark4-mesh+nocap");
  const std::vector<WeightedRoute> routes = cluster.planner.routes_between(0, 1);
  double total = 0;
  for (const WeightedRoute& route : routes) total += static_cast<double>(route.speed);
  CHECK(total == Approx(400e9).epsilon(0.015));
  CHECK(routes.at(0).route.size() == 1);
  CHECK(PlannedCluster("switch:5").planner.routes_between(3, 1).size() == 1);
  CHECK(PlannedCluster("host:5").planner.routes_between(3, 1).size() == 1);
}

TEST_CASE("a choice depends on neither the member asking nor earlier calls") {
  PlannedCluster whole("random:7:3");
  whole.planner.candidates(Collective::AllReduce, 0, 1, 4);
  for (std::uint64_t bytes = 1 << 28; bytes > 0; bytes /= 16) {
    PlannedCluster one("random:7:3", {.only_member = 2});
    const Choice mine = one.choose(Collective::AllReduce, bytes);
    const Choice all = whole.choose(Collective::AllReduce, bytes);
    CHECK(mine.plan->hash == all.plan->hash);
    CHECK(mine.tiling.tile_elements == all.tiling.tile_elements);
    CHECK(mine.plan->programs[2].steps.size() == all.plan->programs[2].steps.size());
    CHECK(mine.plan->programs[1].steps.empty());
  }
}

TEST_CASE("bad arguments are refused") {
  CHECK_THROWS_WITH(PlannedCluster("ring:4", {}, {0, 2, 0}), has_text("duplicate rank 0"));
  CHECK_THROWS_WITH(PlannedCluster("ring:4", {}, {0, 4}), has_text("unknown rank 4"));
  CHECK_THROWS_WITH(PlannedCluster("ring:4").planner.choose(Collective::Reduce, 4, 1, 4),
                    has_text("root 4 is out of range"));
  CHECK(parse_collective("Reduce_Scatter") == Collective::ReduceScatter);
  CHECK(parse_data_type("FP16") == DataType::Float16);
  CHECK_THROWS_WITH(parse_algorithm("spiral"), has_text("auto, ring, tree, direct, packed"));
}

void check_random_graphs(int count) {
  for (int seed = 1; seed <= count; ++seed) {
    const std::string shape =
        "random:" + std::to_string(3 + seed % 14) + ":" + std::to_string(seed);
    PlannedCluster cluster(shape);
    for (const Collective collective : kPlanned) {
      CAPTURE(shape, name_of(collective));
      for (const Choice& choice : cluster.planner.candidates(collective, 0, 1 << 20, 4)) {
        verify(*choice.plan, *cluster.network, cluster.members);
      }
      const double share = cluster.share_of_bound(collective);
      CHECK((share >= 0.95 && share <= 1));
    }
  }
}

TEST_CASE("random graphs simulate near their bounds") { check_random_graphs(14); }
TEST_CASE("200 random graphs simulate near their bounds", "[.long]") { check_random_graphs(200); }

TEST_CASE("the largest groups are planned", "[.long]") {
  PlannedCluster cluster(GENERATE("pod60", "torus:16x16", "switch:256", "host:256"));
  for (const Collective collective : kPlanned) {
    for (const std::uint64_t bytes : {1 << 10, 1 << 30}) {
      const Choice choice = cluster.choose(collective, bytes);
      verify(*choice.plan, *cluster.network, cluster.members);
      CHECK(is_within_limits(choice, cluster.elements(collective, bytes), 4));
    }
  }
}

}  // namespace
}  // namespace meshccl::testing
