// The simulator's assumptions, as users see, set and fit them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "algorithms/planner.hpp"
#include "tools/command.hpp"

namespace meshccl::predict {

struct Assumption {
  const char* name;
  std::uint32_t CostModel::*nanoseconds;
  const char* meaning;
};

inline constexpr std::array<Assumption, 6> kAssumptions = {{
    {"hop", &CostModel::hop_ns, "Latency of a cable whose own is not given"},
    {"relay", &CostModel::relay_ns, "Latency added by a rank that passes a frame on"},
    {"switch", &CostModel::switch_ns, "Latency added by a switch"},
    {"call", &CostModel::call_ns, "Time spent once in each call"},
    {"frame", &CostModel::frame_ns, "Processor time to send or receive a frame"},
    {"kib", &CostModel::kib_ns,
     "Processor time for each KiB sent or received; a sum takes 30% of it"},
}};

/// The nanoseconds typed after the option of that name.
std::uint32_t parse_assumption(const char* name, const std::string& typed);

/// The options --hop, --relay and so on.
class AssumptionOptions {
 public:
  AssumptionOptions();
  void add_arguments(std::vector<tools::Argument>& arguments);
  CostModel costs() const;

 private:
  std::array<std::string, kAssumptions.size()> typed_;
};

/// As the options that would set them.
std::string show_assumptions(const CostModel& costs);

}  // namespace meshccl::predict
