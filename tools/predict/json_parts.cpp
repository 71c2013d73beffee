#include "tools/predict/json_parts.hpp"

#include "tools/predict/assumptions.hpp"

namespace meshccl::predict {

using nlohmann::json;

std::string versioned_text(json document) {
  document["version"] = 1;
  return document.dump(2, ' ', false, json::error_handler_t::replace) + '\n';
}

json costs_json(const CostModel& costs) {
  json object;
  for (const Assumption& one : kAssumptions) object[one.name] = costs.*one.nanoseconds / 1e3;
  return object;
}

json samples_json(const std::vector<Sample>& samples) {
  json list = json::array();
  for (const Sample& sample : samples) {
    list.push_back({{"bytes", sample.bytes},
                    {"time_us", sample.seconds * 1e6},
                    {"algbw_gbps", sample.gbps()}});
    if (!sample.algorithm.empty()) list.back()["algorithm"] = sample.algorithm;
    if (sample.steps > 0) list.back()["steps"] = sample.steps;
  }
  return list;
}

json step_json(const Workload& workload, int ranks, const StepTime& step) {
  return {{"ranks", ranks},
          {"step_us", step.total * 1e6},
          {"compute_us", step.compute * 1e6},
          {"calls_us", step.communication * 1e6},
          {"speedup", speedup(workload, ranks, step.total)}};
}

json ends_json(const Topology& topology, const std::array<CableEnd, 2>& ends) {
  json list;
  for (const CableEnd& end : ends)
    list.push_back({{"node", topology.nodes[end.node].name}, {"port", end.port}});
  return list;
}

std::string to_json(const Workload& workload, int ranks, const StepTime& step) {
  json document = step_json(workload, ranks, step);
  document["workload"] = workload.name;
  for (const double seconds : step.call_seconds)
    document["measured_call_us"].push_back(seconds * 1e6);
  return versioned_text(document);
}

}  // namespace meshccl::predict
