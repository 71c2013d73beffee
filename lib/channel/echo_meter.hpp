// Finds a slow cable that has a long queue in front of it.
//
// The small lane waits in that queue too, so by the time that it tells of bulk bytes they have
// come, and BulkMeter finds nothing overdue. The queue shows as delay instead. Each end stamps its
// messages with a count of its ticks, and echoes the latest stamp that it has read. An end speaks
// and listens only with its small lane read dry, so a stale echo is not the fault of a busy rank.
// The queue may be in either direction, so the cable is blamed only if it carries little in both.
#pragma once

#include <optional>

#include "lib/channel/frames.hpp"
#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class EchoMeter {
 public:
  /// Since the link was made, on both lanes.
  struct Traffic {
    std::uint64_t sent = 0, received = 0, bulk = 0;
  };

  struct Finding {
    double rate;   ///< The bytes a second that the busier direction carries.
    bool is_sure;  ///< Most echoes were stale, and not just some.
  };

  /// A link is slow below `floor` bytes a second, over a window of that length, if its round trip
  /// also takes more than `delay_ticks`.
  void set_limits(double floor, Millis window, std::uint32_t delay_ticks) {
    floor_ = floor;
    window_length_ = window;
    stale_ticks_ = std::max(delay_ticks, 2U) + 1;  // With no delay, an echo is up to two ticks old.
  }

  /// Bulk data has moved lately, so this end should speak at every tick.
  bool is_active() const { return active_for_ > 0; }
  Stamps stamps(bool is_dry) const { return {ticks_, is_dry ? heard_ : 0}; }
  void note(const Stamps& theirs) {
    heard_ = theirs.own;
    if (theirs.echo != 0) echo_ = theirs.echo;
  }

  /// Returns a finding if the link seems slow.
  std::optional<Finding> tick(Millis elapsed, bool is_dry, const Traffic& traffic) {
    const std::uint32_t echo = std::exchange(echo_, 0);
    if (is_active() && is_dry && echo != 0) {
      ++window_.samples;
      window_.stale += ticks_ - echo >= stale_ticks_ ? 1 : 0;
    }
    ++ticks_;
    const bool moved = std::exchange(bulk_, traffic.bulk) != traffic.bulk;
    active_for_ = moved ? kActiveTicks : std::max(active_for_ - 1, 0);
    if (is_active() && (window_.span += elapsed) < window_length_) return {};
    const Window past = std::exchange(window_, {traffic});
    if (!is_active() || past.samples < kFewestSamples || 4 * past.stale < past.samples) return {};
    const auto bytes =
        std::max(traffic.sent - past.before.sent, traffic.received - past.before.received);
    const double rate = double(bytes) / std::chrono::duration<double>(past.span).count();
    if (rate >= floor_) return {};
    return Finding{rate, 4 * past.stale >= 3 * past.samples};
  }

 private:
  static constexpr int kActiveTicks = 25, kFewestSamples = 8;

  struct Window {
    Traffic before;
    Millis span{0};
    int samples = 0, stale = 0;
  };

  double floor_ = 0;
  Millis window_length_{0};
  Window window_;
  std::uint64_t bulk_ = 0;
  std::uint32_t stale_ticks_ = 0, ticks_ = 1, heard_ = 0, echo_ = 0;
  int active_for_ = 0;
};

}  // namespace meshccl::channel
