// Which of the compared wirings to choose, in plain sentences.
#pragma once

#include "tools/compare/comparison.hpp"

namespace meshccl::compare {

struct Recommendation {
  std::string wiring;  ///< Empty if the wirings cannot be ranked, or none is best for all the work.
  std::vector<std::string> sentences;
};

/// Rests on the predictions alone. The work is the model, the workload, or else the collective.
Recommendation recommend(const Comparison& comparison);

}  // namespace meshccl::compare
