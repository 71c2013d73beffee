// What the runtime starts from. lib/join fills it in.
#pragma once

#include <chrono>

#include "algorithms/planner.hpp"
#include "lib/os/log.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::runtime {

struct Setup {
  Rank rank = 0;
  Topology topology;
  std::shared_ptr<const Network> network;
  PlannerOptions planning;
  std::chrono::milliseconds call_timeout{0}, peer_timeout{3000};
  bool shares_core = false;  ///< The job has more ranks than cores on some machine.
  int helper_threads = 0;
  std::function<void()> place_helper;  ///< Each helper calls it first, to move to a suitable core.
  std::string trace_folder;            ///< If it is empty, there is no trace.
  os::Log log;
  std::unique_ptr<transport::Connector> connector;
  std::vector<int> slow_cables = {};  ///< Rank 0 tells `meshccl top` of these.
};

}  // namespace meshccl::runtime
