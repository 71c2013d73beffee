// Who measures what, and when. Every rank works out the same.
#pragma once

#include <functional>

#include "lib/discovery/survey.hpp"

namespace meshccl::discovery {

struct Flow {
  PortId from = kNoPort, to = kNoPort;
  auto operator<=>(const Flow&) const = default;
};

/// Flows that one host sends at once.
using Trial = std::vector<Flow>;

/// A trial for each flow.
std::vector<Trial> one_by_one(const std::vector<Flow>& flows);

/// On a switch, each port sends to the like port of the host that is `shift` further round.
std::vector<Flow> flows_round(const std::vector<std::vector<PortId>>& by_host, std::size_t shift);
/// Both ways over every direct cable, and a sample over every switch that takes in each port.
std::vector<Flow> sample_flows(const Survey& survey);

/// Groups trials into steps in which no host sends two or hears two, since a cap or a bus would
/// then pass for a slow cable, and no machine has more than its cores can stamp on time. If
/// `exclusive`, no host both sends and hears. The steps hold indexes into `trials`.
std::vector<std::vector<std::size_t>> schedule_trials(const Survey& survey,
                                                      const std::vector<Trial>& trials,
                                                      bool exclusive = false);

}  // namespace meshccl::discovery
