// What Linux's verbs header has and Apple's lacks. rdma_core.cpp has it for the first, and
// apple.cpp for the second.
#pragma once

#include <infiniband/verbs.h>

#include <functional>

#include "lib/transport/queue/library.hpp"

namespace meshccl::transport {

/// Something that ends queues: those of one port, one queue, or else all of the device's.
struct VerbsFault {
  const char* cause = nullptr;
  int port = 0;
  const void* queue = nullptr;  ///< An ibv_cq or an ibv_qp.

  bool is_fatal() const { return port == 0 && queue == nullptr; }
};

/// Takes one asynchronous event from a device, and passes it on if it is a fault. Returns false
/// once the device has been removed.
using EventReader =
    std::function<bool(ibv_context*, const std::function<void(const VerbsFault&)>&)>;

/// Empty if the library has no asynchronous events.
EventReader find_event_reader(const LoadedLibrary& library);
/// Without this, a fork() on Linux before 5.12 leaves the device writing to the child's pages.
void protect_from_fork(const LoadedLibrary& library);
/// True of InfiniBand's virtual functions, whose packets need GIDs.
bool requires_grh(const ibv_port_attr& port);
/// Whether sysfs shows the device to programs. That ends as soon as its removal begins.
bool is_in_sysfs(const ibv_device& device);

}  // namespace meshccl::transport
