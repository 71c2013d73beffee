#include "lib/transport/verbs/rdma_core.hpp"

#ifndef __APPLE__

#include <unistd.h>

#include <cerrno>

namespace meshccl::transport {
namespace {

constexpr VerbsFault kDeviceFailed{"the device reported a fatal error"};

/// A changed GID table is no fault: a queue pair keeps its entry, and the next one looks again.
VerbsFault fault_in(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      return kDeviceFailed;
    case IBV_EVENT_PORT_ERR:
      return {"the port went down", event.element.port_num};
    case IBV_EVENT_LID_CHANGE:
      return {"the port's LID changed", event.element.port_num};
    case IBV_EVENT_CQ_ERR:
      return {.cause = "the completion queue failed", .queue = event.element.cq};
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return {.cause = "the device stopped a queue pair", .queue = event.element.qp};
    default:
      return {};
  }
}

}  // namespace

EventReader find_event_reader(const LoadedLibrary& library) {
  decltype(&::ibv_get_async_event) get = nullptr;
  decltype(&::ibv_ack_async_event) acknowledge = nullptr;
  library.find(get, "ibv_get_async_event");
  if (!get) return {};
  library.need(acknowledge, "ibv_ack_async_event");
  return [=](ibv_context* context, const auto& on_fault) {
    ibv_async_event event{};
    if (get(context, &event) != 0) {
      if (errno == EAGAIN || errno == EINTR) return true;
      on_fault(kDeviceFailed);
      return false;
    }
    if (const VerbsFault fault = fault_in(event); fault.cause) on_fault(fault);
    acknowledge(&event);  // Destroying the queue that it names waits for this.
    return true;
  };
}

void protect_from_fork(const LoadedLibrary& library) {
  decltype(&::ibv_is_fork_initialized) status = nullptr;
  decltype(&::ibv_fork_init) init = nullptr;
  library.find(status, "ibv_is_fork_initialized");
  library.find(init, "ibv_fork_init");
  // It fails if another library in the process has registered memory, and so has already decided.
  if (init && (!status || status() == IBV_FORK_DISABLED)) init();
}

bool requires_grh(const ibv_port_attr& port) { return (port.flags & IBV_QPF_GRH_REQUIRED) != 0; }

bool is_in_sysfs(const ibv_device& device) { return ::access(device.dev_path, F_OK) == 0; }

}  // namespace meshccl::transport

#endif
