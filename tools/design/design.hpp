// The best wiring for so many nodes and ports, beside the usual ones.
#pragma once

#include <optional>

#include "tools/design/repatch.hpp"
#include "tools/predict/predictor.hpp"
#include "tools/report/output.hpp"
#include "tools/report/report.hpp"

namespace meshccl::design {

struct DesignRequest {
  int nodes = 0;
  int ports = 0;
  Speed speed = 0;
  CostModel costs = {};
  std::optional<predict::Workload> workload = {};
  std::optional<Topology> today = {};
};

/// The sizes at which a wiring's allgather is simulated.
inline constexpr std::array<std::uint64_t, 3> kDesignSizes = {4 << 10, 1 << 20, 1 << 30};

struct Candidate {
  Topology topology;
  /// Of the allgather with the fewest steps (see gather_cost.hpp); 0 where cables or nodes differ.
  int steps = 0;
  double algbw_gbps = 0;
  std::vector<predict::Sample> samples = {};  ///< Without a workload: one for each of kDesignSizes.
  std::optional<predict::StepTime> step = {};
  predict::Loads loads = {};
};

struct Design {
  DesignRequest request;
  Candidate best = {};
  std::vector<Candidate> others = {};
  std::optional<Repatch> repatch = {};
  /// What to build: the best, on today's nodes and ports if those were given.
  Topology wiring = {};

  /// The most that any allgather can reach with these ports.
  double bound_gbps() const;
};

Design design_wiring(const DesignRequest& request, report::Progress& progress);
report::Report design_report(const Design& design);
report::Table design_table(const Design& design);
std::string to_json(const Design& design);

}  // namespace meshccl::design
