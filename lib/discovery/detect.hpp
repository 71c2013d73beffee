// Finding the hosts, ports and cables of a job.
#pragma once

#include "lib/discovery/census.hpp"

namespace meshccl::discovery {

struct DetectionRequest {
  std::string wiring = {};   ///< Identifies the contents of MESHCCL_TOPOLOGY.
  bool local_ports = false;  ///< Lists the ports even of a job on one host.
};

struct Detection {
  std::vector<RankCard> cards;
  Survey survey;
  std::shared_ptr<transport::RdmaTransport>
      rdma;  ///< Loaded on the lowest rank of a host, if at all.
};

/// Collective.
Detection detect(control::Meeting& meeting, const control::Settings& settings,
                 const DetectionRequest& request, const os::Log& log);

enum class Depth : std::uint8_t {
  Cables,  ///< It sends a few small probes, which disturb no other traffic.
  Speeds,  ///< It also measures, and tries RDMA. The cables must be idle.
};
/// Collective, in a running job on several hosts. A host whose lowest rank is absent has no ports.
Detection detect_again(control::Gathering& meeting, const std::vector<RankCard>& cards,
                       const control::Settings& settings, Depth depth, const os::Log& log);

}  // namespace meshccl::discovery
