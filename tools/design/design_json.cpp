// The JSON that `meshccl design` prints.
#include "tools/design/design.hpp"
#include "tools/predict/json_parts.hpp"

namespace meshccl::design {
namespace {

using nlohmann::json;

json candidate_json(const DesignRequest& request, const Candidate& one) {
  json object = {{"name", one.topology.name}, {"cables", physical_cables(one.topology).size()}};
  if (one.steps > 0) {
    object["steps"] = one.steps;
    object["algbw_gbps"] = one.algbw_gbps;
  }
  object["predicted"] = one.step ? predict::step_json(*request.workload, request.nodes, *one.step)
                                 : json{{"allgather", predict::samples_json(one.samples)}};
  return object;
}

json repatch_json(const Repatch& repatch) {
  json changes = json::array();
  for (const Patch& patch : repatch.patches) {
    json& change = changes.emplace_back(json{{"action", patch.action()}});
    if (patch.from) change["unplug"] = predict::ends_json(repatch.result, *patch.from);
    if (patch.to) change["plug"] = predict::ends_json(repatch.result, *patch.to);
  }
  return {{"kept", repatch.kept}, {"proven_fewest", repatch.proven}, {"changes", changes}};
}

}  // namespace

std::string to_json(const Design& design) {
  const DesignRequest& request = design.request;
  json document = candidate_json(request, design.best);
  document.update({{"nodes", request.nodes},
                   {"ports", request.ports},
                   {"speed_gbps", static_cast<double>(request.speed) / 1e9},
                   {"bound_gbps", design.bound_gbps()},
                   {"assumptions_us", predict::costs_json(request.costs)},
                   {"links", host_graph(design.wiring).edges}});
  for (const Node& node : design.wiring.nodes) {
    if (node.is_switch()) continue;
    document["names"].push_back(node.name);
    document["ranks"].push_back(node.seats[0].rank);
  }
  for (const Candidate& other : design.others)
    document["others"].push_back(candidate_json(request, other));
  if (request.workload) document["workload"] = request.workload->name;
  if (design.repatch) document["repatch"] = repatch_json(*design.repatch);
  return predict::versioned_text(document);
}

}  // namespace meshccl::design
