// The JSON that `meshccl compare` prints.
#include "algorithms/names.hpp"
#include "tools/compare/comparison.hpp"
#include "tools/compare/recommendation.hpp"
#include "tools/predict/json_parts.hpp"

namespace meshccl::compare {
namespace {

using nlohmann::json;

json crossovers_json(const std::vector<Crossover>& crossovers, const char* what) {
  json list = json::array();
  for (const Crossover& one : crossovers)
    list.push_back({{"from_bytes", one.bytes}, {what, one.what}});
  return list;
}

json loss_json(const CableLoss& loss) {
  if (loss.cable.empty()) return nullptr;
  json object = {
      {"cable", loss.cable}, {"disconnects", loss.disconnects}, {"cables_tried", loss.tried}};
  if (!loss.disconnects) object["sizes"] = predict::samples_json({loss.small, loss.large});
  return object;
}

json pass_json(const predict::ModelPass& pass) {
  json calls = json::array();
  for (const predict::WorkloadCall& call : pass.calls) {
    calls.push_back(
        {{"collective", name_of(call.collective)}, {"bytes", call.bytes}, {"count", call.count}});
  }
  return {{"calls", calls}, {"us_per_token", pass.seconds_per_token * 1e6}};
}

json model_json(const predict::ModelRun& run) {
  const predict::ModelShape& shape = run.shape;
  return {{"name", shape.name},       {"layers", shape.layers},
          {"hidden", shape.hidden},   {"heads", shape.heads},
          {"experts", shape.experts}, {"element_bytes", shape.element_bytes},
          {"batch", run.batch},       {"prompt", run.prompt}};
}

json wiring_json(const Comparison& comparison, const ComparedWiring& wiring) {
  const int ranks = wiring.topology.ranks();
  json predicted = {{"sizes", predict::samples_json(wiring.samples)},
                    {"bound_gbps", wiring.bound_gbps},
                    {"crossovers", crossovers_json(algorithm_crossovers(wiring), "algorithm")},
                    {"bottleneck", wiring.loads.bottleneck},
                    {"cable_loads", wiring.loads.cables},
                    {"worst_cable_loss", loss_json(wiring.loss)}};
  if (wiring.uncapped_bound_gbps > 0) predicted["uncapped_bound_gbps"] = wiring.uncapped_bound_gbps;
  for (const ScalingPoint& point : wiring.scaling) {
    predicted["scaling"].push_back(
        predict::step_json(*comparison.workload, point.ranks, point.step));
  }
  predicted["all_to_all"] = predict::samples_json({wiring.all_to_all})[0];
  for (const predict::ModelSplit& split : wiring.model_splits) {
    predicted["model"][std::string(parallelism_name(split.parallelism))] = {
        {"misfit", split.misfit.empty() ? json() : json(split.misfit)},
        {"decode", pass_json(split.decode)},
        {"prefill", pass_json(split.prefill)}};
  }
  json measured = json::array();
  for (const Measurement& one : wiring.measurements) {
    measured.push_back({{"source", one.label()},
                        {"collective", name_of(one.collective)},
                        {"sizes", predict::samples_json(one.samples)}});
    if (!one.note.empty()) measured.back()["note"] = one.note;
  }
  if (wiring.lab_step) {
    measured.push_back(
        {{"source", Measurement{"lab", Origin::LabBandwidth}.label()},
         {"step", predict::step_json(*comparison.workload, ranks, *wiring.lab_step)}});
  }
  return {{"name", wiring.topology.name}, {"note", wiring.topology.note}, {"ranks", ranks},
          {"cables", wiring.loss.cables}, {"predicted", predicted},       {"measured", measured}};
}

}  // namespace

std::string to_json(const Comparison& comparison) {
  json document = {
      {"collective", name_of(comparison.collective)},
      {"assumptions_us", predict::costs_json(comparison.costs)},
      {"predicted_quickest", crossovers_json(wiring_crossovers(comparison), "wiring")}};
  if (comparison.workload) document["workload"] = comparison.workload->name;
  if (comparison.model) document["model"] = model_json(*comparison.model);
  const Recommendation advice = recommend(comparison);
  document["recommendation"] = {{"source", "simulated"},
                                {"wiring", advice.wiring.empty() ? json() : json(advice.wiring)},
                                {"sentences", advice.sentences}};
  if (const std::optional<Fit>& fit = comparison.fit) {
    document["fit"] = {{"samples", fit->samples},
                       {"error_before", fit->error_before},
                       {"error_after", fit->error_after},
                       {"unsettled", fit->unsettled}};
  }
  for (const ComparedWiring& wiring : comparison.wirings) {
    document["wirings"].push_back(wiring_json(comparison, wiring));
  }
  return predict::versioned_text(document);
}

}  // namespace meshccl::compare
