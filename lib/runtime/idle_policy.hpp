// What a waiting thread does between two looks at the links: it spins, then yields, then sleeps.
#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

namespace meshccl::runtime {

class IdlePolicy {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Pause : std::uint8_t { None, Yield, Sleep };

  /// `crowding` ranks share each core.
  IdlePolicy(int crowding, int rank) : crowding_(crowding), first_move_(8 + rank % 8 * 4) {}

  /// Whether the rank that is being waited for may need this very core.
  bool shares_core() const { return crowding_ > 1 || taken_yields_ > 0; }

  /// `idle_for` is the time since the wait began or anything moved. `rivals` are other threads of
  /// this rank that wait too.
  Pause choose(Clock::time_point now, Clock::duration idle_for, bool rivals, bool bulk) const {
    const bool crowded = crowding_ > 1 || rivals;
    if (!crowded && taken_yields_ == 0 && idle_for < kSpinFor) return Pause::None;
    const bool may_yield = idle_for < kYieldFor / crowding_ && now >= yield_from_;
    return may_yield && !(crowded && bulk) ? Pause::Yield : Pause::Sleep;
  }

  /// `taken` if another thread ran. True if this one should move to another core. The scheduler can
  /// leave two ranks on one for tens of milliseconds while others are free.
  bool note_yield(Clock::time_point began, Clock::duration took, bool taken) {
    if (took > kSlowYield) {
      taken_yields_ = 0;
      const bool first = began - std::exchange(last_slow_yield_, began) > 5 * kYieldPause;
      if (first && taken && crowding_ == 1) return true;
      yield_from_ = began + kYieldPause;
      return false;
    }
    taken_yields_ = taken ? taken_yields_ + 1 : 0;
    if (!taken) next_move_ = first_move_;
    if (crowding_ > 1) return yields_++ % kYieldsPerPlacing == 0;
    if (taken_yields_ < next_move_) return false;
    next_move_ *= 4;
    return true;
  }

 private:
  /// Waking from a sleep takes tens of microseconds.
  static constexpr Clock::duration kSpinFor = std::chrono::microseconds(100);
  static constexpr Clock::duration kYieldFor = std::chrono::milliseconds(1);
  /// A thread that computes keeps the core for a whole time slice once it is yielded to, whereas a
  /// sleeper is run as soon as it wakes. So if another core is no better, yields stop for a while.
  static constexpr Clock::duration kSlowYield = std::chrono::milliseconds(1);
  static constexpr Clock::duration kYieldPause = std::chrono::milliseconds(20);

  /// Ranks that yield all look equally busy to the scheduler, which leaves three on one core and
  /// one on the next. So now and then each goes back to its own place.
  static constexpr unsigned kYieldsPerPlacing = 128;

  int crowding_;
  unsigned yields_ = 1;
  /// Counts of taken yields in a row. Ranks move at different ones, or they would move together.
  std::uint64_t first_move_, next_move_ = first_move_, taken_yields_ = 0;
  Clock::time_point yield_from_, last_slow_yield_;
};

}  // namespace meshccl::runtime
