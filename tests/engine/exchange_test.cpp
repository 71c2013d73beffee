#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

// Each rank's blocking call, as Context::run makes it.
class Exchanges {
 public:
  explicit Exchanges(SimCluster& cluster) : cluster_(cluster), arguments_(cluster.size()) {}

  bool begin(Rank rank, const Call& call) {
    arguments_[rank] = engine::check_call(call, rank, cluster_.size());
    return cluster_.world(rank).begin_exchange(arguments_[rank]);
  }

  /// True if it was handed to an operation.
  bool leave(Rank rank) {
    engine::Operation* operation = cluster_.world(rank).leave_exchange();
    if (operation != nullptr) cluster_.await(rank, *operation);
    return operation != nullptr;
  }

 private:
  SimCluster& cluster_;
  std::vector<engine::Arguments> arguments_;
};

}  // namespace

TEST_CASE("exchanges and operations mix, wherever a call is handed over or a cable is cut") {
  const std::string shape = GENERATE("pair", "mesh:4", "switch:5", "pair+ranks=2");
  CAPTURE(shape);
  SimCluster cluster(shape, {.planning = {.algorithm = Algorithm::Direct}, .management = true});
  std::minstd_rand random(7);
  int whole = 0, handed_over = 0;
  for (unsigned round = 0; round < 300; ++round) {
    CAPTURE(round);
    Workload work(
        {.count = round % 3 * 5, .in_place = round % 2 == 0, .inexact = true, .salt = round},
        cluster.size());
    Exchanges exchanges(cluster);
    std::vector<Rank> open;
    const auto leave_last = [&] {
      ++(exchanges.leave(open.back()) ? handed_over : whole);
      open.pop_back();
    };
    for (Rank rank = 0; rank < cluster.size(); ++rank) {
      if (random() % 4 != 0 && exchanges.begin(rank, work.call(rank))) {
        open.push_back(rank);
      } else {
        cluster.start(rank, work.call(rank));
      }
      if (round == 200 && rank == 0) {
        const auto& links = cluster.network().links;
        const auto is_cable = [](const LinkSpec& link) {
          return !link.is_local() && !link.standby;
        };
        const auto cable = std::find_if(links.begin(), links.end(), is_cable) - links.begin();
        cluster.set_cable(static_cast<LinkId>(cable), SimCable::State::Silent);
      }
      for (unsigned steps = random() % 6; steps > 0; --steps) cluster.step();
      if (!open.empty() && random() % 4 == 0) leave_last();
    }
    while (!open.empty()) leave_last();
    for (const std::string& error : cluster.finish()) REQUIRE(error.empty());
    REQUIRE(work.is_right());
  }
  CHECK(whole > 20);
  CHECK(handed_over > 20);
}

TEST_CASE("an exchange divides an average") {
  SimCluster cluster("triangle");
  std::array<float, 3> values{};
  Exchanges exchanges(cluster);
  for (const bool planned : {false, true}) {
    values = {1, 2, 6};
    for (Rank rank = 0; rank < 3; ++rank) {
      const std::span own(&values[rank], 1);
      const Call call = Call::all_reduce(own, own, ReduceOp::Avg);
      REQUIRE(exchanges.begin(rank, call) == planned);
      if (!planned) cluster.start(rank, call);
    }
    cluster.run_for(channel::Millis{20});
    for (Rank rank = 0; rank < 3; ++rank) CHECK_FALSE(exchanges.leave(rank));
    cluster.finish();
    CHECK(values == std::array<float, 3>{3, 3, 3});
  }
}

TEST_CASE("exchanges that disagree end in the usual error, and write nothing") {
  SimCluster cluster("pair");
  REQUIRE(run_workload(cluster, {.count = 1}).empty());
  std::array<float, 2> in = {1, 2}, out = {-1, -1};
  Exchanges exchanges(cluster);
  for (Rank rank = 0; rank < 2; ++rank) {
    const ReduceOp op = rank == 0 ? ReduceOp::Sum : ReduceOp::Max;
    REQUIRE(exchanges.begin(
        rank, Call::all_reduce(std::span(&in[rank], 1), std::span(&out[rank], 1), op)));
  }
  cluster.run_for(channel::Millis{20});
  exchanges.leave(0);
  CHECK_THAT(cluster.finish().at(0), has_text("ranks disagree on call 2"));
  cluster.run_for(channel::Millis{20});
  CHECK_FALSE(cluster.world(1).is_exchanging());
  CHECK_THROWS_WITH(exchanges.leave(1), has_text("ranks disagree on call 2"));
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
    CHECK(cluster.world(rank).is_exchanging() == (rank < 2));
    CHECK(cluster.world(rank).is_idle() == (rank == 2));
  }
  for (Rank rank = 0; rank < 3; ++rank) {
    while (cluster.engine(rank).poll()) continue;
    CHECK(operations[rank]->done());
    CHECK_FALSE(cluster.engine(rank).is_busy());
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
    REQUIRE(cluster.world(rank).is_exchanging());
    cluster.start(rank, Call::all_reduce(own, own));
    CHECK_FALSE(cluster.world(rank).is_exchanging());
  }
  for (const std::string& error : cluster.finish()) CHECK(error.empty());
  for (const auto& own : values) CHECK(own == std::array<float, 2>{22, 44});
}

TEST_CASE("an asynchronous exchange that nobody joins times out, or ends with its group") {
  SimCluster cluster("pair", {.timeout = channel::Millis{500}});
  REQUIRE(run_workload(cluster, {.count = 1}).empty());
  Workload work({.count = 1}, 2);
  const engine::Operation& operation = cluster.start(0, work.call(0));
  REQUIRE(cluster.world(0).is_exchanging());
  const bool aborted = GENERATE(false, true);
  if (aborted) cluster.world(0).fail(ErrorCode::Internal, "given up");
  CHECK(operation.done() == aborted);
  CHECK_THAT(cluster.finish().at(0), has_text(aborted ? "given up" : "not arrived: rank 1"));
  CHECK(cluster.world(0).is_idle());
  CHECK_FALSE(cluster.engine(0).is_busy());
}

TEST_CASE("a call waits its turn behind one in flight, and so is no exchange") {
  SimCluster cluster("pair");
  REQUIRE(run_workload(cluster, {.count = 1}).empty());
  Workload first({.count = 1}, 2), second({.count = 1}, 2);
  cluster.start(0, first.call(0));
  CHECK_FALSE(Exchanges(cluster).begin(0, second.call(0)));
  cluster.start(1, first.call(1));
  cluster.finish();
  CHECK(first.is_right());
}

}  // namespace meshccl::testing
