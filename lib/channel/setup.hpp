// What every part of the channel layer knows from the start.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/os/log.hpp"
#include "topology/network.hpp"

namespace meshccl::channel {

using Millis = std::chrono::milliseconds;

/// Every interval of the protocol, derived from how long a rank may be silent. With the default of
/// 3 s, a silent cable is found in half a second.
struct Timers {
  explicit Timers(Millis limit = std::chrono::seconds(3)) : peer_timeout(limit) {}

  Millis peer_timeout;
  /// How often the owner should call tick().
  Millis tick = std::clamp(peer_timeout / 150, Millis{1}, Millis{100});
  /// The silence after which a link or a rank is pinged, or a channel is checked for a gap.
  Millis heartbeat = std::clamp(peer_timeout / 30, 3 * tick, Millis{1000});
  /// How long a link's ping may go unanswered.
  Millis link_timeout = std::max(peer_timeout / 10, heartbeat);
};

/// This many links may be added to one rank's after the start. Room for them is set aside.
inline constexpr std::size_t kMostAddedLinks = 256;

struct Setup {
  const Network* network;  ///< Endpoint::rewire replaces it.
  Rank self;
  Timers timers = Timers{};
  os::Log log = {};
};

}  // namespace meshccl::channel
