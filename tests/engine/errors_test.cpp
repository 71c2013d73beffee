#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

std::string error_on(SimCluster& cluster, Rank rank) {
  const auto& error = cluster.world(rank).error();
  return error ? error->what() : "";
}

}  // namespace

TEST_CASE("a bad call is refused with its cause") {
  std::vector<float> data(12);
  const auto part = [&](std::size_t first, std::size_t count) {
    return std::span(data).subspan(first, count);
  };
  const auto refuses = [](const Call& call, const std::string& cause) {
    CHECK_THROWS_WITH(engine::check_call(call, 1, 3), has_text(cause));
  };
  std::vector<int> integers(12);
  const std::vector<std::size_t> counts = {2, 2, 2}, clashing = {0, 4, 5}, past = {0, 2, 11};
  refuses(Call::all_reduce({nullptr, 12, DataType::Float32}, data), "input is null");
  refuses(Call::all_reduce(part(0, 6), part(1, 6)), "overlap");
  refuses(Call::all_reduce(part(0, 6), part(6, 5)), "6 elements in the input but 5");
  refuses(Call::all_reduce(data, integers), "use one type");
  refuses(Call::all_reduce(data, data, ReduceOp::BitAnd), "not defined");
  refuses(Call::all_reduce(data, data, ReduceOp{99}), "no operator");
  refuses(Call::all_reduce({data.data(), 1, DataType{99}}, data), "no such data type");
  refuses(Call::send({data.data(), std::size_t(-1), DataType::Float32}, 0), "negative");
  refuses(Call::broadcast(data, data, 3), "root is 3");
  refuses(Call::send(data, -1), "peer is -1");
  refuses(Call::all_gather(part(0, 4), data), "not in place");
  refuses(Call::all_gather(part(0, 1), part(1, 4)), "equal block");
  refuses(Call::all_to_all(data, data), "separate buffers");
  refuses(Call::all_gather_v(part(0, 2), part(2, 10), {counts, clashing}), "ranks 1 and 2 overlap");
  refuses(Call::all_gather_v(part(0, 2), part(2, 10), {counts, past}), "runs past");
  refuses(Call::all_gather_v(part(0, 2), part(2, 10), {std::span(counts).first(2)}), "2 counts");
  CHECK(engine::check_call(Call::all_gather(part(4, 4), data), 1, 3).in_place);
  CHECK(engine::check_call(Call::gather(data, {}, 0), 1, 3).count == 12);
}

TEST_CASE("ranks that disagree all get an error that says how") {
  using enum Collective;
  struct Disagreement {
    WorkloadSpec most, odd;
    std::string cause;
  };
  const std::vector<Disagreement> cases = {
      {{AllReduce, 8}, {AllReduce, 9}, "of 9 float"},
      {{AllReduce, 8}, {AllReduce, 0}, "of 0 float"},
      {{AllReduce, 8}, {AllReduce, 400'000}, "of 400000 float"},
      {{AllReduce, 400'000}, {AllGather, 100'000}, "allgather"},
      {{Broadcast, 8, 0}, {Broadcast, 8, 2}, "root 2"},
      {{Broadcast, 8, 2}, {Broadcast, 8, 0}, "root 0"},
      {{Reduce, 400'000, 0}, {Reduce, 400'000, 2}, "root 2"},
      {{AllToAll, 50, 0, false, true}, {AllToAll, 60, 0, false, true}, "make the counts match"},
      {{AllGather, 50, 0, false, true}, {AllGather, 60, 0, false, true}, "counts"},
  };
  for (const Disagreement& disagreement : cases) {
    SimCluster cluster("line:4");
    Workload most(disagreement.most, 4), odd(disagreement.odd, 4);
    for (Rank rank = 0; rank < 4; ++rank) cluster.start(rank, (rank == 2 ? odd : most).call(rank));
    cluster.finish();
    cluster.run_for(channel::Millis{100});
    CHECK(cluster.now() < channel::Millis{2000});
    for (Rank rank = 0; rank < 4; ++rank) {
      CHECK_THAT(error_on(cluster, rank), has_text(disagreement.cause));
      CHECK_THROWS_AS(cluster.start(rank, Call::barrier()), Error);
    }
  }
}

TEST_CASE("every survivor names a dead rank within five seconds, and they can go on without it") {
  const std::string shape = GENERATE("ring:4", "switch:4", "pair+ranks=2");
  const Rank victim = GENERATE(0, 2);
  const bool stopped = GENERATE(false, true);
  CAPTURE(shape, victim, stopped);
  SimCluster cluster(shape, {.management = true, .tiling = Tiling{20, 4}});
  Workload workload({.count = 2000}, 4);
  std::vector<Rank> survivors = {0, 1, 2, 3};
  std::erase(survivors, victim);
  for (const Rank rank : survivors) cluster.start(rank, workload.call(rank));
  cluster.submit(victim, cluster.world(victim), workload.call(victim));
  for (int i = 0; i < 40; ++i) cluster.step();
  stopped ? cluster.pause(victim) : cluster.kill(victim);

  for (const std::string& error : cluster.finish()) {
    CHECK_THAT(error, has_text("rank " + std::to_string(victim) + " on ") && has_text("is dead"));
  }
  CHECK(cluster.now() < channel::Millis{5000});
  for (const Rank rank : survivors) CHECK(cluster.world(rank).is_dead(victim));
  const auto at_error = workload.memory();

  Workload after({.count = 500}, 3);
  for (int member = 0; member < 3; ++member) {
    const Rank rank = survivors[member];
    cluster.start(rank, cluster.engine(rank).create_group(9, survivors, {}), after.call(member));
  }
  CHECK(cluster.finish() == std::vector<std::string>(3));
  CHECK(after.is_right());
  CHECK((workload.memory() == at_error));
}

TEST_CASE("a partition is an error on both sides") {
  SimCluster cluster("line:4");
  cluster.set_cable(1, SimCable::State::Silent);
  for (Rank rank = 0; rank < 4; ++rank) cluster.start(rank, Call::barrier());
  for (const std::string& error : cluster.finish()) CHECK_THAT(error, has_text("cut off"));
  CHECK(cluster.now() < channel::Millis{5000});
}

TEST_CASE("a late rank is not dead, and a timeout says who is missing") {
  SimCluster cluster("ring:5", {.timeout = channel::Millis{20'000}});
  for (const Rank rank : {0, 1, 4}) cluster.start(rank, Call::barrier());
  for (const std::string& error : cluster.finish()) {
    CHECK_THAT(error, has_text("call 1 (barrier): not arrived: rank 2 on n2, rank 3 on n3."));
  }
  CHECK(cluster.now() >= channel::Millis{20'000});
  CHECK_FALSE(cluster.engine(0).is_dead(2));
}

TEST_CASE("a long wait names who is missing at doubling times, unless it has no limit") {
  const bool limited = GENERATE(true, false);
  SimCluster cluster("ring:5", {.timeout = channel::Millis{limited ? 100'000 : 0}});
  for (const Rank rank : {0, 1, 4}) cluster.start(rank, Call::barrier());
  cluster.run_for(channel::Millis{45'000});
  for (const Rank rank : {2, 3}) cluster.start(rank, Call::barrier());
  CHECK(cluster.finish() == std::vector<std::string>(5));
  const auto lines_with = [&](const std::string& text) {
    return std::count_if(cluster.log.begin(), cluster.log.end(), [&](const std::string& line) {
      return line.find(text) != std::string::npos;
    });
  };
  CHECK(lines_with("has waited") == (limited ? 9 : 0));
  for (const std::string seconds : {"10", "20", "40"}) {
    CHECK(lines_with(seconds + " s in call 1 (barrier): not arrived: rank 2 on n2, rank 3 on n3") ==
          (limited ? 3 : 0));
  }
}

TEST_CASE("a rank that leaves, or drops its communicator, is not waited for") {
  const bool leaves = GENERATE(false, true);
  const bool transfer = GENERATE(false, true);
  SimCluster cluster("triangle");
  if (leaves) {
    cluster.engine(2).endpoint().leave();
  } else {
    cluster.engine(2).destroy_group(cluster.world(2));
  }
  std::vector<int> data(1);
  for (const Rank rank : {0, 1}) {
    cluster.start(rank, transfer ? Call::receive(data, 2) : Call::barrier());
  }
  for (const std::string& error : cluster.finish()) {
    CHECK_THAT(error, has_text(leaves ? "rank 2 on n2 left" : "rank 2 on n2 destroyed"));
  }
}

TEST_CASE("a rank that is gone is found though an older call waits for another") {
  SimCluster cluster("triangle");
  cluster.engine(2).destroy_group(cluster.world(2));
  std::vector<int> unsent(1), data(1);
  cluster.start(0, Call::receive(unsent, 1));
  for (int i = 0; i < 20; ++i) {
    for (const Rank rank : {0, 1}) cluster.start(rank, Call::broadcast(data, data, 0));
  }
  CHECK_THAT(cluster.finish().front(), has_text("rank 2 on n2 destroyed"));
}

TEST_CASE("a send whose last acknowledgement is lost succeeds, though its receiver has left") {
  SimCluster cluster("triangle", {.delay_percent = 0});
  std::vector<int> sent(20'000, 7), received(sent.size());
  cluster.start(0, Call::send(sent, 1));
  const engine::Operation& receive = cluster.start(1, Call::receive(received, 0));
  cluster.before_poll = [&] {
    if (receive.done()) cluster.set_cable(0, SimCable::State::Silent);
  };
  while (!receive.done()) cluster.step();
  cluster.engine(1).endpoint().leave();
  CHECK(cluster.finish() == std::vector<std::string>(2));
  CHECK((received == sent));
}

TEST_CASE("a rank that has left relays until the others have left too") {
  SimCluster cluster("line:3+cables=2");
  cluster.engine(1).endpoint().leave();
  cluster.run_for(channel::Millis{100});
  cluster.set_cable(0, SimCable::State::Broken);
  cluster.run_for(channel::Millis{5000});
  CHECK_FALSE(cluster.engine(1).endpoint().may_stop());
  std::vector<int> sent = {4, 2}, received(2);
  cluster.start(0, Call::send(sent, 2));
  cluster.start(2, Call::receive(received, 0));
  cluster.finish();
  CHECK(received == sent);
  for (const Rank rank : {0, 2}) cluster.engine(rank).endpoint().leave();
  cluster.run_for(channel::Millis{40});
  for (Rank rank = 0; rank < 3; ++rank) CHECK(cluster.engine(rank).endpoint().may_stop());
  CHECK_FALSE(cluster.engine(0).is_dead(2));
}

TEST_CASE("after an abort no buffer is touched, and other groups carry on") {
  for (int steps = 5; steps < 80; steps += 7) {
    SimCluster cluster("ring:4", {.seed = unsigned(steps), .tiling = Tiling{30, 4}});
    auto doomed = std::make_unique<Workload>(WorkloadSpec{.count = 9000}, 4);
    Workload other({.count = 900}, 4);
    doomed->start(cluster);
    for (Rank rank = 0; rank < 4; ++rank) {
      cluster.start(rank, cluster.engine(rank).create_group(5, {0, 1, 2, 3}, {}), other.call(rank));
    }
    for (int i = 0; i < steps; ++i) cluster.step();
    for (Rank rank = 0; rank < 4; ++rank) cluster.world(rank).fail(ErrorCode::InvalidUsage, "stop");
    // The sanitizer builds see any later read or write.
    doomed.reset();
    CHECK(cluster.finish() ==
          std::vector<std::string>{"stop", "stop", "stop", "stop", "", "", "", ""});
    CHECK(other.is_right());
  }
}

}  // namespace meshccl::testing
