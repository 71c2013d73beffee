// From a wiring to what is plugged in and configured.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/report/report.hpp"
#include "topology/host_profile.hpp"
#include "topology/topology.hpp"

namespace meshccl::cables {

struct CablingOptions {
  std::string range = "10.77.0.0/16";
  /// "NAME" for each node's next unnamed port, or "PORT=NAME" for the ports that have that label.
  std::vector<std::string> devices = {};
  int mtu = 9000;
  const HostProfile* host = nullptr;  ///< The wiring already has this profile.
  bool routes = false;  ///< The netplan files also route between nodes that share no cable.
};

struct Cabling {
  Topology labelled;  ///< The wiring as given, with the device's name on a port with no label.
  Topology devices;   ///< Each host's port has its device's name.
  /// By cable and end, with the prefix length. Empty at a switch, and on a standby cable.
  std::vector<std::array<std::string, 2>> addresses;
  bool guessed_devices = false;
};

/// A direct cable gets a /31, and the ports on one switched fabric share a subnet.
Cabling plan_cabling(const Topology& topology, const CablingOptions& options);
/// It reads back as a cable table.
report::Table cable_table(const Cabling& cabling);

struct NetplanFile {
  std::string name;  ///< Safe as a file's name, and distinct whatever the case.
  std::string text;
};

/// Every device keeps its link-local IPv6 address, by which the doctor finds a plug in the wrong
/// port. For the same reason, a profile's ports that have no cable are listed too.
std::vector<NetplanFile> netplan_files(const Cabling& cabling, const CablingOptions& options);
std::string to_json(const Cabling& cabling);

}  // namespace meshccl::cables
