#include "lib/join/plug_watch.hpp"

#include <algorithm>

#include "lib/discovery/census.hpp"

namespace meshccl::join {

static bool is_unchanged(const os::Interface& before, const os::Interface& now) {
  const auto same = [](const os::Subnet& a, const os::Subnet& b) { return a.address == b.address; };
  return before.index == now.index && before.mtu == now.mtu && before.speed == now.speed &&
         std::equal(before.addresses.begin(), before.addresses.end(), now.addresses.begin(),
                    now.addresses.end(), same);
}

std::vector<std::string> PlugWatch::compare(const std::vector<os::Interface>& devices) {
  const std::map<std::string, os::Interface> before = std::exchange(plugged_, {});
  std::vector<std::string> changed;
  for (const os::Interface& device : devices) {
    if (!device.up || !device.carrier || !discovery::could_be_port(device, settings_)) continue;
    plugged_[device.name] = device;
    const auto old = before.find(device.name);
    if (old == before.end() || !is_unchanged(old->second, device)) changed.push_back(device.name);
  }
  return changed;
}

}  // namespace meshccl::join
