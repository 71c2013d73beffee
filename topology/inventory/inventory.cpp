#include "topology/inventory/inventory.hpp"

#include <fmt/format.h>
#include <glob.h>
#include <hwloc.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "topology/inventory/machine.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

// What is left of a PCIe link after packet headers: 5.0 x4 carries about 100G of its 126G.
constexpr double kPciePayloadShare = 0.8;
// Firmware seldom tells. This is about one UPI or Infinity Fabric connection.
constexpr Speed kNumaLinkSpeed = 400 * kGigabit;

std::string sysfs_path(const std::string& below) {
  const char* root = std::getenv("HWLOC_FSROOT");
  return fmt::format("{}/sys/{}", root == nullptr ? "" : root, below);
}

std::string sysfs_word(const std::string& path) {
  char word[128] = "";
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    if (std::fscanf(file, "%127s", word) != 1) word[0] = '\0';
    std::fclose(file);
  }
  return word;
}

std::vector<std::string> sysfs_matches(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (::glob(sysfs_path(pattern).c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  return paths;
}

// A card's device is under its PCI function; a software one only names its interface.
std::string rdma_device_of(const std::string& interface) {
  for (const std::string& path : sysfs_matches("class/infiniband/*")) {
    std::string device = path.substr(path.rfind('/') + 1);
    if (sysfs_word(path + "/parent") == interface ||
        !sysfs_matches(fmt::format("class/net/{}/device/infiniband/{}", interface, device))
             .empty()) {
      return device;
    }
  }
  return {};
}

DeviceHardware read_sysfs_device(const DeviceName& device) {
  const std::string folder = sysfs_path("class/net/" + device.name);
  const std::string mac = sysfs_word(folder + "/address");
  if (!device.mac.empty() && !mac.empty() && mac != device.mac) return {};
  DeviceHardware result{.rdma_device = rdma_device_of(device.name)};
  std::error_code absent;
  result.driver = std::filesystem::read_symlink(folder + "/device/driver", absent).filename();
  std::string card = sysfs_word(folder + "/phys_switch_id");
  if (card.empty() && !result.rdma_device.empty()) {
    card = sysfs_word(sysfs_path("class/infiniband/" + result.rdma_device + "/sys_image_guid"));
  }
  const std::string port = sysfs_word(folder + "/phys_port_name");
  if (!card.empty() && !port.empty()) result.connector = card + "/" + port;
  return result;
}

// Loading hwloc takes tens of milliseconds, and most jobs on one host have nothing to ask it.
bool has_tree_to_read(const std::vector<DeviceName>& devices) {
  if (std::getenv("HWLOC_XMLFILE") != nullptr || std::getenv("HWLOC_SYNTHETIC") != nullptr) {
    return true;
  }
  for (const DeviceName& device : devices) {
    if (!sysfs_matches(fmt::format("class/*/{}/device", device.name)).empty()) return true;
  }
  return sysfs_matches("devices/system/node/node[0-9]*").size() > 1;
}

class BusForest {
 public:
  explicit BusForest(std::vector<Bus>& buses) : buses_(buses) {}

  int bus_of_device(const DeviceName& device) {
    hwloc_obj_t found = nullptr;
    while (tree_ && (found = hwloc_get_next_osdev(tree_.get(), found)) != nullptr) {
      if (found->name == nullptr || device.name != found->name) continue;
      const char* mac = hwloc_obj_get_info_by_name(found, "Address");
      if (mac != nullptr && !device.mac.empty() && device.mac != mac) continue;
      return bus_above(found->parent);
    }
    return kNoBus;
  }

  int bus_of_cpus(const std::vector<int>& cpus) {
    if (!tree_) return kNoBus;
    return numa_bus(make_cpu_set(cpus).get());
  }

 private:
  int add(hwloc_obj_t key, std::string name, Speed speed, int parent) {
    const auto known = index_.emplace(key, static_cast<int>(buses_.size()));
    if (known.second) buses_.push_back({std::move(name), speed, parent});
    return known.first->second;
  }

  // None unless the processors all lie in one node that is not the whole machine.
  int numa_bus(hwloc_const_cpuset_t cpus) {
    hwloc_obj_t node = nullptr;
    while ((node = hwloc_get_next_obj_by_type(tree_.get(), HWLOC_OBJ_NUMANODE, node)) != nullptr) {
      if (hwloc_bitmap_iszero(cpus) == 0 && hwloc_bitmap_isincluded(cpus, node->cpuset) != 0 &&
          hwloc_bitmap_isequal(node->cpuset, hwloc_get_root_obj(tree_.get())->cpuset) == 0) {
        return add(node, fmt::format("numa{}", node->os_index), kNumaLinkSpeed, kNoBus);
      }
    }
    return kNoBus;
  }

  static const hwloc_obj_attr_u::hwloc_pcidev_attr_s* pci_of(hwloc_obj_t object) {
    if (object->type == HWLOC_OBJ_PCI_DEVICE) return &object->attr->pcidev;
    const bool is_pci_bridge = object->type == HWLOC_OBJ_BRIDGE &&
                               object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
    return is_pci_bridge ? &object->attr->bridge.upstream.pci : nullptr;
  }

  // `object` is at the lower end of a link: a card's function, or a switch's upstream port. Its
  // parent is the port at the upper end, which all functions of the card share.
  int bus_above(hwloc_obj_t object) {
    const auto* pci = pci_of(object);
    if (pci == nullptr || pci_of(object->parent) == nullptr) {
      return numa_bus(hwloc_get_non_io_ancestor_obj(tree_.get(), object)->cpuset);
    }
    const int parent = bus_above(object->parent->parent);
    const auto gigabits = std::llround(pci->linkspeed * 8 * kPciePayloadShare);
    if (gigabits <= 0) return parent;
    return add(object->parent, fmt::format("pcie-{:04x}-{:02x}", pci->domain, pci->bus),
               static_cast<Speed>(gigabits) * kGigabit, parent);
  }

  std::vector<Bus>& buses_;
  Machine tree_ = load_machine();
  std::map<hwloc_obj_t, int> index_;
};

}  // namespace

Hardware read_hardware(const std::vector<DeviceName>& devices,
                       const std::vector<std::vector<int>>& cpus) {
  Hardware hardware;
  for (const DeviceName& device : devices) hardware.devices.push_back(read_sysfs_device(device));
  hardware.seat_buses.assign(cpus.size(), kNoBus);
  if ((devices.empty() && cpus.size() < 2) || !has_tree_to_read(devices)) return hardware;
  BusForest forest(hardware.buses);
  for (std::size_t i = 0; i < devices.size(); ++i) {
    hardware.devices[i].bus = forest.bus_of_device(devices[i]);
  }
  for (std::size_t i = 0; i < cpus.size(); ++i)
    hardware.seat_buses[i] = forest.bus_of_cpus(cpus[i]);
  return hardware;
}

}  // namespace meshccl
