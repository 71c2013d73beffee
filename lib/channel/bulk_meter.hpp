// Judges one link by the bulk data that arrives on it.
//
// A low rate alone says nothing about a cable, since either rank may be busy. So the far end keeps
// saying, on the small lane, how many bytes it has given to the bulk lane. The link is *starving*
// this end if bytes that it was given two such messages ago have still not come, although the lane
// has been read dry. The messages show that the far end runs, and the dry lane that this end keeps
// up. Only a link that does so most of the time, at a low rate, is called slow or stuck.
#pragma once

#include <functional>

#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class BulkMeter {
 public:
  /// A link is Suspect if its rate is low, but it has not starved this end often enough.
  enum class Verdict : std::uint8_t { None, Sound, Suspect, Slow, Stuck };

  /// A link is slow below `floor` bytes a second, and sound again at sound_rate().
  void set_floor(double floor, const Timers& timers);

  void note_frame(std::uint64_t bytes) {
    received_ += bytes;
    moved_ = true;
  }
  void note_part_of_frame() { moved_ = true; }
  /// The far end has given this many bytes to the lane since the link was connected.
  void note_sent(std::uint64_t total) {
    sent_ = total;
    has_news_ = true;
  }

  /// What has arrived so far counts toward no verdict.
  void begin_window() { window_ = {received_, {}, received_}; }

  std::uint64_t received() const { return received_; }
  bool is_waiting() const { return sent_ > received_; }
  Millis window_length() const { return window_length_; }
  double floor() const { return floor_; }
  double sound_rate() const { return 1.25 * floor_; }
  /// Filler takes from the caps and buses that sound links share. So after a failed trial the link
  /// rests, the longer the more it carried.
  bool is_resting() const { return rest_ > Millis{0}; }
  void rest(Millis span) { rest_ = span; }
  /// Roughly how many bytes a second arrived just before the latest verdict of Slow.
  double rate() const { return rate_; }

  /// `read` polls the lane once more. Only time spent waiting counts, unless the link is on trial.
  Verdict tick(Millis elapsed, bool on_trial, const std::function<void()>& read);

 private:
  struct Window {
    std::uint64_t received_before = 0;
    Millis span{0};
    std::uint64_t received_by_half = 0;  ///< A fault may have begun within the first half.
    Millis first_half{0};
    int samples = 0, starved = 0;
  };

  double floor_ = 0, rate_ = 0;
  Millis window_length_{0};
  Window window_;
  std::uint64_t sent_ = 0, received_ = 0;
  std::array<std::uint64_t, 2> sent_before_{};  ///< As of the last two samples, the older first.
  bool has_news_ = false, moved_ = false;       ///< These count from the last tick.
  Millis motionless_{0}, rest_{0};
};

}  // namespace meshccl::channel
