#include "lib/transport/verbs/queues.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

namespace meshccl::transport {
namespace {

/// No query gives the inline limit, so these are tried in turn. The first fills one 256-byte
/// doorbell write on ConnectX; the second suits the E810.
constexpr std::array<std::uint32_t, 4> kInlineSizes = {220, 96, 32, 0};
/// 4.096 us << 16 is 0.27 s a try, so a silent peer is given up after about 2 s.
constexpr std::uint8_t kAckTimeout = 16;
constexpr std::uint8_t kMostRetries = 7;
/// With no completion channel nothing can end a sleep, so a link stays awake this long after work.
constexpr std::chrono::milliseconds kWakefulTime(1);

/// A work request's id: the lane, whether it is a receive, and then its slot or its number.
constexpr std::uint64_t kIdBulk = 1, kIdReceive = 2;
constexpr int kIdShift = 2;

ibv_sge gather_entry(const MessagePiece& piece) {
  return {reinterpret_cast<std::uintptr_t>(piece.data), piece.bytes,
          static_cast<std::uint32_t>(piece.key)};
}

ibv_qp_cap queue_capacity(const QueueLayout& layout, Lane lane) {
  const LaneLayout& shape = layout[lane];
  if (!layout.terms.send_only) {
    return {kSendDepth, shape.slots, layout.terms.zero_copy ? 2U : 1U, 1, 0};
  }
  // Thunderbolt counts a queue's depth in frames, not in requests.
  const std::uint32_t frames = shape.stride / kThunderboltFrameBytes;
  return {shape.staged * frames, shape.slots * frames, 1, 1, 0};
}

}  // namespace

VerbsQueues::VerbsQueues(std::shared_ptr<VerbsDevice> device, int port, const QueueLayout& layout,
                         std::shared_ptr<Discards> discards)
    : discards_(std::move(discards)),
      device_(std::move(device)),
      channel_(nullptr, device_->api().destroy_comp_channel),
      cq_(nullptr, device_->api().destroy_cq),
      qps_{{{nullptr, device_->api().destroy_qp}, {nullptr, device_->api().destroy_qp}}} {
  const VerbsApi& api = device_->api();
  // A failed queue pair completes every request, signalled or not.
  std::uint32_t entries = 0, deepest = 0;
  for (const Lane lane : kLanes) {
    const ibv_qp_cap capacity = queue_capacity(layout, lane);
    entries += capacity.max_send_wr + capacity.max_recv_wr;
    deepest = std::max({deepest, capacity.max_send_wr, capacity.max_recv_wr});
  }
  if (static_cast<int>(deepest) > device_->limits().max_qp_wr ||
      static_cast<int>(entries) > device_->limits().max_cqe) {
    device_->refuse(fmt::format("hold {} requests and {} completions", deepest, entries), ENOSPC,
                    "; set MESHCCL_TRANSPORT=tcp");
  }

  if (api.create_comp_channel) channel_.reset(api.create_comp_channel(device_->context()));
  can_wake_ = channel_ && ::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0;
  // Apple's calls for channels may exist only to fail.
  if (!can_wake_ && !device_->thunderbolt()) {
    device_->refuse("create a completion channel", errno, "; check `ulimit -n`");
  }
  cq_.reset(
      api.create_cq(device_->context(), static_cast<int>(entries), nullptr, channel_.get(), 0));
  if (!cq_) device_->refuse("create a completion queue", errno, "; try `ulimit -l unlimited`");

  inline_bytes_ = layout.terms.send_only ? 0 : kInlineSizes[0];
  for (const Lane lane : kLanes) create_pair(lane, port, queue_capacity(layout, lane));
  watch_.port = port;
  watch_.cq = cq_.get();
  watch_.qps = {qps_[0].get(), qps_[1].get()};
  device_->watch(watch_);
}

VerbsQueues::~VerbsQueues() {
  shut();
  if (cq_) discards_->add({device_, std::move(channel_), std::move(cq_), std::move(qps_)});
}

void VerbsQueues::create_pair(Lane lane, int port, ibv_qp_cap capacity) {
  const VerbsApi& api = device_->api();
  VerbsHandle<ibv_qp>& qp = qps_[lane_index(lane)];
  for (const std::uint32_t size : kInlineSizes) {
    if (qp || size > inline_bytes_) continue;
    capacity.max_inline_data = inline_bytes_ = size;
    ibv_qp_init_attr wanted{.send_cq = cq_.get(),
                            .recv_cq = cq_.get(),
                            .cap = capacity,
                            .qp_type = device_->send_only() ? IBV_QPT_UC : IBV_QPT_RC};
    qp.reset(api.create_qp(device_->pd(), &wanted));
    // Some drivers lower what was asked for instead of refusing it.
    if (qp) inline_bytes_ = std::min(size, wanted.cap.max_inline_data);
  }
  if (!qp) {
    const int error = errno;
    device_->refuse(fmt::format("create a queue pair (it has {} for all processes; a link takes 2)",
                                device_->limits().max_qp),
                    error, "; end other jobs on it, or try `ulimit -l unlimited`");
  }

  ibv_qp_attr current{};
  ibv_qp_init_attr created{};
  const bool told = api.query_qp(qp.get(), &current, IBV_QP_CAP, &created) == 0;
  granted_[lane_index(lane)] = told && current.cap.max_recv_wr != 0 ? current.cap : capacity;

  ibv_qp_attr state{.qp_state = IBV_QPS_INIT, .port_num = static_cast<std::uint8_t>(port)};
  if (!device_->send_only()) state.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (device_->thunderbolt()) {  // What programs known to run there ask for.
    state.qp_access_flags =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  }
  const int fields = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  if (const int error = api.modify_qp(qp.get(), &state, fields)) {
    device_->refuse("initialise a queue pair", error);
  }
}

bool VerbsQueues::can_hold(const QueueLayout& layout) const {
  return std::all_of(kLanes.begin(), kLanes.end(), [&](Lane lane) {
    const ibv_qp_cap needed = queue_capacity(layout, lane), granted = granted_[lane_index(lane)];
    return needed.max_send_wr <= granted.max_send_wr && needed.max_recv_wr <= granted.max_recv_wr;
  });
}

int VerbsQueues::connect(Lane lane, ibv_qp_attr path) {
  ibv_qp* const qp = qps_[lane_index(lane)].get();
  int to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  int to_send = IBV_QP_STATE | IBV_QP_SQ_PSN;
  if (!device_->send_only()) {
    to_receive |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    to_send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    path.max_dest_rd_atomic = std::min(device_->limits().max_qp_rd_atom, 1);
    path.max_rd_atomic = std::min(device_->limits().max_qp_init_rd_atom, 1);
    path.timeout = kAckTimeout;
    path.retry_cnt = path.rnr_retry = kMostRetries;
    path.min_rnr_timer = 12;  // 0.64 ms, though credits see to it that no receive is missing.
  }
  path.qp_state = IBV_QPS_RTR;
  if (const int error = device_->api().modify_qp(qp, &path, to_receive)) return error;
  path.qp_state = IBV_QPS_RTS;
  return device_->api().modify_qp(qp, &path, to_send);
}

bool VerbsQueues::send(Lane lane, std::span<const MessagePiece> pieces, bool signal) {
  std::array<ibv_sge, 2> list{gather_entry(pieces.front()), gather_entry(pieces.back())};
  ibv_send_wr request{
      .sg_list = list.data(), .num_sge = static_cast<int>(pieces.size()), .opcode = IBV_WR_SEND};
  if (pieces.size() == 1 && pieces[0].bytes <= inline_bytes_) request.send_flags = IBV_SEND_INLINE;
  return post(lane, request, signal);
}

bool VerbsQueues::write(const MessagePiece& piece, std::uint64_t address, std::uint64_t key,
                        bool signal) {
  ibv_sge entry = gather_entry(piece);
  ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  request.wr.rdma = {address, static_cast<std::uint32_t>(key)};
  return post(Lane::Bulk, request, signal);
}

/// Apple's driver can crash when it is called for a port whose cable has been pulled.
bool VerbsQueues::is_unsafe() {
  if (!watch_.fault.load(std::memory_order_relaxed) || !device_->thunderbolt()) return false;
  report("");
  return true;
}

bool VerbsQueues::post(Lane lane, ibv_send_wr& request, bool signal) {
  if (is_unsafe()) return false;
  const std::size_t index = lane_index(lane);
  request.wr_id = (posted_[index] + 1) << kIdShift | index;
  if (signal) request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(qps_[index].get(), &request, &refused)) {
    report(fmt::format("cannot post a send: {}", std::strerror(std::abs(error))));
    return false;
  }
  ++posted_[index];
  return true;
}

void VerbsQueues::receive(Lane lane, std::uint32_t slot, const MessagePiece& piece) {
  if (is_unsafe()) return;
  ibv_sge entry = gather_entry(piece);
  ibv_recv_wr request{.wr_id = std::uint64_t{slot} << kIdShift | kIdReceive | lane_index(lane),
                      .sg_list = &entry,
                      .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(qps_[lane_index(lane)].get(), &request, &refused)) {
    report(fmt::format("cannot post a receive: {}", std::strerror(std::abs(error))));
  }
}

std::size_t VerbsQueues::reap(std::span<FilledSlot, kReapBatch> filled) {
  if (is_unsafe()) return 0;
  std::array<ibv_wc, kReapBatch> completions;
  const int count = ibv_poll_cq(cq_.get(), completions.size(), completions.data());
  if (count < 0) report("cannot poll the completion queue");
  if (count == 0 && watch_.fault.load(std::memory_order_relaxed)) report("");
  std::size_t received = 0;
  for (int index = 0; index < count; ++index) {
    const ibv_wc& completion = completions[index];
    if (completion.status != IBV_WC_SUCCESS) {
      report(completion);
      break;
    }
    stirred_ = true;
    const Lane lane = (completion.wr_id & kIdBulk) != 0 ? Lane::Bulk : Lane::Small;
    const std::uint64_t value = completion.wr_id >> kIdShift;
    if ((completion.wr_id & kIdReceive) != 0) {
      filled[received++] = {lane, static_cast<std::uint32_t>(value), completion.byte_len};
    } else {
      finished_[lane_index(lane)] = value;
    }
  }
  return received;
}

/// A fault of the port or the device, if there was one, is the reason behind any other error.
void VerbsQueues::report(const std::string& cause) {
  const char* const fault = watch_.fault;
  break_off(fmt::format("{}: {}", device_->name(), fault ? fault : cause.c_str()));
}

void VerbsQueues::report(const ibv_wc& completion) {
  if (completion.status == IBV_WC_RETRY_EXC_ERR) {
    return report("the peer acknowledges nothing; check the cable, and the MTU at both ends");
  }
  const auto describe = device_->api().wc_status_str;
  const char* const description = describe ? describe(completion.status) : nullptr;
  report(fmt::format("a {} failed: {} (status {}, vendor code {:#x})",
                     (completion.wr_id & kIdReceive) != 0 ? "receive" : "send",
                     description ? description : "error", static_cast<int>(completion.status),
                     completion.vendor_err));
}

bool VerbsQueues::arm() {
  if (is_unsafe()) return false;
  if (can_wake_) {
    if (ibv_req_notify_cq(cq_.get(), 0) == 0) return !broken();
    can_wake_ = false;
    if (!device_->thunderbolt()) report("cannot arm the completion queue");
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  if (std::exchange(stirred_, false)) last_stirred_ = now;
  return now - last_stirred_ > kWakefulTime;
}

void VerbsQueues::disarm() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  while (can_wake_ && device_->api().get_cq_event(channel_.get(), &cq, &context) == 0) {
    device_->api().ack_cq_events(cq, 1);
  }
}

/// A queue pair that has been reset has dropped its requests, and touches no memory.
bool VerbsQueues::reset_pairs() {
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  return std::all_of(qps_.begin(), qps_.end(), [&](const auto& qp) {
    return device_->api().modify_qp(qp.get(), &reset, IBV_QP_STATE) == 0;
  });
}

void VerbsQueues::shut() {
  if (std::exchange(is_shut_, true)) return;
  device_->unwatch(watch_);
  // A Thunderbolt device has so few queue pairs that the next link needs these two at once.
  if (!device_->thunderbolt() && reset_pairs()) return disarm();
  for (auto& qp : qps_) qp.reset();
  cq_.reset();  // This withdraws its events, so the descriptor does not stay readable.
}

}  // namespace meshccl::transport
