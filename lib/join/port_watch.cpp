#include "lib/join/port_watch.hpp"

#include <algorithm>

namespace meshccl::join {

PortWatch::State PortWatch::state_of(const os::Interface& device) {
  return {device.index, device.up && device.carrier, device.mtu};
}

void PortWatch::add(const std::vector<std::string>& ports) {
  if (ports.empty()) return;
  if (!events_) events_.emplace();
  const std::vector<os::Interface> devices = os::list_interfaces();
  for (const os::Interface& device : devices) {
    if (std::count(ports.begin(), ports.end(), device.name) == 0) continue;
    ports_.try_emplace(device.name, state_of(device));
  }
  for (const std::string& port : ports) ports_.try_emplace(port);
}

std::vector<PortWatch::Change> PortWatch::take_changes() {
  return events_ && events_->take() ? compare(os::list_interfaces()) : std::vector<Change>{};
}

std::vector<PortWatch::Change> PortWatch::compare(const std::vector<os::Interface>& devices) {
  std::vector<Change> changes;
  for (auto& [port, before] : ports_) {
    const auto device =
        std::find_if(devices.begin(), devices.end(),
                     [&port = port](const auto& each) { return each.name == port; });
    const State now = device == devices.end() ? State{} : state_of(*device);
    Change change{port, {}, now.index != 0 && now.index != before.index};
    if (before.works && now.index != before.index) {
      change.fault = port + " was removed";
    } else if (before.works && !now.works) {
      change.fault = port + (device->up ? " has lost its carrier" : " was set down");
    } else if (before.works && now.mtu < before.mtu) {
      // A connection keeps the packet size that its two ends agreed on.
      change.fault = port + "'s MTU was lowered";
    }
    if (change.is_new || !change.fault.empty()) changes.push_back(std::move(change));
    before = now;
  }
  return changes;
}

}  // namespace meshccl::join
