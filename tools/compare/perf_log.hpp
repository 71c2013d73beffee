// The tables that nccl-tests and `meshccl bench` print, as they end up in a log.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/predict/predictor.hpp"

namespace meshccl::compare {

struct LoggedCall {
  Collective collective = Collective::AllReduce;
  double bytes = 0;
  double time_us = 0;
  std::string algorithm = {};
};

struct PerfLog {
  std::vector<LoggedCall> calls;  ///< Those that compare cannot predict are left out.
  int ranks = 0;                  ///< 0 if the log does not show it.
  std::vector<int> broken_lines;  ///< Rows that other output cut off before their times.
};

/// A table is of the collective that the log names, or else of the only one that its columns allow.
/// If they allow several, `stated` chooses; without it this throws, and lists them.
PerfLog read_perf_log(std::string_view text, const std::string& source,
                      std::optional<Collective> stated);

/// Returns nothing for what compare cannot predict, such as barriers, sendrecv and alltoallv.
std::optional<Collective> predictable_collective(std::string_view name);

}  // namespace meshccl::compare
