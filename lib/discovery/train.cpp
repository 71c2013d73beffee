#include "lib/discovery/train.hpp"

#include <algorithm>
#include <limits>
#include <span>

namespace meshccl::discovery {
namespace {

// A receiver's kernel may be slower than the sender, but not by this much.
constexpr double kSenderHeadroom = 2.5;
constexpr int kSlopes = 31;
constexpr std::size_t kMostStalls = 2;

using TrainRun = std::span<const TrainSample>;

template <class T>
T median_of(std::vector<T> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::int64_t length_ns(TrainRun run) {
  return run.empty() ? 0 : run.back().arrived_ns - run.front().arrived_ns;
}

TrainRun longest_backlog(const TrainRecord& train) {
  const std::vector<TrainSample>& samples = train.samples;
  TrainRun longest;
  for (std::size_t first = 0, last = 1; last < samples.size(); ++last) {
    const TrainSample &before = samples[last - 1], &now = samples[last];
    const bool whole = now.sequence > before.sequence && now.sequence < train.sent_ns.size() &&
                       now.sequence - before.sequence == now.ordinal - before.ordinal &&
                       now.arrived_ns >= before.arrived_ns;
    if (!whole || train.sent_ns[now.sequence] >= before.arrived_ns) first = last;
    const TrainRun part = TrainRun(samples).subspan(first, last - first + 1);
    if (length_ns(part) > length_ns(longest)) longest = part;
  }
  return longest;
}

// The longest part in which the path never stood still, as it does when a hypervisor pauses a
// processor. A stall is a long gap that is also rare: those between a card's bunches recur.
TrainRun longest_steady_part(TrainRun run) {
  if (run.size() < kMostStalls + 3) return run;
  std::vector<std::int64_t> gaps;
  for (std::size_t i = 1; i < run.size(); ++i) gaps.push_back(length_ns(run.subspan(i - 1, 2)));
  std::vector<std::int64_t> descending = gaps;
  std::sort(descending.rbegin(), descending.rend());
  const std::int64_t stall_ns = std::max(length_ns(run) / 10, 4 * descending[kMostStalls]);
  TrainRun longest;
  for (std::size_t first = 0, last = 0; last < run.size(); ++last) {
    if (last < gaps.size() && gaps[last] <= stall_ns) continue;
    const TrainRun part = run.subspan(first, last - first + 1);
    if (length_ns(part) > length_ns(longest)) longest = part;
    first = last + 1;
  }
  return longest;
}

double packets_by(TrainRun run, std::int64_t time) {
  const auto after = std::partition_point(
      run.begin(), run.end(), [&](const TrainSample& sample) { return sample.arrived_ns <= time; });
  if (after == run.end()) return run.back().sequence;
  const TrainSample& before = *(after - 1);
  return before.sequence + static_cast<double>(after->sequence - before.sequence) *
                               static_cast<double>(time - before.arrived_ns) /
                               static_cast<double>(after->arrived_ns - before.arrived_ns);
}

}  // namespace

std::int64_t send_gap_ns(const TrainRecord& train) {
  std::vector<std::int64_t> gaps;
  for (std::size_t i = 1; i < train.sent_ns.size(); ++i) {
    gaps.push_back(train.sent_ns[i] - train.sent_ns[i - 1]);
  }
  return gaps.empty() ? 1 : std::max<std::int64_t>(1, median_of(std::move(gaps)));
}

TrainRate rate_of(const std::vector<TrainRecord>& trains) {
  std::vector<TrainRun> runs;
  std::int64_t start = std::numeric_limits<std::int64_t>::min();
  std::int64_t end = std::numeric_limits<std::int64_t>::max();
  double offered = 0;  // Bytes per nanosecond, as are the slopes.
  TrainRate rate;
  for (const TrainRecord& train : trains) {
    const TrainRun run = runs.emplace_back(longest_steady_part(longest_backlog(train)));
    if (run.empty()) return {};
    start = std::max(start, run.front().arrived_ns);
    end = std::min(end, run.back().arrived_ns);
    offered += train.wire_bytes / static_cast<double>(send_gap_ns(train));
  }
  if (runs.empty() || end - start < kSlopes * 8) return {};
  rate.window_ns = end - start;
  start += rate.window_ns / 5;  // A burst may open the run.
  const std::int64_t lag = (end - start) / 2;
  std::vector<double> slopes;
  for (int step = 0; step < kSlopes; ++step) {
    const std::int64_t from = start + lag * step / (kSlopes - 1);
    double bytes = 0;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      bytes += trains[i].wire_bytes * (packets_by(runs[i], from + lag) - packets_by(runs[i], from));
    }
    slopes.push_back(bytes / static_cast<double>(lag));
  }
  const double slope = median_of(std::move(slopes));
  if (slope * kSenderHeadroom > offered) return {};
  for (const TrainRun run : runs) {
    rate.samples += static_cast<std::size_t>(
        std::count_if(run.begin(), run.end(), [&](const TrainSample& sample) {
          return sample.arrived_ns >= start && sample.arrived_ns <= end;
        }));
  }
  rate.speed = static_cast<Speed>(slope * 8e9);
  return rate;
}

}  // namespace meshccl::discovery
