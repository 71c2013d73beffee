#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

// Whether the rank has run such a call, and as an exchange.
bool is_exchange(SimCluster& cluster, Rank rank, const Call& call) {
  const auto& program =
      cluster.world(rank).plans()->program(engine::check_call(call, rank, cluster.size()));
  return program && !program->exchange.empty();
}

}  // namespace

TEST_CASE("exchanges are right whichever input comes last, and wherever a cable is cut") {
  const std::string shape = GENERATE("pair", "mesh:4", "switch:5", "pair+ranks=2");
  CAPTURE(shape);
  SimCluster cluster(shape, {.planning = {.algorithm = Algorithm::Direct}, .management = true});
  std::minstd_rand random(7);
  int exchanges = 0;
  for (unsigned round = 0; round < 300; ++round) {
    CAPTURE(round);
    Workload work(
        {.count = round % 3 * 5, .in_place = round % 2 == 0, .inexact = true, .salt = round},
        cluster.size());
    for (Rank rank = 0; rank < cluster.size(); ++rank) {
      cluster.start(rank, work.call(rank));
      if (round == 200 && rank == 0) {
        const auto& links = cluster.network().links;
        const auto is_cable = [](const LinkSpec& link) {
          return !link.is_local() && !link.standby;
        };
        const auto cable = std::find_if(links.begin(), links.end(), is_cable) - links.begin();
        cluster.set_cable(static_cast<LinkId>(cable), SimCable::State::Silent);
      }
      for (unsigned steps = random() % 6; steps > 0; --steps) cluster.step();
    }
    for (const std::string& error : cluster.finish()) REQUIRE(error.empty());
    REQUIRE(work.is_right());
    exchanges += is_exchange(cluster, 0, work.call(0)) ? 1 : 0;
  }
  CHECK(exchanges > 20);
}

TEST_CASE("an exchange divides an average") {
  SimCluster cluster("triangle");
  std::array<float, 3> values = {1, 2, 6};
  for (Rank rank = 0; rank < 3; ++rank) {
    const std::span own(&values[rank], 1);
    const Call call = Call::all_reduce(own, own, ReduceOp::Avg);
    cluster.start(rank, call);
    REQUIRE(is_exchange(cluster, rank, call));
  }
  cluster.finish();
  CHECK(values == std::array<float, 3>{3, 3, 3});
}

TEST_CASE("exchanges that disagree end in the usual error, and write nothing") {
  SimCluster cluster("pair");
  REQUIRE(run_workload(cluster, {.count = 1}).empty());
  std::array<float, 2> in = {1, 2}, out = {-1, -1};
  for (Rank rank = 0; rank < 2; ++rank) {
    const ReduceOp op = rank == 0 ? ReduceOp::Sum : ReduceOp::Max;
    const Call call = Call::all_reduce(std::span(&in[rank], 1), std::span(&out[rank], 1), op);
    cluster.start(rank, call);
    REQUIRE(is_exchange(cluster, rank, call));
  }
  for (const std::string& error : cluster.finish()) {
    CHECK_THAT(error, has_text("ranks disagree on call 2"));
  }
  CHECK(out == std::array<float, 2>{-1, -1});
}

TEST_CASE("an asynchronous exchange ends with no tick, even on inputs that came before it") {
  SimCluster cluster("triangle", {.delay_percent = 0});
  REQUIRE(run_workload(cluster, {.count = 3}).empty());
  Workload work({.count = 3, .in_place = true, .salt = 1}, 3);
  std::vector<engine::Operation*> operations;
  for (Rank rank = 0; rank < 3; ++rank) {
    while (cluster.engine(rank).poll()) continue;
    operations.push_back(&cluster.start(rank, work.call(rank)));
    CHECK(operations.back()->done() == (rank == 2));
    CHECK(cluster.world(rank).is_idle() == (rank == 2));
  }
  for (Rank rank = 0; rank < 3; ++rank) {
    while (cluster.engine(rank).poll()) continue;
    CHECK(operations[rank]->done());
    CHECK_FALSE(cluster.engine(rank).activity().is_busy());
  }
  CHECK(work.is_right());
}

TEST_CASE("a call behind an asynchronous exchange reads its result") {
  SimCluster cluster("pair");
  REQUIRE(run_workload(cluster, {.count = 2}).empty());
  std::array<std::array<float, 2>, 2> values = {{{1, 2}, {10, 20}}};
  for (Rank rank = 0; rank < 2; ++rank) {
    const std::span<float> own(values[rank]);
    cluster.start(rank, Call::all_reduce(own, own));
    REQUIRE(is_exchange(cluster, rank, Call::all_reduce(own, own)));
    CHECK(cluster.start(rank, Call::all_reduce(own, own)).blockers == 1);
  }
  for (const std::string& error : cluster.finish()) CHECK(error.empty());
  for (const auto& own : values) CHECK(own == std::array<float, 2>{22, 44});
}

TEST_CASE("an asynchronous exchange that nobody joins times out, or ends with its group") {
  SimCluster cluster("pair", {.timeout = channel::Millis{500}});
  REQUIRE(run_workload(cluster, {.count = 1}).empty());
  Workload work({.count = 1}, 2);
  const engine::Operation& operation = cluster.start(0, work.call(0));
  REQUIRE(is_exchange(cluster, 0, work.call(0)));
  const bool aborted = GENERATE(false, true);
  if (aborted) cluster.world(0).fail(ErrorCode::Internal, "given up");
  CHECK(operation.done() == aborted);
  CHECK_THAT(cluster.finish().at(0), has_text(aborted ? "given up" : "not arrived: rank 1"));
  CHECK(cluster.world(0).is_idle());
  CHECK_FALSE(cluster.engine(0).activity().is_busy());
}

TEST_CASE("exchanges on separate buffers run at once") {
  SimCluster cluster("pair");
  Workload first({.count = 1}, 2), second({.count = 1, .salt = 1}, 2);
  cluster.start(0, first.call(0));
  CHECK(cluster.start(0, second.call(0)).stage == engine::Operation::Stage::Moving);
  for (Workload* work : {&first, &second}) cluster.start(1, work->call(1));
  cluster.finish();
  CHECK(first.is_right());
  CHECK(second.is_right());
}

}  // namespace meshccl::testing
