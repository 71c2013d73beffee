// Finding the hosts, ports and cables of a job.
#pragma once

#include "lib/discovery/census.hpp"

namespace meshccl::discovery {

struct DetectionRequest {
  std::string wiring = {};   ///< Identifies the contents of MESHCCL_TOPOLOGY.
  bool local_ports = false;  ///< Lists the ports even of a job on one host.
};

struct Detection {
  Survey survey;
  std::shared_ptr<transport::RdmaTransport>
      rdma;  ///< Loaded on the lowest rank of a host, if at all.
};

/// Collective.
Detection detect(control::Meeting& meeting, const control::Settings& settings,
                 const DetectionRequest& request, const os::Log& log);

}  // namespace meshccl::discovery
