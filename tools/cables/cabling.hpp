// From a wiring to what is plugged in and configured.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/report/report.hpp"
#include "topology/topology.hpp"

namespace meshccl::cables {

/// What one plugs in: a cable, or the twins that are one cable. Standby cables are left out.
std::vector<std::vector<int>> physical_cables(const Topology& topology);

struct CablingOptions {
  std::string range = "10.77.0.0/16";
  /// "NAME" for each node's next unnamed port, or "PORT=NAME" for the ports that have that label.
  std::vector<std::string> devices = {};
  int mtu = 9000;
};

struct Cabling {
  Topology labelled;  ///< As given; a port that had no label has its device's name.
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

std::vector<NetplanFile> netplan_files(const Cabling& cabling, int mtu);
std::string to_json(const Cabling& cabling);

}  // namespace meshccl::cables
