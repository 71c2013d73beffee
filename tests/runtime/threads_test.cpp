// The runtime's parts, with real threads and no links.
#include <future>

#include "lib/runtime/context.hpp"
#include "tests/support/catch.hpp"
#include "topology/file.hpp"

namespace meshccl::runtime {
namespace {

using namespace std::chrono_literals;

struct NoLinks final : transport::Connector {
  void dial(LinkId) override {}
  std::vector<transport::Connection> take() override { return {}; }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }
};

std::shared_ptr<const Network> one_rank() {
  return std::make_shared<const Network>(build_network(load_topology("host:1")));
}

}  // namespace

TEST_CASE("the progress thread is needed only while callers drive too little") {
  Handover handover(false);
  CHECK(handover.await_turn());
  const unsigned since = handover.drives();
  handover.count_drive();
  CHECK_FALSE(handover.is_needed(since));
  handover.note_busy(true);
  CHECK(handover.is_needed(since));

  handover.count_driver(1);
  auto turn = std::async(std::launch::async, [&] { return handover.await_turn(); });
  CHECK(turn.wait_for(20ms) == std::future_status::timeout);
  handover.count_driver(-1);
  handover.note_unattended(true);
  CHECK(turn.get());
  handover.stop();
  CHECK_FALSE(handover.await_turn());
}

TEST_CASE("a request during a run of an OnDemandThread gives another run") {
  std::promise<void> began, may_end, again;
  int runs = 0;
  OnDemandThread thread([&] {
    if (++runs > 1) return again.set_value();
    began.set_value();
    may_end.get_future().wait();
  });
  thread.wake();
  began.get_future().wait();
  thread.wake();
  thread.wake();
  may_end.set_value();
  CHECK(again.get_future().wait_for(60s) == std::future_status::ready);
}

TEST_CASE("helper threads run every task once, and pass on its error") {
  HelperThreads helpers(2);
  std::vector<int> runs(1000);
  helpers.run(runs.size(), [&](std::size_t task) { ++runs[task]; });
  CHECK(runs == std::vector<int>(1000, 1));
  const auto fail_one = [](std::size_t task) {
    if (task == 7) throw std::runtime_error("task 7");
  };
  CHECK_THROWS_WITH(helpers.run(20, fail_one), "task 7");
}

TEST_CASE(
    "a Driver keeps time while it waits, and ends the wait when another thread ends the call") {
  NoLinks connector;
  engine::Engine engine({one_rank()}, connector);
  engine::Group& group = engine.create_group(1, {0}, {});
  Handover handover(false);
  std::atomic<int> ticks = 0;
  Driver driver(engine, connector, handover, false, {.on_tick = [&] { ++ticks; }});
  std::array<int, 1> sent = {5}, received{};
  engine::Operation receive(Call::receive(received, 0), 0, 1), send(Call::send(sent, 0), 0, 1);
  group.submit(receive);
  CHECK_FALSE(Driver::Visit(driver).await(receive, Clock::now() + 1ms));

  auto waiter =
      std::async(std::launch::async, [&] { return Driver::Visit(driver).await(receive); });
  while (ticks < 2) std::this_thread::sleep_for(1ms);
  {
    const Driver::Visit visit(driver);
    group.submit(send);
  }
  CHECK(waiter.get());
  CHECK(received == sent);
}

TEST_CASE("an asynchronous call is planned on another thread, with no help from its caller") {
  Context context({.network = one_rank(), .connector = std::make_unique<NoLinks>()});
  engine::Group& group =
      *context.with_engine([](engine::Engine& engine) { return &engine.create_group(1, {0}, {}); });
  std::array<int, 2> input = {4, 2}, output{};
  engine::Operation& operation = context.start(group, Call::all_reduce(input, output));
  while (!context.with_engine([&](engine::Engine&) { return operation.done(); })) {
    std::this_thread::sleep_for(1ms);
  }
  CHECK(output == input);
  context.release(operation);
  context.destroy(group);
}

}  // namespace meshccl::runtime
