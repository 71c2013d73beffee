#include "lib/join/port_watch.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/os/platform.hpp"

namespace meshccl::join {

PortWatch::PortWatch(const std::vector<std::string>& ports) {
  if (ports.empty()) return;
  for (const std::string& port : ports) ports_[port];
  // The events come first, so that no change falls between them and the list.
  events_ = os::open_interface_events();
  compare(os::list_interfaces());
}

std::vector<PortWatch::Change> PortWatch::take_changes() {
  // An event only prompts a fresh list, so one that the system had no room for is not missed.
  bool prompted = false;
  for (char byte = 0; events_ && (::recv(events_.get(), &byte, 1, 0) > 0 || errno == ENOBUFS);) {
    prompted = true;
  }
  return prompted ? compare(os::list_interfaces()) : std::vector<Change>{};
}

std::vector<PortWatch::Change> PortWatch::compare(const std::vector<os::Interface>& devices) {
  std::vector<Change> changes;
  for (auto& [port, before] : ports_) {
    const auto device =
        std::find_if(devices.begin(), devices.end(),
                     [&port = port](const auto& each) { return each.name == port; });
    const State now =
        device == devices.end() ? State{} : State{device->index, device->up && device->carrier};
    Change change{port, {}, now.index != 0 && now.index != before.index};
    if (before.works && now.index != before.index) {
      change.fault = port + " was removed";
    } else if (before.works && !now.works) {
      change.fault = port + (device->up ? " has lost its carrier" : " was set down");
    }
    if (change.is_new || !change.fault.empty()) changes.push_back(std::move(change));
    before = now;
  }
  return changes;
}

}  // namespace meshccl::join
