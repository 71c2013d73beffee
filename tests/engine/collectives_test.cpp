#include <cstring>

#include "algorithms/names.hpp"
#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {

TEST_CASE("every collective is right under every algorithm") {
  const std::string shape = GENERATE("host:1", "pair:2", "triangle", "line:4", "ring:4",
                                     "spark4-mesh", "mesh:5", "switch:4", "line:3+ranks=2");
  const bool tiled = GENERATE(false, true);
  unsigned salt = 0;
  for (const Algorithm algorithm : kAlgorithms) {
    SimOptions options{.planning = {algorithm}};
    if (tiled) options.tiling = Tiling{23, 1 + salt % 9};
    SimCluster cluster(shape, options);
    CAPTURE(shape, tiled, name_of(algorithm));
    for (const Collective collective : kDataCollectives) {
      for (const std::size_t count : {0, 1, 3, 211}) {
        for (const bool in_place : {false, true}) {
          ++salt;
          const int root = static_cast<int>(salt / 8 % cluster.size());
          REQUIRE(run_workload(cluster, {collective, count, root, in_place, false, false, salt}) ==
                  std::string());
        }
      }
    }
  }
}

TEST_CASE("variable counts are right, empty blocks included") {
  const std::string shape = GENERATE("host:1", "pair", "line:4", "spark4-mesh", "random:6:3");
  const bool tiled = GENERATE(false, true);
  SimOptions options;
  if (tiled) options.tiling = Tiling{17, 4};
  SimCluster cluster(shape, options);
  CAPTURE(shape, tiled);
  using enum Collective;
  for (const Collective collective : {AllGather, ReduceScatter, Gather, Scatter, AllToAll}) {
    for (unsigned salt = 0; salt < 6; ++salt) {
      const int root = static_cast<int>(salt % cluster.size());
      REQUIRE(run_workload(cluster, {collective, 150, root, salt % 3 == 0, true, false, salt}) ==
              std::string());
    }
  }
}

TEST_CASE("large calls are right with the planner's own tiling") {
  const std::string shape = GENERATE("spark2", "ring:4", "random:5:2", "pair+ranks=2");
  SimCluster cluster(shape);
  CAPTURE(shape);
  for (const Collective collective : kDataCollectives) {
    const std::size_t count = 400'009 / blocks_in_size(collective, cluster.size());
    REQUIRE(run_workload(cluster, {collective, count, 1, shape == "ring:4"}) == std::string());
  }
}

TEST_CASE("routes longer than a frame can name still arrive") {
  SimCluster cluster("ring:13", {.planning = {Algorithm::Direct}});
  REQUIRE(run_workload(cluster, {Collective::AllToAll, 29}) == std::string());
}

TEST_CASE("reproducible sums are the rank-order sums") {
  const std::string shape = GENERATE("triangle", "line:4", "random:6:5");
  SimCluster cluster(shape, {.planning = {.reproducible = true}});
  using enum Collective;
  for (const Collective collective : {AllReduce, Reduce, ReduceScatter}) {
    for (const std::size_t count : {5, 3001, 70'001}) {
      REQUIRE(run_workload(cluster, {collective, count, 1, count == 5, false, true}) ==
              std::string());
    }
  }
}

TEST_CASE("a mean of large fp16 values does not overflow on the way") {
  SimCluster cluster("ring:4", {.planning = {Algorithm::Ring}});
  // 49152, 50176, 51200 and 52224, whose mean is 50688.
  std::vector<std::vector<std::uint16_t>> data(4);
  for (Rank rank = 0; rank < 4; ++rank) data[rank].assign(9, 0x7a00 + 0x20 * rank);
  for (Rank rank = 0; rank < 4; ++rank) {
    const Buffer buffer{data[rank].data(), 9, DataType::Float16};
    cluster.start(rank, Call::all_reduce(buffer, buffer, ReduceOp::Avg));
  }
  cluster.finish();
  for (const auto& result : data) CHECK(result == std::vector<std::uint16_t>(9, 0x7a30));
}

TEST_CASE("the average of equal narrow floats is that value, under every algorithm") {
  const std::string shape = GENERATE("triangle", "line:4", "switch:6", "random:7:2");
  const Algorithm algorithm = GENERATE(from_range(std::begin(kAlgorithms), std::end(kAlgorithms)));
  SimCluster cluster(shape, {.planning = {algorithm}});
  const auto size = static_cast<std::size_t>(cluster.size());
  using enum DataType;
  // The second is the code of the largest number.
  for (const auto& entry : {std::pair(Float8e4m3, 0x7eU),
                            {Float8e5m2, 0x7bU},
                            {Float16, 0x7bffU},
                            {Bfloat16, 0x7f7fU}}) {
    const DataType type = entry.first;
    const std::size_t width = size_of(type);
    for (const std::size_t count : {4 * size, 300 * size}) {
      std::vector<std::byte> given(count * width);
      for (std::size_t i = 0; i < count; ++i) {
        // It starts with the least subnormal and the largest number, and signs alternate in pairs.
        const std::size_t low = (1 + i / 2 * 29) % (entry.second + 1);
        const std::size_t code =
            (i % 2 == 0 ? low : entry.second - i / 2 % 64) | (i / 2 % 2) << (8 * width - 1);
        std::memcpy(&given[i * width], &code, width);
      }
      std::vector<std::vector<std::byte>> all(size, given),
          own(size, std::vector<std::byte>(given.size() / size));
      for (Rank rank = 0; rank < cluster.size(); ++rank) {
        const Buffer buffer{all[rank].data(), count, type};
        cluster.start(rank, Call::all_reduce(buffer, buffer, ReduceOp::Avg));
        cluster.start(rank,
                      Call::reduce_scatter({given.data(), count, type},
                                           {own[rank].data(), count / size, type}, ReduceOp::Avg));
      }
      cluster.finish();
      CAPTURE(shape, name_of(algorithm), name_of(type), count);
      for (std::size_t rank = 0; rank < size; ++rank) {
        CHECK((all[rank] == given));
        CHECK(std::memcmp(own[rank].data(), &given[rank * own[rank].size()], own[rank].size()) ==
              0);
      }
    }
  }
}

TEST_CASE("a premultiplied sum takes each rank's own scalar") {
  const std::string shape = GENERATE("host:1", "triangle");
  SimCluster cluster(shape, {.tiling = Tiling{2, 2}});
  std::vector<std::vector<double>> data(cluster.size());
  std::vector<double> expected(7);
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    for (int i = 0; i < 7; ++i) {
      data[rank].push_back(10 * rank + i);
      expected[i] += data[rank][i] * (rank + 0.5);
    }
    cluster.start(rank,
                  Call::all_reduce(data[rank], data[rank], {ReduceOp::PreMulSum, rank + 0.5}));
  }
  cluster.finish();
  for (const auto& result : data) CHECK(result == expected);
}

TEST_CASE("a barrier ends on no rank before all have entered it") {
  SimCluster cluster("line:4");
  std::vector<engine::Operation*> early;
  for (const Rank rank : {0, 1, 3}) early.push_back(&cluster.start(rank, Call::barrier()));
  cluster.run_for(channel::Millis{5000});
  for (const engine::Operation* operation : early) CHECK_FALSE(operation->done());
  cluster.start(2, Call::barrier());
  CHECK(cluster.finish() == std::vector<std::string>(4));
}

TEST_CASE("many calls in flight, with one rank far ahead") {
  SimCluster cluster("ring:4");
  std::deque<Workload> workloads;
  for (unsigned i = 0; i < 120; ++i) {
    const Collective collective = i < 60 ? Collective::Broadcast : kDataCollectives[i % 8];
    workloads.emplace_back(
        WorkloadSpec{collective, i % 23 == 22 ? 90'001 : i, 0, false, false, false, i}, 4);
  }
  std::vector<engine::Operation*> ahead;
  ahead.reserve(workloads.size());
  for (Workload& workload : workloads) ahead.push_back(&cluster.start(0, workload.call(0)));
  cluster.run_for(channel::Millis{1000});
  CHECK(ahead[3]->done());
  CHECK_FALSE(ahead[40]->done());
  for (const Rank rank : {3, 1, 2}) {
    for (Workload& workload : workloads) cluster.start(rank, workload.call(rank));
  }
  REQUIRE(cluster.finish() == std::vector<std::string>(480));
  for (const Workload& workload : workloads) REQUIRE(workload.is_right());
}

TEST_CASE("calls that share a buffer take effect in order") {
  SimCluster cluster("triangle");
  std::vector<std::vector<int>> data = {{1, 2}, {10, 20}, {100, 200}};
  for (Rank rank = 0; rank < 3; ++rank) {
    for (int i = 0; i < 3; ++i) cluster.start(rank, Call::all_reduce(data[rank], data[rank]));
  }
  cluster.finish();
  for (const auto& result : data) CHECK(result == std::vector<int>{999, 1998});
}

TEST_CASE("groups run at once, relayed by ranks that make no call") {
  SimCluster cluster("line:5", {.tiling = Tiling{31, 4}});
  const std::vector<std::vector<Rank>> groups = {{4, 0}, {1, 3}};
  std::deque<Workload> workloads;
  for (unsigned id = 0; id < groups.size(); ++id) {
    Workload& workload = workloads.emplace_back(WorkloadSpec{.count = 500, .salt = id}, 2);
    for (const int member : {0, 1}) {
      const Rank rank = groups[id][member];
      cluster.start(rank, cluster.engine(rank).create_group(7 + id, groups[id], {}),
                    workload.call(member));
      // The first member's frames arrive before the second has made the group.
      cluster.run_for(channel::Millis{500});
    }
  }
  REQUIRE(cluster.finish() == std::vector<std::string>(4));
  for (const Workload& workload : workloads) CHECK(workload.is_right());
}

}  // namespace meshccl::testing
