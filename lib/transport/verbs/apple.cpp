// Apple's verbs have no asynchronous events, no fork protection and no InfiniBand.
#include "lib/transport/verbs/rdma_core.hpp"

#ifdef __APPLE__

namespace meshccl::transport {

EventReader find_event_reader(const LoadedLibrary& /*library*/) { return {}; }

void protect_from_fork(const LoadedLibrary& /*library*/) {}

bool requires_grh(const ibv_port_attr& /*port*/) { return false; }

bool is_in_sysfs(const ibv_device& /*device*/) { return false; }

}  // namespace meshccl::transport

#endif
