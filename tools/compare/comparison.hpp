// Several wirings side by side: what is predicted for each, and what was measured on it.
#pragma once

#include <optional>

#include "tools/compare/cable_loss.hpp"
#include "tools/predict/model.hpp"
#include "tools/predict/predictor.hpp"
#include "tools/report/report.hpp"

namespace meshccl::compare {

/// About what one rank exchanges for a layer of experts in a prefill.
inline constexpr std::uint64_t kExpertExchangeBytes = 32 << 20;

enum class Origin {
  Cluster,       ///< Saved results from real machines.
  LabLatency,    ///< A lab with no rate limits: processor time and hops only.
  LabBandwidth,  ///< A slowed lab, with its times divided by the slowdown.
};

struct Measurement {
  std::string source;  ///< A file's name, or "lab".
  Origin origin = Origin::Cluster;
  Collective collective = Collective::AllReduce;
  int ranks = 0;                              ///< 0 if the file does not say.
  std::vector<predict::Sample> samples = {};  ///< In order of size.
  std::string note = {};                      ///< Says what of the file was left out.

  /// Says that it is measured, and how.
  std::string label() const;
};

struct ScalingPoint {
  int ranks = 0;
  predict::StepTime step;
};

struct ComparedWiring {
  Topology topology;
  std::vector<Measurement> measurements = {};
  std::optional<predict::StepTime> lab_step = {};

  // Everything from here on is predicted.
  std::vector<predict::Sample> samples = {};
  predict::Sample all_to_all = {};  ///< Its size is kExpertExchangeBytes.
  std::vector<predict::ModelSplit> model_splits = {};
  double bound_gbps = 0;
  double uncapped_bound_gbps = 0;  ///< 0 if no node has a cap.
  predict::Loads loads = {};       ///< At the largest size.
  CableLoss loss = {};
  std::vector<ScalingPoint> scaling = {};
  std::vector<std::vector<predict::Sample>> beside_measurements = {};
};

struct Fit {
  CostModel costs;
  std::size_t samples = 0;
  double error_before = 0;  ///< Root mean square, as a share of the measured time.
  double error_after = 0;
  std::vector<std::string> unsettled = {};  ///< Assumptions that the samples do not pin down.
};

struct Comparison {
  Collective collective = Collective::AllReduce;
  std::vector<std::uint64_t> sizes;
  CostModel costs;
  std::optional<predict::Workload> workload;
  std::optional<predict::ModelRun> model;
  std::optional<Fit> fit;
  std::vector<ComparedWiring> wirings;
};

/// `what` holds from `bytes` on, until the next crossover.
struct Crossover {
  std::uint64_t bytes = 0;
  std::string what;
};

/// Fills in the predictions.
void predict(Comparison& comparison, report::Progress& progress);
/// Fits the costs to the short calls that were measured on real clusters. Throws if there are none.
Fit fit_costs(const Comparison& comparison, report::Progress& progress);

std::vector<Crossover> algorithm_crossovers(const ComparedWiring& wiring);
/// `what` names the quickest wirings; those within 3% count as equal.
std::vector<Crossover> wiring_crossovers(const Comparison& comparison);

report::Report comparison_report(const Comparison& comparison);
/// One row a figure, each labelled as predicted or measured.
report::Table comparison_table(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace meshccl::compare
