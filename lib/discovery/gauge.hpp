// One host's measurements of its own flows.
#pragma once

#include "lib/discovery/prober.hpp"
#include "lib/discovery/schedule.hpp"

namespace meshccl::discovery {

/// The sender could not fill the path.
inline constexpr Speed kTooFastToTell = ~Speed{0};
inline constexpr int kLargestProbe = 16384;

/// Readings of one speed differ by up to 4%.
constexpr Speed nearly(Speed speed) { return speed - speed / 25; }
constexpr bool is_clearly_below(Speed speed, Speed other) { return speed < nearly(other); }

struct PathReading {
  std::uint32_t latency_ns = 0;
  int largest_packet = 0;  ///< 0 if nothing was answered.
};

class Gauge {
 public:
  Gauge(Prober& prober, const Survey& survey) : prober_(prober), survey_(survey) {}

  PathReading read_path(const Flow& flow);
  /// The total speed of the trial's flows; 0 if they went unanswered. Several flows at once need
  /// each port to have been measured alone. A reading of `enough` or more is not repeated.
  Speed read_speed(const Trial& trial, Speed enough);

 private:
  Aim aim_of(const Flow& flow) const;
  std::vector<Prober::Train> first_trains(const Trial& trial) const;

  Prober& prober_;
  const Survey& survey_;
  std::map<PortId, std::uint32_t> packets_;  ///< The length of train that each port needed.
};

}  // namespace meshccl::discovery
