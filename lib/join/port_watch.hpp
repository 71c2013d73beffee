// Follows this host's network devices as they lose their carrier, shrink their MTU, vanish and
// return.
#pragma once

#include <map>
#include <optional>

#include "lib/join/interface_events.hpp"

namespace meshccl::join {

class PortWatch {
 public:
  struct Change {
    std::string port;
    std::string fault;    ///< Why its links have failed; empty if they have not.
    bool is_new = false;  ///< It is another device than before, so sockets bound to it are dead.
  };

  /// Where the system sends no events, nothing ever changes.
  explicit PortWatch(const std::vector<std::string>& ports) { add(ports); }

  /// Follows these too, from how they are now.
  void add(const std::vector<std::string>& ports);
  void watch(os::Waiter& waiter) const {
    if (events_) events_->watch(waiter);
  }
  /// Returns what has changed, if the system has sent an event since the last call.
  std::vector<Change> take_changes();
  /// Compares the ports with a list of devices, and remembers how they are now.
  std::vector<Change> compare(const std::vector<os::Interface>& devices);

 private:
  struct State {
    std::uint32_t index = 0;  ///< It is 0 while there is no such device.
    bool works = false;
    int mtu = 0;
  };

  static State state_of(const os::Interface& device);

  std::optional<InterfaceEvents> events_;
  std::map<std::string, State> ports_;
};

}  // namespace meshccl::join
