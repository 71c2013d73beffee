// Notices the changes to this host's devices that may mean a new cable, or a new way to an old one.
#pragma once

#include <map>

#include "lib/control/settings.hpp"
#include "lib/join/interface_events.hpp"

namespace meshccl::join {

class PlugWatch {
 public:
  explicit PlugWatch(control::Settings settings) : settings_(std::move(settings)) {
    compare(os::list_interfaces());
  }

  void watch(os::Waiter& waiter) const { events_.watch(waiter); }
  /// As compare(), if the system has sent an event since the last call.
  std::vector<std::string> take_changes() {
    return events_.take() ? compare(os::list_interfaces()) : std::vector<std::string>{};
  }
  /// The ports that have a carrier, and had none before or have another index, MTU, speed or
  /// addresses. It remembers how they are now.
  std::vector<std::string> compare(const std::vector<os::Interface>& devices);

 private:
  control::Settings settings_;
  InterfaceEvents events_;
  std::map<std::string, os::Interface> plugged_;
};

}  // namespace meshccl::join
