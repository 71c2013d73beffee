// The datagrams that hosts send each other to find and measure cables.
#pragma once

#include <optional>

#include "lib/control/secret.hpp"
#include "lib/discovery/survey.hpp"
#include "lib/discovery/train.hpp"

namespace meshccl::discovery {

struct Probe {
  /// A Ping gets an Echo. Cars make up a train, and a Query after them gets a Report.
  enum class Kind : std::uint8_t { Ping, Echo, Car, Query, Report };
  Kind kind = Kind::Ping;
  PortId from = kNoPort;
  PortId asker = kNoPort;    ///< Echo, Report: the port that is being answered.
  std::uint32_t number = 0;  ///< Ping, Echo: the IP packet's size. Otherwise the train.
  std::uint32_t sequence = 0;
  bool sampled = false;       ///< Car: the Report should have its time.
  std::int64_t clock_ns = 0;  ///< Ping: when it left. Echo: that, plus the time it was held.
  std::vector<TrainSample> samples = {};  ///< Report: times are since `clock_ns`.
};

/// A Report of this many fits the smallest packet that IPv6 allows.
inline constexpr std::size_t kMaxTrainSamples = 96;

/// With a proof of `key`. Padding may follow.
std::string seal_probe(const Probe& probe, const control::Secret& key);
/// Nothing unless it was sealed with `key`.
std::optional<Probe> unseal_probe(std::string_view bytes, const control::Secret& key);

}  // namespace meshccl::discovery
