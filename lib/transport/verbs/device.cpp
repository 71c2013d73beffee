#include "lib/transport/verbs/device.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <meshccl/error.hpp>

namespace meshccl::transport {
namespace {

/// Apple's addition to ibv_transport_type.
constexpr int kThunderboltTransport = 100;

/// Why `event` is the end of the watched queues; null if it is not. A changed GID table is not:
/// a queue pair keeps its entry, and the next connection looks again.
const char* fault_of(const ibv_async_event& event, const VerbsWatch& watch) {
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      return "the device reported a fatal error";
    case IBV_EVENT_PORT_ERR:
      return event.element.port_num == watch.port ? "the port went down" : nullptr;
    case IBV_EVENT_LID_CHANGE:
      return event.element.port_num == watch.port ? "the port's LID changed" : nullptr;
    case IBV_EVENT_CQ_ERR:
      return event.element.cq == watch.cq ? "the completion queue failed" : nullptr;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return event.element.qp == watch.qps[0] || event.element.qp == watch.qps[1]
                 ? "the device stopped a queue pair"
                 : nullptr;
    default:
      return nullptr;
  }
}

/// As a number, since Apple's value lies outside the enum.
int transport_of(const ibv_device& device) {
  int transport = 0;
  std::memcpy(&transport, &device.transport_type, sizeof transport);
  return transport;
}

}  // namespace

VerbsDevice::VerbsDevice(const VerbsApi& api, ibv_device* device, bool force_send_only)
    : api_(api),
      name_(api.get_device_name(device)),
      context_(api.open_device(device), api.close_device),
      pd_(nullptr, api.dealloc_pd) {
  if (!context_) {
    refuse("open the device", errno,
           "; check the permissions of /dev/infiniband (Docker: --device /dev/infiniband)");
  }
  if (transport_of(*device) == IBV_TRANSPORT_IWARP) {
    refuse("connect queue pairs", EOPNOTSUPP,
           "; it is in iWARP mode, so switch it to RoCE (irdma: roce_ena=1)");
  }
  if (const int error = api.query_device(context(), &limits_)) refuse("read the limits", error);
  pd_.reset(api.alloc_pd(context()));
  if (!pd_) refuse("allocate a protection domain", errno);
  send_only_ = force_send_only || thunderbolt() || !can_create(IBV_QPT_RC);
  if (send_only_ && !can_create(IBV_QPT_UC)) {
    refuse("create an unreliable connected (UC) queue pair", EOPNOTSUPP,
           force_send_only ? "; unset MESHCCL_SEND_ONLY" : "; set MESHCCL_TRANSPORT=tcp");
  }
}

VerbsDevice::~VerbsDevice() {
  stop_.wake();
  if (events_.joinable()) events_.join();
  unpin_all();
}

bool VerbsDevice::thunderbolt() const {
  return transport_of(*context_->device) == kThunderboltTransport;
}

/// A lack of resources says nothing about the type, and is reported when a link is opened.
bool VerbsDevice::can_create(ibv_qp_type type) const {
  const VerbsHandle<ibv_cq> cq(api_.create_cq(context(), 2, nullptr, nullptr, 0), api_.destroy_cq);
  if (!cq) return true;
  ibv_qp_init_attr wanted{
      .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1, 0}, .qp_type = type};
  const VerbsHandle<ibv_qp> qp(api_.create_qp(pd(), &wanted), api_.destroy_qp);
  return qp || errno == ENOMEM || errno == EBUSY || errno == EAGAIN;
}

void VerbsDevice::refuse(const std::string& action, int error, const char* remedy) const {
  throw Error(ErrorCode::System,
              fmt::format("{}: cannot {}: {}{}", name_, action, std::strerror(error), remedy));
}

ibv_port_attr VerbsDevice::port(int number) const {
  ibv_port_attr attributes{};
  auto* const start = reinterpret_cast<_compat_ibv_port_attr*>(&attributes);
  if (const int error = api_.query_port(context(), number, start)) {
    refuse(fmt::format("read port {}", number), error);
  }
  return attributes;
}

PinnedRegion VerbsDevice::pin(std::byte* data, std::size_t bytes, bool peer_writes) {
  const int access = IBV_ACCESS_LOCAL_WRITE | (peer_writes ? IBV_ACCESS_REMOTE_WRITE : 0);
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  ibv_mr* region = nullptr;
  if (thunderbolt()) {
    // Some releases want remote access even for plain sends, and some are said to refuse it.
    region =
        api_.reg_mr(pd(), data, bytes, access | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!region) region = api_.reg_mr(pd(), data, bytes, access);
  } else if (api_.reg_mr_iova2) {
    // Nothing is read before its completion, so PCIe may reorder the writes.
    region = api_.reg_mr_iova2(pd(), data, bytes, address, access | IBV_ACCESS_RELAXED_ORDERING);
  } else {
    region = api_.reg_mr(pd(), data, bytes, access);
  }
  if (!region) throw_pin_error(name_, bytes, errno);
  return {data, bytes, {region->lkey, region->rkey, address}, {region, api_.dereg_mr}};
}

void VerbsDevice::watch(VerbsWatch& watch) {
  const std::lock_guard lock(watch_mutex_);
  if (!events_.joinable() && api_.get_async_event &&
      ::fcntl(context_->async_fd, F_SETFL, O_NONBLOCK) == 0) {
    events_ = std::thread([this] { read_events(); });
  }
  watches_.push_back(&watch);
}

void VerbsDevice::unwatch(VerbsWatch& watch) {
  const std::lock_guard lock(watch_mutex_);
  std::erase(watches_, &watch);
}

void VerbsDevice::read_events() {
  std::array<pollfd, 2> sources{{{stop_.descriptor(), POLLIN, 0}, {context_->async_fd, POLLIN, 0}}};
  for (;;) {
    if (::poll(sources.data(), sources.size(), -1) < 0) continue;
    if (sources[0].revents != 0) return;
    ibv_async_event event{};
    if (api_.get_async_event(context(), &event) == 0) {
      handle(event);
      api_.ack_async_event(&event);  // Destroying the queue that it names waits for this.
    } else if (errno != EAGAIN && errno != EINTR) {
      return handle({.event_type = IBV_EVENT_DEVICE_FATAL});  // The device has been removed.
    }
  }
}

void VerbsDevice::handle(const ibv_async_event& event) {
  if (event.event_type == IBV_EVENT_DEVICE_FATAL) dead_ = true;
  const std::lock_guard lock(watch_mutex_);
  for (VerbsWatch* watch : watches_) {
    const char* fault = fault_of(event, *watch);
    if (!fault || watch->fault) continue;
    watch->fault = fault;
    // Flushing its receives wakes a link's owner. Apple's driver cannot free such a queue's memory.
    ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
    if (!thunderbolt()) api_.modify_qp(watch->qps[0], &stopped, IBV_QP_STATE);
  }
}

}  // namespace meshccl::transport
