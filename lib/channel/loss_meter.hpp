// Finds a lossy cable from the far end's count of the packets that it had to send again.
//
// A rate does not show one reliably. A steady stream mends its losses quickly, and so passes a
// trial, whereas a collective waits out a timeout for each loss near the end of a burst.
#pragma once

#include <optional>

#include "lib/channel/setup.hpp"
#include "lib/os/packet_counts.hpp"

namespace meshccl::channel {

class LossMeter {
 public:
  void note(os::PacketCounts counts) { latest_ = counts; }

  /// Returns the share of packets lost, once it is clear that the link is lossy. A link that
  /// receives `sound_rate` bytes a second all the same is not, unless it is on trial.
  std::optional<double> tick(Millis elapsed, std::uint64_t received, double sound_rate,
                             bool on_trial) {
    window_.span += elapsed;
    // It is signed, since a packet that was counted as lost may turn out to have been late.
    const auto lost = static_cast<std::int32_t>(latest_.lost - window_.before.lost);
    window_.lossy_ticks += lost > std::exchange(window_.lost, lost) ? 1 : 0;
    const double share = lost / std::max(1.0, double(latest_.sent - window_.before.sent));
    const double seconds = std::chrono::duration<double>(window_.span).count();
    const bool lags = double(received - window_.received_before) < sound_rate * seconds;
    const bool lossy = window_.lossy_ticks >= kFewestTicks && lost >= kFewestPackets &&
                       (on_trial ? share >= kShareOnTrial : share >= kShare && lags);
    if (lossy || window_.span >= kWindow) window_ = {latest_, received};
    return lossy ? std::optional(share) : std::nullopt;
  }

 private:
  // One hiccup loses many packets, but all at once.
  static constexpr int kFewestTicks = 5, kFewestPackets = 20;
  static constexpr double kShare = 0.015, kShareOnTrial = 0.005;
  static constexpr Millis kWindow{2000};

  struct Window {
    os::PacketCounts before;
    std::uint64_t received_before = 0;
    Millis span{0};
    int lost = 0, lossy_ticks = 0;
  };

  os::PacketCounts latest_;
  Window window_;
};

}  // namespace meshccl::channel
