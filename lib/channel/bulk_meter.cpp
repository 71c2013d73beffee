#include "lib/channel/bulk_meter.hpp"

#include "lib/transport/frame.hpp"

namespace meshccl::channel {

// A shorter window would take TCP's pause after a few lost packets for a fault.
constexpr Millis kShortestWindow{1500};
constexpr int kFewestSamples = 8;
// Bytes are counted in whole frames, so a rate is known only to within one frame a window.
constexpr double kUncountedBytes = transport::kMaxPayloadBytes;

static double seconds_in(Millis span) { return std::chrono::duration<double>(span).count(); }

void BulkMeter::set_floor(double floor, const Timers& timers) {
  floor_ = floor;
  window_length_ = std::max({kShortestWindow, timers.peer_timeout / 2,
                             Millis(static_cast<long>(2000 * kUncountedBytes / floor))});
  begin_window();
}

BulkMeter::Verdict BulkMeter::tick(Millis elapsed, bool on_trial,
                                   const std::function<void()>& read) {
  const bool moved = std::exchange(moved_, false);
  motionless_ = moved || !is_waiting() ? Millis{0} : motionless_ + elapsed;
  if (on_trial && is_resting()) {
    rest_ -= elapsed;
    begin_window();
    return Verdict::None;
  }
  if (is_waiting() || on_trial) window_.span += elapsed;
  if (std::exchange(has_news_, false) && is_waiting()) {
    ++window_.samples;
    if (sent_before_[0] > received_) {
      read();
      if (!moved_) ++window_.starved;
    }
    sent_before_ = {sent_before_[1], sent_};
  }

  if (window_.span <= window_length_ / 2) {
    window_.first_half = window_.span;
    window_.received_by_half = received_;
  }
  const auto bytes = static_cast<double>(received_ - window_.received_before);
  const bool enough = bytes >= sound_rate() * seconds_in(window_length_);
  if (!enough && (window_.span < window_length_ || window_.samples < kFewestSamples)) {
    return Verdict::None;
  }
  const Window past = std::exchange(window_, {received_, {}, received_});
  if (enough) return past.span <= window_length_ ? Verdict::Sound : Verdict::None;
  rate_ = double(received_ - past.received_by_half) / seconds_in(past.span - past.first_half);
  // A link that healed during its trial goes straight on to the next.
  if (on_trial && rate_ < sound_rate()) {
    const auto early_bytes = static_cast<double>(past.received_by_half - past.received_before);
    rest_ = Millis(static_cast<long>(6000 * std::min(early_bytes, bytes / 2) / sound_rate()));
  }
  const bool slow = bytes + kUncountedBytes < floor_ * seconds_in(past.span);
  if (!slow) return Verdict::None;
  if (4 * past.starved < 3 * past.samples) return Verdict::Suspect;
  return motionless_ >= window_length_ / 2 ? Verdict::Stuck : Verdict::Slow;
}

}  // namespace meshccl::channel
