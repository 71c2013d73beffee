// Making, connecting and destroying completion channels, completion queues and queue pairs.
#include <algorithm>
#include <cstring>

#include "tests/fake_verbs/model.hpp"

using namespace fake_verbs;

namespace {

/// The fields that ibv_modify_qp(3) requires to enter a state; no others are taken.
int required_fields(ibv_qp_type type, ibv_qp_state state) {
  const bool rc = type == IBV_QPT_RC;
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
      return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
      return IBV_QP_STATE | IBV_QP_SQ_PSN |
             (rc ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT
                 : 0);
    default:
      return IBV_QP_STATE;
  }
}

int set_path(QueuePair& qp, const ibv_qp_attr& path) {
  const ibv_ah_attr& address = path.ah_attr;
  if (address.port_num != 1 || path.path_mtu < IBV_MTU_256 || path.path_mtu > IBV_MTU_4096 ||
      path.rq_psn >> 24 != 0) {
    return violation("a path has a bad port, MTU or packet number");
  }
  if (address.sl > 15) return violation("a service level has more than four bits");
  const char* lossless = std::getenv("FAKE_VERBS_LOSSLESS");
  if (lossless &&
      std::atoi(lossless) != (qp.profile().infiniband ? address.sl : address.grh.traffic_class)) {
    return violation("a path is not marked for the switch's lossless queue");
  }
  qp.path = path;
  if (qp.profile().infiniband) {
    const Device& device = context_of(qp.context).fake();
    qp.source = address_of_lid(device, lid_of(device));
    qp.destination = address_of_lid(device, address.dlid);
    if (std::getenv("FAKE_VERBS_VIRTUAL") &&
        (!address.is_global || address.grh.dgid.global.interface_id == 0)) {
      return violation("a path lacks the GRH that its port requires");
    }
    return address.dlid == 0 ? violation("an InfiniBand path has no LID") : 0;
  }
  if (!address.is_global || address.grh.hop_limit == 0) {
    return violation("a RoCE path needs is_global and a hop limit");
  }
  for (const ibv_gid_entry& entry : gid_table(context_of(qp.context))) {
    if (entry.gid_index != address.grh.sgid_index) continue;
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return violation("the source GID is RoCE v1");
    std::memcpy(&qp.source, entry.gid.raw, sizeof qp.source);
    std::memcpy(&qp.destination, address.grh.dgid.raw, sizeof qp.destination);
    const bool alike = IN6_IS_ADDR_V4MAPPED(&qp.source) == IN6_IS_ADDR_V4MAPPED(&qp.destination);
    return alike ? 0 : violation("the two GIDs of a path are of different families");
  }
  return ENODATA;
}

/// Only ibv_query_qp tells of this.
ibv_qp_cap granted_by_apple(ibv_qp_cap cap) {
  const char* depth = std::getenv("FAKE_VERBS_DEPTH");
  const auto most = static_cast<std::uint32_t>(depth ? std::atoi(depth) : 1023);
  cap.max_send_wr = std::min(cap.max_send_wr, most);
  cap.max_recv_wr = std::min(cap.max_recv_wr, most);
  return cap;
}

/// Its requests vanish without completions, and it leaves the wire.
void reset(QueuePair& qp) {
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    std::erase_if(static_cast<CompletionQueue*>(cq)->entries,
                  [&](const Completion& entry) { return entry.qp == &qp; });
  }
  qp.sends.clear();
  qp.receives.clear();
  qp.state = IBV_QPS_RESET;
  wire_changed();
}

}  // namespace

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  if (context_of(context).profile().thunderbolt && !world().apple_channels) {
    return refuse<ibv_comp_channel>(EOPNOTSUPP);
  }
  auto* channel = new Channel{{context}, {make_bell()}};
  channel->fd = channel->queue.bell.get();
  ++context_of(context).children;
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const std::lock_guard lock(world().mutex);
  if (channel->refcnt != 0) return violation("a completion channel was destroyed while in use");
  --context_of(channel->context).children;
  delete static_cast<Channel*>(channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (!take_ring(channel->fd)) return -1;
  const std::lock_guard lock(world().mutex);
  auto& events = static_cast<Channel*>(channel)->queue.events;
  ++events.front()->unacknowledged;
  *cq = events.front();
  *cq_context = (*cq)->cq_context;
  events.pop_front();
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const std::lock_guard lock(world().mutex);
  static_cast<CompletionQueue*>(cq)->unacknowledged -= nevents;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int /*comp_vector*/) {
  const std::lock_guard lock(world().mutex);
  if (cqe < 1 || cqe > static_cast<int>(context_of(context).profile().max_depth * 4)) {
    return refuse<ibv_cq>(violation("a completion queue is larger than max_cqe"));
  }
  Device& device = context_of(context).fake();
  if (refuses_all(context)) return refuse<ibv_cq>(ENXIO);
  if (device.profile->thunderbolt && device.cqs == kAppleObjects) return refuse<ibv_cq>(ENOMEM);
  ++device.cqs;
  if (channel) ++channel->refcnt;
  ++context_of(context).children;
  return new CompletionQueue{{context, channel, cq_context, 0, cqe}};
}

int ibv_destroy_cq(ibv_cq* cq) {
  const std::lock_guard lock(world().mutex);
  auto* queue = static_cast<CompletionQueue*>(cq);
  if (queue->committed != 0) return violation("a completion queue was destroyed while in use");
  if (queue->unacknowledged != 0)
    return violation("destroying a queue with unacknowledged events hangs");
  if (auto* channel = static_cast<Channel*>(cq->channel)) {
    --channel->refcnt;
    for (auto count = std::erase(channel->queue.events, queue); count > 0; --count) {
      take_ring(channel->fd);
    }
  }
  --context_of(cq->context).fake().cqs;
  --context_of(cq->context).children;
  delete queue;
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const std::lock_guard lock(world().mutex);
  const ibv_qp_init_attr& wanted = *qp_init_attr;
  const ibv_qp_cap& cap = wanted.cap;
  Device& device = context_of(pd->context).fake();
  const Profile& profile = *device.profile;
  if (!(wanted.qp_type == IBV_QPT_RC ? profile.rc : wanted.qp_type == IBV_QPT_UC && profile.uc)) {
    return refuse<ibv_qp>(EOPNOTSUPP);
  }
  // Trying is the only way to learn the inline limit; the others can be asked for.
  if (cap.max_inline_data > profile.max_inline) return refuse<ibv_qp>(EINVAL);
  if (std::max(cap.max_send_wr, cap.max_recv_wr) > profile.max_depth ||
      std::max(cap.max_send_sge, cap.max_recv_sge) > profile.max_sge) {
    return refuse<ibv_qp>(violation("a queue pair is beyond the limits that the device reports"));
  }
  if (refuses_all(pd->context)) return refuse<ibv_qp>(ENXIO);
  // The loopback device stands for both ends of a cable.
  if (device.qps == profile.max_qps * (device.interface == "lo" ? 2 : 1))
    return refuse<ibv_qp>(ENOMEM);

  auto* qp = new QueuePair{};
  qp->context = pd->context;
  qp->pd = pd;
  qp->send_cq = wanted.send_cq;
  qp->recv_cq = wanted.recv_cq;
  qp->qp_type = wanted.qp_type;
  qp->cap = profile.thunderbolt ? granted_by_apple(cap) : cap;
  qp->signal_all = wanted.sq_sig_all != 0;
  auto &sends = *static_cast<CompletionQueue*>(qp->send_cq),
       &receives = *static_cast<CompletionQueue*>(qp->recv_cq);
  sends.committed += qp->cap.max_send_wr;
  receives.committed += qp->cap.max_recv_wr;
  if (static_cast<int>(sends.committed) > sends.cqe ||
      static_cast<int>(receives.committed) > receives.cqe) {
    violation("a completion queue would overrun if its queue pairs were flushed");
  }
  ++device.qps;
  ++static_cast<Domain*>(pd)->children;
  world().qps.insert(qp);
  wire_open(*qp);
  return qp;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  const std::lock_guard lock(world().mutex);
  if (attr_mask != IBV_QP_CAP) return violation("the fake answers only for a queue pair's depth");
  attr->cap = init_attr->cap = static_cast<QueuePair*>(qp)->cap;
  return 0;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const std::lock_guard lock(world().mutex);
  auto& pair = *static_cast<QueuePair*>(qp);
  const ibv_qp_state next = attr->qp_state;
  if (attr_mask != required_fields(qp->qp_type, next)) {
    return violation("a change of state has the wrong fields for its queue pair type");
  }
  if (next == IBV_QPS_ERR) {
    if (pair.profile().thunderbolt) return violation("Thunderbolt cannot leave the error state");
    stop(pair);
    return 0;
  }
  if (refuses_all(qp->context)) return ENXIO;
  if (next == IBV_QPS_RESET) {
    if (world().resets_fail) return EIO;
    reset(pair);
    return 0;
  }
  if (qp->state == IBV_QPS_ERR) return EINVAL;  // An event came first.
  if (next != qp->state + 1 || next > IBV_QPS_RTS) return violation("a state was skipped");
  if (next == IBV_QPS_INIT) {
    if (attr->port_num != 1) return violation("there is no such port");
    pair.access = attr->qp_access_flags;
  } else if (next == IBV_QPS_RTR) {
    if (const int error = set_path(pair, *attr)) return error;
  } else {
    if (qp->qp_type == IBV_QPT_RC && attr->timeout == 0)
      return violation("a timeout of 0 never ends");
    pair.path.sq_psn = attr->sq_psn;
    pair.path.timeout = attr->timeout;
    pair.path.retry_cnt = attr->retry_cnt;
    pair.was_connected = true;
    wire_connect(pair);
  }
  qp->state = next;
  wire_changed();
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  std::unique_lock lock(world().mutex);
  if (static_cast<QueuePair*>(qp)->was_connected) {
    // No test holds them this long, so a caller that waits fails its test, and goes on.
    world().destroys_released.wait_for(lock, std::chrono::seconds(30),
                                       [] { return !world().destroys_held; });
    ++world().counters.connected_pairs_destroyed;
  }
  auto* pair = static_cast<QueuePair*>(qp);
  reset(*pair);
  static_cast<CompletionQueue*>(qp->send_cq)->committed -= pair->cap.max_send_wr;
  static_cast<CompletionQueue*>(qp->recv_cq)->committed -= pair->cap.max_recv_wr;
  --context_of(qp->context).fake().qps;
  --static_cast<Domain*>(qp->pd)->children;
  world().qps.erase(pair);
  delete pair;
  return 0;
}
