// A benchmark's results, as nccl-tests' table and as JSON.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "perf/bench/options.hpp"

namespace meshccl::bench {

/// Microseconds per operation, combined over a group's ranks.
struct Timing {
  double mean_us = 0;
  double median_us = 0, p99_us = 0;  ///< 0 if the iterations were not timed one by one.
  double in_calls_us = 0;            ///< Without the wait for a GPU.
  std::optional<std::size_t> wrong;  ///< None if it was not checked.
};

struct Row {
  Case what;
  int group = 0, ranks = 0;
  std::array<std::optional<Timing>, 2> timings;  ///< Out of place, then in place.
  std::string algorithm;
  int steps = 0;
  double simulated_gbps = 0, bound_gbps = 0;  ///< 0 where there is none.

  /// The size as nccl-tests counts it.
  std::size_t bytes() const;
};

struct RankInfo {
  int pid = 0;
  std::array<char, 68> host{};
  std::array<char, 64> gpu{};  ///< Empty for host memory.
};

struct Report {
  Sweep sweep;
  std::vector<RankInfo> ranks;
  std::string topology;                   ///< As detected.
  std::optional<std::string> lab_wiring;  ///< The true wiring, if the bounds come from it.
  double burst_us = 0;  ///< The longest that a lab's rate limit lets a cable run ahead.
  std::vector<std::string> transports;  ///< Of rank 0's links.
  double join_seconds = 0;              ///< Of the slowest rank.
  std::size_t own_memory_bytes = 0;     ///< The largest peak of any rank, less its buffers.
  std::vector<Row> rows;

  std::size_t wrong() const;
};

std::string format_header(const Report& report);
std::string format_columns(const Report& report, Kind kind);
std::string format_row(const Report& report, const Row& row);
std::string format_footer(const Report& report);
std::string format_json(const Report& report);

}  // namespace meshccl::bench
