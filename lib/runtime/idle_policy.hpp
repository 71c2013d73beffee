// What a waiting thread does between two looks at the links: it spins, then yields, then sleeps.
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>

namespace meshccl::runtime {

using Clock = std::chrono::steady_clock;

class IdlePolicy {
 public:
  enum class Pause : std::uint8_t { Spin, Yield, Sleep };

  explicit IdlePolicy(bool shares_core) : shares_core_(shares_core) {}

  /// Whether the job has more ranks than cores.
  bool shares_core() const { return shares_core_; }
  /// Spinning is wrong if the rank that is being waited for may need this very core.
  bool may_spin() const { return !shares_core_ && taken_yields_ == 0; }

  /// `idle_for` is the time since the wait began or anything moved. `rivals` says that other
  /// threads of this rank wait too.
  Pause choose(Clock::time_point now, Clock::duration idle_for, bool rivals, bool bulk) const {
    if (may_spin() && !rivals && idle_for < kSpinFor) return Pause::Spin;
    const bool may_yield =
        idle_for < (shares_core_ ? kSpinFor * 2 : kYieldFor) && now >= yield_from_;
    return may_yield && !((shares_core_ || rivals) && bulk) ? Pause::Yield : Pause::Sleep;
  }

  /// `taken` says that another thread ran during the yield.
  void note_yield(Clock::time_point began, Clock::duration took, bool taken) {
    taken_yields_ = taken && took <= kSlowYield ? taken_yields_ + 1 : 0;
    if (took > kSlowYield) yield_from_ = began + kYieldPause;
    // The scheduler can leave two ranks that yield on one core while others are free, but it looks
    // for a free core when a thread wakes. So they sleep for a moment, ever more rarely.
    if (taken_yields_ >= 8 && std::has_single_bit(taken_yields_)) yield_from_ = began + kSpinFor;
  }

 private:
  /// Waking from a sleep takes tens of microseconds.
  static constexpr Clock::duration kSpinFor = std::chrono::microseconds(100);
  static constexpr Clock::duration kYieldFor = std::chrono::milliseconds(1);
  /// A thread that computes keeps the core for a whole time slice once it is yielded to, whereas a
  /// sleeper is run as soon as it wakes. So after such a slow yield, yields stop for a while.
  static constexpr Clock::duration kSlowYield = std::chrono::milliseconds(1);
  static constexpr Clock::duration kYieldPause = std::chrono::milliseconds(20);

  bool shares_core_;
  std::uint64_t taken_yields_ = 0;  ///< This many yields in a row have let another thread run.
  Clock::time_point yield_from_;
};

}  // namespace meshccl::runtime
