// Decides when one link is pinged, and when its silence means that it has failed.
#pragma once

#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class Heartbeat {
 public:
  struct Verdict {
    bool heard = false, send_ping = false, send_pong = false, silent = false;
  };

  /// A link is pinged after `interval` of silence, and must answer within `timeout`.
  Heartbeat(Millis interval, Millis timeout) : interval_(interval), timeout_(timeout) {}

  void note_sent(bool wants_answer) {
    sent_ = true;
    expecting_ |= wants_answer;
  }
  void note_heard() { heard_ = true; }
  void note_bulk_bytes() { heard_bulk_ = true; }
  Millis silence() const { return silence_; }

  /// A link with no traffic is pinged `slowdown` times less often.
  Verdict tick(Millis elapsed, int slowdown) {
    Verdict verdict{std::exchange(heard_, false)};
    if (std::exchange(sent_, false)) {
      since_sent_ = Millis{0};
      heard_bulk_ = false;
    } else {
      // The peer's ping may be stuck behind its own data, so it is answered unasked.
      verdict.send_pong = (since_sent_ += elapsed) >= interval_ && heard_bulk_;
    }
    if (verdict.heard) {
      silence_ = unanswered_ = Millis{0};
      pinged_ = expecting_ = false;
      return verdict;
    }
    silence_ += elapsed;
    if (pinged_) {
      verdict.silent = (unanswered_ += elapsed) >= timeout_;
    } else {
      verdict.send_ping = pinged_ = silence_ >= (expecting_ ? 1 : slowdown) * interval_;
    }
    return verdict;
  }

 private:
  Millis interval_, timeout_;
  bool heard_ = false, sent_ = false;  ///< These count from the last tick.
  bool heard_bulk_ = false;            ///< Bulk bytes have come since this end last sent.
  bool expecting_ = false;             ///< This end has sent traffic since it last heard.
  bool pinged_ = false;
  Millis silence_{0}, since_sent_{0}, unanswered_{0};
};

}  // namespace meshccl::channel
