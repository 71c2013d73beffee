// Decides when a link's bulk lane should take more than its usual few milliseconds of data.
//
// The far end's BulkMeter blames a cable only for bytes that stay overdue for two ticks, which a
// shallow lane never holds unless the cable nearly stands still. So a lane that is full, and yet
// takes less than the meter's floor, is made deep for long enough to be judged.
#pragma once

#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class LaneDepth {
 public:
  bool is_deep() const { return deep_for_ > Millis{0}; }

  /// `sent` counts the bytes given to the lane, and `floor` is in bytes a second.
  void tick(Millis elapsed, bool is_full, std::uint64_t sent, double floor) {
    deep_for_ = std::max(deep_for_ - elapsed, Millis{0});
    full_for_ += is_full ? elapsed : Millis{0};
    if ((span_ += elapsed) < kLook) return;
    const bool lags = double(sent - sent_before_) < floor * double(span_.count()) / 1000;
    if (lags && 2 * full_for_ > span_) deep_for_ = kDeepFor;
    span_ = full_for_ = Millis{0};
    sent_before_ = sent;
  }

 private:
  static constexpr Millis kLook{200}, kDeepFor{4000};

  Millis span_{0}, full_for_{0}, deep_for_{0};
  std::uint64_t sent_before_ = 0;
};

}  // namespace meshccl::channel
