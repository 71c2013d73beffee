// What the engine holds and does stays bounded, however its callers behave.
#include <numeric>

#include "algorithms/names.hpp"
#include "tests/engine/lone_rank.hpp"
#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

using engine::Millis;

std::size_t scratch_of(const std::string& shape, const engine::Arguments& call, Rank self = 0,
                       Algorithm algorithm = Algorithm::Auto, std::uint64_t* tile = nullptr) {
  LoneRank rank(shape, self);
  Planner planner(rank.network, rank.members.ranks(), {algorithm});
  const engine::ResolvedProgram program(
      planner.choose(call.collective, 0, call.count, size_of(call.type)), call, rank.members);
  if (tile != nullptr) *tile = program.tiling.tile_elements;
  return program.scratch_bytes * program.tiling.window;
}

}  // namespace

TEST_CASE("calls start without their plans, and run when those arrive") {
  SimCluster cluster("ring:4");
  cluster.planning_stalls = true;
  std::deque<Workload> workloads;
  for (unsigned i = 0; i < 8; ++i) {
    workloads.emplace_back(WorkloadSpec{kDataCollectives[i], 30'000, 1, false, i > 3, false, i}, 4)
        .start(cluster);
  }
  // Neither the links nor a small send wait for the planner.
  std::vector<int> sent = {4, 2}, received(2);
  cluster.start(0, Call::send(sent, 2));
  cluster.start(2, Call::receive(received, 0));
  cluster.run_for(Millis{5000});
  CHECK(received == sent);
  CHECK_FALSE(cluster.world(0).is_idle());
  cluster.planning_stalls = false;
  REQUIRE(cluster.finish() == std::vector<std::string>(34));
  for (const Workload& workload : workloads) CHECK(workload.is_right());
}

TEST_CASE("a call's counts are copied when it starts, before it has a plan") {
  SimCluster cluster("pair");
  cluster.planning_stalls = true;
  std::vector<std::vector<int>> own = {{1}, {2, 3}}, all(2, std::vector<int>(3));
  for (const Rank rank : {0, 1}) {
    std::vector<std::size_t> counts = {1, 2};
    cluster.start(rank, Call::all_gather_v(own[rank], all[rank], {counts}));
    counts = {9, 9};
  }
  cluster.planning_stalls = false;
  REQUIRE(cluster.finish() == std::vector<std::string>(2));
  for (const auto& result : all) CHECK(result == std::vector{1, 2, 3});
}

TEST_CASE("frames for groups that are never made are kept only up to a limit") {
  SimCluster cluster("pair", {.delay_percent = 0});
  const std::vector<int> sent(16'000, 7);
  std::vector<engine::Group*> groups;
  for (engine::GroupId id = 100; id < 800; ++id) {
    groups.push_back(&cluster.engine(0).create_group(id, {0, 1}, {}));
    cluster.start(0, *groups.back(), Call::send(sent, 1));
    for (int i = 0; i < 3; ++i) cluster.step();
    REQUIRE(cluster.engine(1).absent_groups().kept_bytes() <= engine::AbsentGroups::kMaxKeptBytes);
  }
  cluster.finish();
  // The oldest group has failed on both ranks, and the newest has lost nothing.
  REQUIRE(groups.front()->error());
  CHECK_THAT(groups.front()->error()->what(), has_text("limit of 32 MiB"));
  std::vector<int> received(sent.size());
  engine::Engine& late = cluster.engine(1);
  CHECK_THROWS_WITH(
      cluster.start(1, late.create_group(100, {0, 1}, {}), Call::receive(received, 0)),
      has_text("limit of 32 MiB"));
  cluster.start(1, late.create_group(799, {0, 1}, {}), Call::receive(received, 0));
  CHECK(cluster.finish() == std::vector<std::string>(1));
  CHECK((received == sent));
}

TEST_CASE("a scaled call keeps to the scratch limit, with the same tile on every rank") {
  const std::string shape = GENERATE("pair@200G", "ring:4@200G", "mesh:5@200G", "switch:16@200G");
  const Collective collective = GENERATE(Collective::AllReduce, Collective::ReduceScatter);
  const Algorithm algorithm = GENERATE(Algorithm::Ring, Algorithm::Direct);
  CAPTURE(shape, name_of(collective), name_of(algorithm));
  for (const ReduceOp op : {ReduceOp::PreMulSum, ReduceOp::Avg}) {
    const engine::Arguments call{
        .collective = collective, .type = DataType::Float16, .reduction = op, .count = 1 << 28};
    std::array<std::uint64_t, 2> tiles{};
    for (const Rank rank : {0, 1}) {
      CHECK(scratch_of(shape, call, rank, algorithm, &tiles[rank]) <= kUsualScratchBytes);
    }
    CHECK(tiles[0] == tiles[1]);
  }
}

TEST_CASE("members whose windows differ still sum rightly") {
  // The window is far above what fits, so each member cuts it by its own need for scratch.
  SimCluster cluster("line:3", {.delay_percent = 0, .tiling = Tiling{65'536, kMaxWindow}});
  std::vector<std::vector<int>> data(3, std::vector<int>(4'000'000));
  for (Rank rank = 0; rank < 3; ++rank) {
    std::iota(data[rank].begin(), data[rank].end(), rank);
    cluster.start(rank, Call::all_reduce(data[rank], data[rank], {ReduceOp::PreMulSum, 2}));
  }
  REQUIRE(cluster.finish() == std::vector<std::string>(3));
  for (std::size_t i = 0; i < data[0].size(); i += 997) {
    REQUIRE(data[i % 3][i] == int(6 * i + 6));
  }
}

TEST_CASE("an all-to-all over direct cables takes no scratch") {
  CHECK(scratch_of("mesh:4", {.collective = Collective::AllToAll, .count = 1 << 26}) == 0);
}

TEST_CASE("a backlog of sends asks its receiver once a tick at most, and all of it arrives") {
  constexpr int kSends = 20'000;
  SimCluster cluster("pair", {.delay_percent = 0});
  std::vector<int> sent(kSends), received(kSends);
  std::iota(sent.begin(), sent.end(), 1);
  for (int& value : sent) cluster.start(0, Call::send(std::span(&value, 1), 1));
  while (cluster.frames(0) < kSends) cluster.step();
  cluster.run_for(Millis{100});
  const std::uint64_t before = cluster.frames(0);
  cluster.run_for(Millis{2000});
  CHECK(cluster.frames(0) - before < 500);
  for (int& value : received) cluster.start(1, Call::receive(std::span(&value, 1), 0));
  REQUIRE(cluster.finish() == std::vector<std::string>(2 * kSends));
  CHECK((received == sent));
}

TEST_CASE("a million calls may be in flight, and one past the limit is refused harmlessly") {
  SimCluster cluster("pair");
  std::deque<engine::Operation> calls;
  const auto submit = [&] { cluster.world(0).submit(calls.emplace_back(Call::barrier(), 0, 2)); };
  while (calls.size() < engine::Outstanding::kLimit) submit();
  CHECK(calls.size() >= 1'000'000);
  CHECK_THROWS_WITH(submit(), has_text("limit of 1048576 calls"));
  cluster.start(1, Call::barrier());
  CHECK(cluster.finish() == std::vector<std::string>(1));
  while (!calls.front().done()) cluster.step();
  CHECK_THROWS_WITH(cluster.world(0).check_room(2), has_text("limit of 1048576 calls"));
  CHECK_NOTHROW(submit());
  CHECK_FALSE(cluster.world(0).error());
}

TEST_CASE("a group that one rank gives up fails also on members that sent it nothing") {
  SimCluster cluster("triangle", {.delay_percent = 0});
  std::vector<int> sent(16'000, 7), received(1);
  engine::Group& bystander = cluster.engine(2).create_group(100, {0, 1, 2}, {});
  cluster.submit(2, bystander, Call::receive(received, 0));
  for (engine::GroupId id = 100; id < 700; ++id) {
    cluster.start(0, cluster.engine(0).create_group(id, {0, 1, 2}, {}), Call::send(sent, 1));
    for (int i = 0; i < 3; ++i) cluster.step();
  }
  cluster.run_for(Millis{100});
  REQUIRE(bystander.error());
  CHECK_THAT(bystander.error()->what(), has_text("limit of 32 MiB"));
}

TEST_CASE("any number of sends may wait for a rank that has not made their group") {
  constexpr int kSends = 140'000;
  SimCluster cluster("pair", {.delay_percent = 0});
  std::vector<int> sent(kSends), received(kSends);
  std::iota(sent.begin(), sent.end(), 1);
  engine::Group& early = cluster.engine(0).create_group(9, {0, 1}, {});
  for (int& value : sent)
    cluster.start(0, early, Call::send(std::span(&value, 1), 1, value / kSends));
  cluster.run_for(Millis{3000});
  CHECK(cluster.engine(1).absent_groups().kept_bytes() < 4 << 20);
  // The last send has a tag of its own, and must arrive though no earlier one is received.
  engine::Group& late = cluster.engine(1).create_group(9, {0, 1}, {});
  const auto& last = cluster.start(1, late, Call::receive(std::span(received).last(1), 0, 1));
  while (!last.done()) cluster.step();
  for (int& value : std::span(received).first(kSends - 1)) {
    cluster.start(1, late, Call::receive(std::span(&value, 1), 0));
  }
  REQUIRE((cluster.finish() == std::vector<std::string>(2 * kSends)));
  CHECK((received == sent));
}

TEST_CASE("large sends that wait their turn do not time out while data flows") {
  constexpr int kSends = 150;
  SimCluster cluster("pair", {.delay_percent = 0, .timeout = Millis{400}});
  const std::vector<int> sent(131'072, 7);
  std::vector<std::vector<int>> received(kSends, std::vector<int>(sent.size()));
  cluster.planning_stalls = true;
  for (auto& buffer : received) {
    cluster.start(0, Call::send(sent, 1));
    cluster.start(1, Call::receive(buffer, 0));
  }
  // With no routes, no piece moves until every send has been accepted.
  for (int i = 0; i < kSends + 20; ++i) cluster.step();
  cluster.planning_stalls = false;
  // Extra ticks slow the link to a frame a millisecond.
  Millis took{0};
  for (; cluster.engine(0).activity().is_busy(); took += Millis{20}) {
    for (int i = 0; i < 20; ++i) cluster.step();
    for (const Rank rank : {0, 1}) cluster.engine(rank).tick(Millis{20});
  }
  REQUIRE((cluster.finish() == std::vector<std::string>(2 * kSends)));
  CHECK(took > Millis{1000});
  CHECK((received.back() == sent));
}

TEST_CASE("a destroyed group's requests for plans are dropped") {
  SimCluster cluster("pair");
  cluster.planning_stalls = true;
  cluster.start(0, Call::barrier());
  CHECK(cluster.engine(0).wants_plan());
  cluster.world(0).fail(ErrorCode::InvalidUsage, "stop");
  cluster.engine(0).destroy_group(cluster.world(0));
  CHECK_FALSE(cluster.engine(0).wants_plan());
}

}  // namespace meshccl::testing
