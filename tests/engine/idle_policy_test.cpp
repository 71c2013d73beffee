#include "lib/runtime/idle_policy.hpp"

#include "lib/os/platform.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {

TEST_CASE("a waiter spins only while it has the core to itself") {
  using namespace std::chrono_literals;
  using enum runtime::IdlePolicy::Pause;
  const runtime::IdlePolicy::Clock::time_point now(1h);
  runtime::IdlePolicy policy(1, 0);
  CHECK(policy.choose(now, 0us, false, false) == None);
  CHECK(policy.choose(now, 200us, false, false) == Yield);
  CHECK(policy.choose(now, 2ms, false, false) == Sleep);
  CHECK(runtime::IdlePolicy(2, 0).choose(now, 0us, false, false) == Yield);
  CHECK(runtime::IdlePolicy(2, 0).choose(now, 0us, false, true) == Sleep);

  policy.note_yield(now, 100us, true);  // Another rank has spun on this core.
  CHECK(policy.choose(now, 0us, false, false) == Yield);
  policy.note_yield(now, 2us, false);
  CHECK(policy.choose(now, 0us, false, false) == None);

  // A thread that computes has had its whole slice, here and then on another core.
  CHECK(policy.note_yield(now - 3ms, 3ms, true));
  CHECK_FALSE(policy.note_yield(now, 3ms, true));
  CHECK(policy.choose(now + 3ms, 0us, false, false) == None);
  CHECK(policy.choose(now + 3ms, 200us, false, false) == Sleep);
  CHECK(policy.choose(now + 1s, 200us, false, false) == Yield);
}

TEST_CASE("of two ranks on one core one moves first, and ever more rarely if that does not help") {
  const auto moves = [](runtime::IdlePolicy policy) {
    std::vector<int> yields;
    for (int yield = 1; yield <= 200; ++yield) {
      if (policy.note_yield({}, std::chrono::microseconds(5), true)) yields.push_back(yield);
    }
    return yields;
  };
  CHECK(moves({1, 0}) == std::vector{8, 32, 128});
  CHECK(moves({1, 1}) == std::vector{12, 48, 192});
  CHECK(moves({2, 0}) == std::vector{128});  // Where all share cores, to its own place.
}

TEST_CASE("a thread that has moved may run wherever it could before") {
  const std::vector<int> before = os::usable_cpus();
  os::move_to_another_cpu();
  for (const int place : {0, 1, 1000}) os::move_to_cpu(place);
  CHECK(os::usable_cpus() == before);
}

}  // namespace meshccl::testing
