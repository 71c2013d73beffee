// What `meshccl top` shows of a job, apart from the form that it is shown in.
#pragma once

#include <algorithm>

#include "tools/top/sample.hpp"

namespace meshccl::top {

struct CableView {
  std::array<std::string, 2> ends;  ///< "host:port", or the name of a switch.
  Speed speed = 0;
  const char* state = "up";  ///< Or "slow", "down" or "standby".
  /// By the end that sends. The rate is in bits a second.
  std::array<double, 2> rate{};
  std::array<std::uint64_t, 2> bytes{};
  /// False if a receiver did not answer, so that `bytes` may differ from its count either way.
  std::array<bool, 2> is_counted{true, true};

  /// Of the busier direction, from 0 to 1.
  double share() const { return std::min(1.0, std::max(rate[0], rate[1]) / double(speed)); }
};

struct RankView {
  std::string host;
  int pid = 0;  ///< 0 if it has not answered.
  /// "running" (in no call), "calling", "waiting", "failed", "silent", "dead" or "left".
  const char* state = "silent";
  std::string call = {}, error = {};
  double stalled_seconds = 0;
  std::set<Rank> waits_for = {};
  std::uint64_t calls = 0;
  double calls_per_second = 0;
};

struct JobView {
  int slot = 0;  ///< It tells the jobs on this host apart.
  std::vector<CableView> cables = {};
  std::vector<RankView> ranks = {};
  /// The ranks that others wait for, and that wait for nobody themselves.
  std::set<Rank> held_up_by = {};
};

/// Rates are taken between the two samples, and are 0 if there is no earlier one.
JobView view_of(const Sample* before, const Sample& now);

std::string to_text(const std::vector<JobView>& jobs);
std::string to_json(const std::vector<JobView>& jobs);
std::string to_prometheus(const std::vector<JobView>& jobs);

}  // namespace meshccl::top
