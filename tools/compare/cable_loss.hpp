// What the loss of one cable costs at worst.
#pragma once

#include "tools/predict/predictor.hpp"
#include "tools/report/output.hpp"

namespace meshccl::compare {

struct CableLoss {
  std::string cable;  ///< Empty if the wiring has no cables.
  bool disconnects = false;
  predict::Sample small = {};  ///< The calls without it, replanned.
  predict::Sample large = {};
  std::size_t tried = 0;  ///< Of many cables, only those with the narrowest detours are simulated.
  std::size_t cables = 0;
};

CableLoss worst_cable_loss(const Topology& topology, const CostModel& costs, Collective collective,
                           std::uint64_t small_bytes, std::uint64_t large_bytes,
                           report::Progress& progress);

}  // namespace meshccl::compare
