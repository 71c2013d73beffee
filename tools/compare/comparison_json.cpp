// The JSON that `meshccl compare` prints.
#include "algorithms/names.hpp"
#include "tools/compare/comparison.hpp"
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
  json measured = json::array();
  for (const Measurement& one : wiring.measurements) {
    measured.push_back({{"source", one.label()},
                        {"collective", name_of(one.collective)},
                        {"sizes", predict::samples_json(one.samples)}});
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
