// Measures the segments with UDP. Each call is collective, and fills in the survey.
#pragma once

#include "lib/discovery/prober.hpp"

namespace meshccl::discovery {

/// Latencies, and the packet size that really passes.
void measure_paths(control::Gathering& meeting, Prober& prober, Survey& survey);
/// Each port's speed, then each host's cap.
void measure_speeds(control::Gathering& meeting, Prober& prober, Survey& survey);

}  // namespace meshccl::discovery
