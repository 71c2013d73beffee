// What is known of a kind of host, applied to a wiring that says only which hosts are cabled.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl {

struct HostProfile {
  std::string name;
  Speed port_speed = 0;
  /// Each port appears once on each bus. Together the buses are the host's cap.
  std::vector<Bus> buses;
  /// By port and then by bus: the network device.
  std::vector<std::vector<std::string>> devices;
};

/// Throws, listing the profiles, if none has that name.
const HostProfile& find_host_profile(std::string_view name);
/// Gives every host the profile's cap, puts each cable in a port, and splits it into its twins. A
/// wiring with breakout cables gets only the cap. Throws if the ports cannot take the cables.
Topology with_host_profile(Topology topology, const HostProfile& profile);

}  // namespace meshccl
