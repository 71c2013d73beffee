#include "lib/discovery/gauge.hpp"

#include <algorithm>
#include <limits>

namespace meshccl::discovery {
namespace {

constexpr int kLatencyPings = 6;

// Trains grow until the path holds them back this long: timers jitter by tens of microseconds, and
// the aim is 1%. After the longer time, one reading needs no second.
constexpr std::int64_t kWindowNs = 10'000'000, kSureWindowNs = 40'000'000;
constexpr std::size_t kWindowSamples = 6;
// A management network may be so slow that the longer first train would hold up the start.
constexpr std::uint32_t kFirstTrainBytes = 192 << 10, kFirstSlowTrainBytes = 32 << 10;
constexpr std::uint64_t kGentleGrowthBytes = 128 << 10;
// A path that has not held back this many bytes, or this much of a slow processor's time, will not.
constexpr std::uint64_t kUnheldBytes = 2 << 20;
constexpr std::int64_t kUnheldSendingNs = 30'000'000;
constexpr std::uint64_t kLongestTrainBytes = 16 << 20;
constexpr std::int64_t kLongestTrainNs = 150'000'000;
constexpr std::size_t kMostReadings = 7;
constexpr int kMostTrains = 24;

// Moves the samples to the sender's clock, taking the quickest packet's transit as zero.
void align_clocks(TrainRecord& record, std::int64_t& offset) {
  constexpr std::int64_t kLatestClock = std::int64_t{1} << 62;
  std::erase_if(record.samples, [&](const TrainSample& sample) {
    return sample.sequence >= record.sent_ns.size() || sample.arrived_ns < 0 ||
           sample.arrived_ns > kLatestClock;
  });
  for (const TrainSample& sample : record.samples) {
    offset = std::min(offset, sample.arrived_ns - record.sent_ns[sample.sequence]);
  }
  for (TrainSample& sample : record.samples) sample.arrived_ns -= offset;
}

// The faster of two readings that agree to 1%, if there are any; `readings` ascend.
Speed agreed_speed(const std::vector<Speed>& readings) {
  for (std::size_t i = readings.size(); i-- > 1;) {
    // Stalls only slow a train, so two slow ones that agree do not outvote faster ones.
    if ((readings[i] - readings[i - 1]) * 100 <= readings[i] && i >= readings.size() / 2 &&
        (readings.size() >= 4 || i + 1 == readings.size())) {
      return readings[i];
    }
  }
  return 0;
}

std::int64_t span_ns(const TrainRecord& record) {
  return record.samples.empty() ? 0
                                : record.samples.back().arrived_ns - record.samples[0].arrived_ns;
}

// How many times longer the next train should be.
double growth_after(const TrainRate& rate, std::uint64_t bytes) {
  if (rate.speed == 0) return bytes < kGentleGrowthBytes ? 1.5 : 2;
  const std::int64_t missing_ns = std::max<std::int64_t>(0, kWindowNs * 3 / 2 - rate.window_ns);
  const double missing = static_cast<double>(rate.speed) / 8e9 * static_cast<double>(missing_ns);
  return std::clamp(1 + missing / static_cast<double>(bytes), 1.25, 4.0);
}

}  // namespace

Aim Gauge::aim_of(const Flow& flow) const {
  return {flow.from, choose_addresses(survey_, flow.from, flow.to), survey_.ports[flow.to].host};
}

PathReading Gauge::read_path(const Flow& flow) {
  const Aim aim = aim_of(flow);
  const int ends = std::min(survey_.path_mtu(flow.from, flow.to), kLargestProbe);
  Echoes& echoes = prober_.echoes(flow.from) = {};
  const auto round_trip = [&] {
    const std::uint32_t before = echoes.count;
    prober_.ping(aim);
    return prober_.serve_until(
        os::deadline_in(std::chrono::milliseconds(400 + 50 * survey_.host_of.size())),
        [&] { return echoes.count > before; });
  };
  bool answered = round_trip();
  if (!answered) answered = round_trip();
  if (!answered) return {};
  for (int i = 1; i < kLatencyPings && round_trip();) ++i;
  PathReading reading{
      static_cast<std::uint32_t>(std::min<std::int64_t>(echoes.round_trip_ns / 2, 1 << 30))};
  // A small ping follows each large one, so that a loss shows without a timeout.
  for (const int size : {ends, 9000, 4200, 4000, 2000, 1500, 1450, 1400, 1280, 576}) {
    for (int tries = 0; tries < 3 && size <= ends; ++tries) {
      prober_.ping(aim, size);
      if (!round_trip()) return reading;
      if (echoes.largest == 0) continue;
      reading.largest_packet = static_cast<int>(echoes.largest);
      return reading;
    }
  }
  return reading;
}

std::vector<Prober::Train> Gauge::first_trains(const Trial& trial) const {
  std::vector<Prober::Train> trains;
  for (const Flow& flow : trial) {
    const int bytes = std::clamp(survey_.path_mtu(flow.from, flow.to), 576, kLargestProbe);
    const bool wary = survey_.is_management(flow.from) || survey_.ports[flow.from].wireless;
    std::uint32_t packets =
        (wary ? kFirstSlowTrainBytes : kFirstTrainBytes) / static_cast<std::uint32_t>(bytes) + 1;
    if (const auto known = packets_.find(flow.from); trial.size() > 1 && known != packets_.end()) {
      packets = known->second * 5 / 4;
    }
    trains.push_back({aim_of(flow), bytes, packets});
  }
  return trains;
}

Speed Gauge::read_speed(const Trial& trial, Speed enough) {
  std::vector<Prober::Train> trains = first_trains(trial);
  std::vector<std::int64_t> offsets(trains.size(), std::numeric_limits<std::int64_t>::max());
  std::vector<Speed> readings;
  const std::chrono::milliseconds limit(2000 + 100 * survey_.host_of.size());
  for (int count = 0; count < kMostTrains && readings.size() < kMostReadings; ++count) {
    std::vector<TrainRecord> records = prober_.run_trains(trains, os::deadline_in(limit));
    if (records.empty()) break;
    for (std::size_t i = 0; i < records.size(); ++i) align_clocks(records[i], offsets[i]);
    const TrainRate rate = rate_of(records);
    const TrainRecord& first = records.front();
    std::uint64_t bytes = 0;
    for (const TrainRecord& record : records) bytes += record.sent_ns.size() * record.wire_bytes;
    const bool sampled = rate.samples >= kWindowSamples;
    const bool longest =
        bytes >= kLongestTrainBytes || (sampled && span_ns(first) >= kLongestTrainNs);
    if (sampled && (rate.window_ns >= kWindowNs || longest)) {
      if (trial.size() == 1) packets_[trial[0].from] = trains[0].packets;
      if (rate.speed >= enough || rate.window_ns >= kSureWindowNs) return rate.speed;
      readings.insert(std::upper_bound(readings.begin(), readings.end(), rate.speed), rate.speed);
      if (const Speed speed = agreed_speed(readings)) return speed;
      continue;
    }
    const bool unheld = bytes >= kUnheldBytes * trains.size() ||
                        send_gap_ns(first) * trains[0].packets >= kUnheldSendingNs;
    if (readings.empty() && rate.speed == 0 && (unheld || longest)) return kTooFastToTell;
    if (longest || (rate.speed == 0 && span_ns(first) >= 4 * kLongestTrainNs)) continue;
    const double growth = growth_after(rate, bytes);
    for (Prober::Train& train : trains) {
      train.packets = static_cast<std::uint32_t>(train.packets * growth) + 1;
    }
  }
  return readings.empty() ? 0 : readings[readings.size() / 2];
}

}  // namespace meshccl::discovery
