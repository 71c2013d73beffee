// Where a host's ports and ranks sit in its NUMA and PCIe tree. hwloc's own variables,
// HWLOC_XMLFILE and HWLOC_FSROOT, stand another machine in for this one.
#pragma once

#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl {

struct DeviceName {
  std::string name;      ///< Of a network interface, or of an RDMA or other device.
  std::string mac = {};  ///< If set, a device of that name with another address is not it.
};

struct DeviceHardware {
  int bus = kNoBus;
  std::string connector;    ///< Equal for devices behind one physical port; empty if unknown.
  std::string rdma_device;  ///< The one that the kernel has for it, usable here or not.
  std::string driver;
};

struct Hardware {
  std::vector<Bus> buses;  ///< Only those above a device or a rank. Parents come first.
  std::vector<DeviceHardware> devices;
  std::vector<int> seat_buses;
};

/// `cpus` has, for each rank, the processors that it may run on. What cannot be read is left out.
Hardware read_hardware(const std::vector<DeviceName>& devices,
                       const std::vector<std::vector<int>>& cpus);

}  // namespace meshccl
