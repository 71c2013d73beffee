#include "lib/engine/shrink.hpp"

#include "tests/engine/shrinks.hpp"
#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

using engine::MemberSet;
using engine::Millis;

void check_works(SimCluster& cluster, const std::map<Rank, engine::Group*>& groups) {
  Workload work({.count = 9}, static_cast<int>(groups.size()));
  for (const auto& [rank, group] : groups) cluster.start(rank, *group, work.call(group->rank()));
  REQUIRE(cluster.finish() == std::vector<std::string>(groups.size()));
  REQUIRE(work.is_right());
}

void set_cables_of(SimCluster& cluster, const MemberSet& side, SimCable::State state) {
  for (LinkId id = 0; id < cluster.network().links.size(); ++id) {
    const auto& ends = cluster.network().links[id].ranks;
    if (side[ends[0]] != side[ends[1]]) cluster.set_cable(id, state);
  }
}

void shrink_through_deaths(unsigned seed) {
  CAPTURE(seed);
  std::minstd_rand random(seed + 1);
  SimCluster cluster(seed % 2 == 0 ? "mesh:5" : "ring:5", {.seed = seed, .management = true});
  Shrinks shrinks(cluster);
  // Each rank begins, and up to three die, in any order and with any pauses between.
  std::vector<int> events = {0, 1, 2, 3, 4};
  for (unsigned deaths = 1 + random() % 3; deaths > 0; --deaths) events.push_back(5 + random() % 5);
  std::shuffle(events.begin(), events.end(), random);
  MemberSet killed;
  for (const int event : events) {
    const Rank rank = event % 5;
    if (killed[rank]) continue;
    event < 5 ? shrinks.begin(rank) : shrinks.kill(rank);
    killed[rank] = event >= 5;
    for (unsigned steps = random() % (random() % 3 == 0 ? 100 : 6); steps > 0; --steps)
      shrinks.step();
  }
  shrinks.finish();
  std::map<Rank, engine::Group*> groups;
  for (Rank rank = 0; rank < 5; ++rank) {
    if (!killed[rank]) groups[rank] = &shrinks.result(rank);
  }
  const engine::Members& agreed = groups.begin()->second->members();
  for (const auto& [rank, group] : groups) {
    REQUIRE(group->members().id() == agreed.id());
    REQUIRE(group->members().ranks() == agreed.ranks());
  }
  // A rank that died after it had agreed is still a member.
  if (agreed.ranks().size() == groups.size()) check_works(cluster, groups);
}

}  // namespace

TEST_CASE("survivors shrink to the same group, whenever the others die") {
  for (unsigned seed = 0; seed < 100; ++seed) shrink_through_deaths(seed);
}

TEST_CASE("survivors shrink to the same group in 10,000 runs", "[.long]") {
  for (unsigned seed = 0; seed < 10'000; ++seed) shrink_through_deaths(seed);
}

TEST_CASE("of the sides of a partition, only a majority shrinks by agreement") {
  const int size = GENERATE(4, 5);
  SimCluster cluster("mesh:" + std::to_string(size));
  set_cables_of(cluster, 0b11, SimCable::State::Silent);
  Shrinks shrinks(cluster);
  for (Rank rank = 0; rank < size; ++rank) shrinks.begin(rank);
  shrinks.finish();
  for (Rank rank = 0; rank < (size == 4 ? 4 : 2); ++rank) {
    CHECK_THROWS_WITH(shrinks.result(rank), has_text("no majority"));
  }
  if (size == 5) {
    check_works(cluster,
                {{2, &shrinks.result(2)}, {3, &shrinks.result(3)}, {4, &shrinks.result(4)}});
  }
  // A list needs no majority.
  std::map<Rank, engine::Group*> groups;
  for (const Rank rank : {0, 1}) {
    groups[rank] = &engine::shrink(cluster.engine(rank), cluster.world(rank), 0b11);
  }
  check_works(cluster, groups);
}

TEST_CASE("a shrink that a living rank never joins names that rank") {
  SimCluster cluster("triangle");
  Shrinks shrinks(cluster);
  for (const Rank rank : {0, 1}) shrinks.begin(rank);
  shrinks.finish();
  CHECK_THROWS_WITH(shrinks.result(0), has_text("not arrived: rank 2 on n2."));
}

TEST_CASE("shrinks with lists that differ fail, and a second try with one list works") {
  SimCluster cluster("mesh:5");
  for (const Rank rank : {0, 1, 2}) {
    const MemberSet kept = rank == 2 ? 0b00111 : 0b10111;
    cluster.start(rank, engine::shrink(cluster.engine(rank), cluster.world(rank), kept),
                  Call::barrier());
  }
  for (const std::string& error : cluster.finish()) CHECK_THAT(error, has_text("same list"));
  CHECK(cluster.now() < Millis{1000});
  std::map<Rank, engine::Group*> groups;
  for (const Rank rank : {0, 1, 2}) {
    groups[rank] = &engine::shrink(cluster.engine(rank), cluster.world(rank), 0b111);
  }
  check_works(cluster, groups);
}

TEST_CASE("a sound group may be shrunk in several ways, but not round a rank once it has failed") {
  SimCluster cluster("triangle");
  const auto shrink = [&](Rank rank, const MemberSet& kept) {
    return &engine::shrink(cluster.engine(rank), cluster.world(rank), kept);
  };
  engine::Group* first = shrink(0, 0b101);
  check_works(cluster, {{0, first}, {2, shrink(2, 0b101)}});
  check_works(cluster, {{1, shrink(1, 0b110)}, {2, shrink(2, 0b110)}});
  cluster.run_for(Millis{100});
  CHECK_FALSE(first->error());

  cluster.world(0).fail(ErrorCode::InvalidUsage, "stop");
  shrink(0, 0b001);
  cluster.start(1, *shrink(1, 0b011), Call::barrier());
  CHECK_THAT(cluster.finish().at(0), has_text("same list"));
}

TEST_CASE("a rank that was given up for dead learns so, and cannot go on alone") {
  SimCluster cluster("triangle", {.delay_percent = 0});
  cluster.pause(2);
  cluster.run_for(Millis{6000});
  REQUIRE(cluster.world(0).is_dead(2));
  cluster.pause(2, false);
  cluster.run_for(Millis{2000});
  REQUIRE(cluster.world(2).error());
  CHECK_THAT(cluster.world(2).error()->what(), has_text("rank 2 was evicted"));
  CHECK_THROWS_WITH(engine::shrink(cluster.engine(2), cluster.world(2), 0b100),
                    has_text("evicted"));

  Shrinks shrinks(cluster);
  for (const Rank rank : {0, 1, 2}) shrinks.begin(rank);
  shrinks.finish();
  CHECK_THROWS_WITH(shrinks.result(2), has_text("evicted"));
  check_works(cluster, {{0, &shrinks.result(0)}, {1, &shrinks.result(1)}});
}

}  // namespace meshccl::testing
