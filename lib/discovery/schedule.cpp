#include "lib/discovery/schedule.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace meshccl::discovery {
namespace {

constexpr std::size_t kFlowsPerCore = 8;
// Up to here a second round is cheap, and finds fast ports whose two neighbours are slow.
constexpr std::size_t kSmallSwitchHosts = 8;

struct StepLoad {
  std::set<int> senders, hearers;
  std::map<std::uint64_t, std::size_t> flows;  ///< By machine.
};

bool try_to_add(const Survey& survey, const Trial& trial, bool exclusive, StepLoad& load) {
  const int sender = survey.ports[trial.front().from].host;
  const Host& host = survey.hosts[sender];
  std::set<int>& hearers = exclusive ? load.senders : load.hearers;
  std::size_t& flows = load.flows[host.machine];
  const auto is_busy = [&](const Flow& flow) {
    return hearers.count(survey.ports[flow.to].host) != 0;
  };
  if (load.senders.count(sender) != 0 || std::any_of(trial.begin(), trial.end(), is_busy) ||
      (flows > 0 && flows + trial.size() > kFlowsPerCore * static_cast<std::size_t>(host.cores))) {
    return false;
  }
  load.senders.insert(sender);
  for (const Flow& flow : trial) hearers.insert(survey.ports[flow.to].host);
  flows += trial.size();
  return true;
}

}  // namespace

std::vector<Trial> one_by_one(const std::vector<Flow>& flows) {
  std::vector<Trial> trials;
  trials.reserve(flows.size());
  for (const Flow& flow : flows) trials.push_back({flow});
  return trials;
}

std::vector<Flow> flows_round(const std::vector<std::vector<PortId>>& by_host, std::size_t shift) {
  std::vector<Flow> flows;
  for (std::size_t host = 0; host < by_host.size(); ++host) {
    const std::vector<PortId>& from = by_host[host];
    const std::vector<PortId>& to = by_host[(host + shift) % by_host.size()];
    for (std::size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
      flows.push_back({from[i % from.size()], to[i % to.size()]});
    }
  }
  return flows;
}

std::vector<Flow> sample_flows(const Survey& survey) {
  std::vector<Flow> flows;
  for (const Segment& segment : survey.segments) {
    if (survey.is_point_to_point(segment)) {
      for (const std::array<PortId, 2>& pair : direct_pairs(survey, segment)) {
        flows.insert(flows.end(), {{pair[0], pair[1]}, {pair[1], pair[0]}});
      }
      continue;
    }
    const std::vector<std::vector<PortId>> by_host = usable_ports(survey, segment);
    const bool twice = by_host.size() >= 4 && by_host.size() <= kSmallSwitchHosts &&
                       !survey.is_management(segment.ports.front());
    for (std::size_t shift = 1; shift <= (twice ? 2 : 1); ++shift) {
      const std::vector<Flow> round = flows_round(by_host, shift);
      flows.insert(flows.end(), round.begin(), round.end());
    }
  }
  return flows;
}

std::vector<std::vector<std::size_t>> schedule_trials(const Survey& survey,
                                                      const std::vector<Trial>& trials,
                                                      bool exclusive) {
  std::vector<std::vector<std::size_t>> steps;
  std::vector<StepLoad> loads;
  for (std::size_t index = 0; index < trials.size(); ++index) {
    for (std::size_t step = 0;; ++step) {
      if (step == steps.size()) {
        steps.emplace_back();
        loads.emplace_back();
      }
      if (!try_to_add(survey, trials[index], exclusive, loads[step])) continue;
      steps[step].push_back(index);
      break;
    }
  }
  return steps;
}

}  // namespace meshccl::discovery
