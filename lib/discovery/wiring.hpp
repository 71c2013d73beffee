// From a Survey to a Topology. There is no I/O here, and every rank gets the same answer.
#pragma once

#include "lib/control/settings.hpp"
#include "lib/discovery/survey.hpp"

namespace meshccl::discovery {

/// A Topology, and the real ports behind its cables.
struct Wiring {
  struct Ends {
    std::array<PortId, 2> ports{kNoPort, kNoPort};  ///< kNoPort at a switch.
    bool routed = false;  ///< It is the host's way to the root, wherever that leads.
  };
  Topology topology;
  std::vector<Ends> ends;  ///< By cable.

  void add(Cable cable, Ends real) {
    topology.cables.push_back(std::move(cable));
    ends.push_back(real);
  }
};

/// Its nodes are the survey's hosts, in order, and then switches.
Wiring assemble_wiring(const Survey& survey, control::TransportKind transport);
/// Throws unless the hosts are connected by the transport that was asked for.
void check_transport(const Survey& survey, const Wiring& wiring, control::TransportKind transport);

/// Makes speeds that differ only by the error of measuring equal, and round if they nearly are.
/// Zeros stay.
std::vector<Speed> settle_speeds(std::vector<Speed> measured);

}  // namespace meshccl::discovery
