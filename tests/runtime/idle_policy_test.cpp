#include "lib/runtime/idle_policy.hpp"

#include <vector>

#include "tests/support/catch.hpp"

namespace meshccl::runtime {

using namespace std::chrono_literals;

TEST_CASE("a waiter spins only while it has the core to itself") {
  using enum IdlePolicy::Pause;
  const Clock::time_point now(1h);
  IdlePolicy policy(false);
  CHECK(policy.choose(now, 0us, false, false) == Spin);
  CHECK(policy.choose(now, 200us, false, false) == Yield);
  CHECK(policy.choose(now, 2ms, false, false) == Sleep);
  CHECK(IdlePolicy(true).choose(now, 0us, false, false) == Yield);
  CHECK(IdlePolicy(true).choose(now, 0us, false, true) == Sleep);

  policy.note_yield(now, 100us, true);  // Another rank has spun on this core.
  CHECK(policy.choose(now, 0us, false, false) == Yield);
  policy.note_yield(now, 2us, false);
  CHECK(policy.choose(now, 0us, false, false) == Spin);

  policy.note_yield(now, 3ms, true);  // A thread that computes has had its whole slice.
  CHECK(policy.choose(now + 3ms, 0us, false, false) == Spin);
  CHECK(policy.choose(now + 3ms, 200us, false, false) == Sleep);
  CHECK(policy.choose(now + 1s, 200us, false, false) == Yield);
}

TEST_CASE("a rank that keeps yielding to another sleeps, ever more rarely if that does not help") {
  IdlePolicy policy(false);
  std::vector<int> sleeps;
  for (int yield = 1; yield <= 100; ++yield) {
    const Clock::time_point now(yield * 1s);
    policy.note_yield(now, 5us, true);
    if (policy.choose(now, 0us, false, false) == IdlePolicy::Pause::Sleep) sleeps.push_back(yield);
  }
  CHECK(sleeps == std::vector{8, 16, 32, 64});
}

}  // namespace meshccl::runtime
