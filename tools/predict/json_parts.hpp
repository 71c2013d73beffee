// The parts that the JSON of compare, design and cables has in common. Only the files that write
// JSON include this, since it is slow to compile.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/predict/predictor.hpp"

namespace meshccl::predict {

/// Adds the format's version.
std::string versioned_text(nlohmann::json document);
nlohmann::json costs_json(const CostModel& costs);
nlohmann::json samples_json(const std::vector<Sample>& samples);
nlohmann::json step_json(const Workload& workload, int ranks, const StepTime& step);
nlohmann::json ends_json(const Topology& topology, const std::array<CableEnd, 2>& ends);

}  // namespace meshccl::predict
