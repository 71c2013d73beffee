// Decides when a link that is in use is loaded with filler, so that it can be judged.
//
// Calls of a megabyte or so leave a slow cable idle between them, and then neither meter sees its
// sign often enough for a verdict. Filler costs a sound link bandwidth, so it is sent rarely.
#pragma once

#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class Suspicion {
 public:
  bool wants_filler() const { return filler_for_ > Millis{0}; }

  /// `window` is how long a meter takes to judge. Returns whether filler begins.
  bool raise(Millis window) {
    if (rest_ > Millis{0}) return false;
    filler_for_ = 2 * window;
    rest_ = kRest;
    return true;
  }
  void settle() { filler_for_ = Millis{0}; }
  void tick(Millis elapsed) {
    filler_for_ -= std::min(elapsed, filler_for_);
    rest_ -= std::min(elapsed, rest_);
  }

 private:
  static constexpr Millis kRest{60'000};

  Millis filler_for_{0}, rest_{0};
};

}  // namespace meshccl::channel
