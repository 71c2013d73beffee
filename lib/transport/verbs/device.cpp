#include "lib/transport/verbs/device.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <meshccl/error.hpp>
#include <tuple>

namespace meshccl::transport {
namespace {

/// Apple's addition to ibv_transport_type.
constexpr int kThunderboltTransport = 100;

/// Thunderbolt raises no event for a pulled cable, so its port is looked at this often.
constexpr int kCableCheckMilliseconds = 20;

bool is_ended_by(const VerbsFault& fault, const VerbsWatch& watch) {
  if (fault.queue == nullptr) return fault.is_fatal() || fault.port == watch.port;
  return fault.queue == watch.cq || fault.queue == watch.qps[0] || fault.queue == watch.qps[1];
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
      was_in_sysfs_(is_in_sysfs(*device)),
      context_(api.open_device(device), api.close_device),
      pd_(nullptr, api.dealloc_pd) {
  if (!context_) {
    refuse("open the device", errno,
           "; check the permissions of /dev/infiniband (Docker: --device /dev/infiniband)");
  }
  if (transport_of(*device) == IBV_TRANSPORT_IWARP) {
    refuse("connect queue pairs", EOPNOTSUPP,
           "; it is in iWARP mode, so switch it to RoCE with devlink's enable_roce");
  }
  if (const int error = api.query_device(context(), &limits_)) refuse("read the limits", error);
  send_only_ = force_send_only || thunderbolt();
  if (is_unplugged()) {
    failed_ = true;
    return;
  }
  pd_.reset(api.alloc_pd(context()));
  if (!pd_) refuse("allocate a protection domain", errno);
  send_only_ = send_only_ || !can_create(IBV_QPT_RC);
  if (send_only_ && !can_create(IBV_QPT_UC)) {
    refuse("create an unreliable connected (UC) queue pair", EOPNOTSUPP,
           force_send_only ? "; unset MESHCCL_SEND_ONLY" : "; set MESHCCL_TRANSPORT=tcp");
  }
}

VerbsDevice::~VerbsDevice() {
  stop_.wake();
  if (events_.joinable()) events_.join();
  unpin_all();
  // Freeing a protection domain can hang in Apple's kernel while the peer's device disappears.
  // The end of the process frees these.
  if (pd_ && is_unplugged()) {
    std::ignore = pd_.release();
    std::ignore = context_.release();
  }
}

bool VerbsDevice::is_stale() const { return failed_ && !is_unplugged(); }

bool VerbsDevice::give_up_if_removed() {
  if (!was_in_sysfs_ || is_in_sysfs(*context_->device)) return false;
  handle({"the device was removed"});
  return true;
}

/// A Thunderbolt device has one port, and refuses everything else while that is down.
bool VerbsDevice::is_unplugged() const {
  if (!thunderbolt()) return false;
  try {
    return port(1).state != IBV_PORT_ACTIVE;
  } catch (const Error&) {
    return true;
  }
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
  if (!events_.joinable()) {
    if (thunderbolt()) {
      events_ = std::thread([this] { watch_cable(); });
    } else if (api_.read_event && ::fcntl(context_->async_fd, F_SETFL, O_NONBLOCK) == 0) {
      events_ = std::thread([this] { read_events(); });
    }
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
    if (!api_.read_event(context(), [this](const VerbsFault& fault) { handle(fault); })) return;
  }
}

void VerbsDevice::watch_cable() {
  pollfd stop{stop_.descriptor(), POLLIN, 0};
  while (::poll(&stop, 1, kCableCheckMilliseconds) <= 0) {
    if (is_unplugged()) handle({"the port went down"});
  }
}

void VerbsDevice::handle(const VerbsFault& fault) {
  if (fault.is_fatal()) failed_ = true;
  const std::lock_guard lock(watch_mutex_);
  for (VerbsWatch* watch : watches_) {
    if (!is_ended_by(fault, *watch) || watch->fault) continue;
    watch->fault = fault.cause;
    // Flushing its receives wakes a link's owner. Apple's driver cannot free such a queue's memory.
    ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
    if (!thunderbolt()) api_.modify_qp(watch->qps[0], &stopped, IBV_QP_STATE);
  }
}

}  // namespace meshccl::transport
