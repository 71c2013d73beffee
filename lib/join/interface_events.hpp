// The system's word that some network device or address has changed. It only prompts a fresh list
// of the devices, so an event that the system had no room for is not missed.
#pragma once

#include <cerrno>

#include "lib/os/platform.hpp"
#include "lib/os/socket.hpp"

namespace meshccl::join {

/// Make it before the first list, so that no change falls between the two. Some systems send none.
class InterfaceEvents {
 public:
  void watch(os::Waiter& waiter) const { waiter.watch(socket_.get()); }
  /// Whether any has come since the last call.
  bool take() {
    bool any = false;
    for (char byte = 0; socket_ && (::recv(socket_.get(), &byte, 1, 0) > 0 || errno == ENOBUFS);) {
      any = true;
    }
    return any;
  }

 private:
  os::Descriptor socket_ = os::open_interface_events();
};

}  // namespace meshccl::join
