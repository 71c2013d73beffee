// Posting work, and completing it.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "tests/fake_verbs/model.hpp"

namespace fake_verbs {
namespace {

std::string_view bytes_of(const ibv_sge& range) {
  return {reinterpret_cast<const char*>(range.addr), range.length};
}

/// How much of a queue a message takes up.
std::uint32_t depth_of(const QueuePair& qp, std::size_t bytes) {
  return qp.profile().thunderbolt ? std::max<std::uint32_t>((bytes + 4095) / 4096, 1) : 1;
}

const char* fault_in(const QueuePair& qp, const ibv_send_wr& request, std::size_t bytes) {
  const bool write = request.opcode == IBV_WR_RDMA_WRITE;
  if (qp.state != IBV_QPS_RTS && qp.state != IBV_QPS_ERR) return "a send was posted before RTS";
  if (request.opcode != IBV_WR_SEND && (!write || qp.profile().thunderbolt)) {
    return "an operation was posted that the device lacks";
  }
  if (depth_of(qp, bytes) > 1 && ::strverscmp(macos_version(), "26.3") < 0) {
    return "a send is over 4 KiB before macOS 26.3";
  }
  if (request.num_sge > static_cast<int>(qp.cap.max_send_sge)) return "a send has too many SGEs";
  if (qp.send_depth + depth_of(qp, bytes) > qp.cap.max_send_wr) {
    return "the send queue overflowed: slots are freed only when a later completion is polled";
  }
  if (request.send_flags & IBV_SEND_INLINE) {
    return bytes > qp.cap.max_inline_data ? "an inline send is too large" : nullptr;
  }
  const auto registered = [&](const ibv_sge& range) { return region_allows(qp.pd, range, 0); };
  if (!std::all_of(request.sg_list, request.sg_list + request.num_sge, registered)) {
    return "a send reads memory that its key does not cover";
  }
  return nullptr;
}

int post_one(QueuePair& qp, const ibv_send_wr& request) {
  std::size_t bytes = 0;
  for (int index = 0; index < request.num_sge; ++index) bytes += request.sg_list[index].length;
  if (const char* fault = fault_in(qp, request, bytes)) return violation(fault);
  std::string payload;
  for (int index = 0; index < request.num_sge; ++index) payload += bytes_of(request.sg_list[index]);

  const bool copied = (request.send_flags & IBV_SEND_INLINE) != 0;
  SendRequest send{.id = request.wr_id,
                   .number = ++qp.posted,
                   .signalled = qp.signal_all || (request.send_flags & IBV_SEND_SIGNALED) != 0,
                   .write = request.opcode == IBV_WR_RDMA_WRITE,
                   .depth = depth_of(qp, bytes)};
  // A payload, which is a write or a later SGE, may be reused once the peer says that it arrived.
  if (!copied && !send.write && request.num_sge > 0) {
    send.watched = request.sg_list[0];
    send.hash = std::hash<std::string_view>()(bytes_of(*send.watched));
  }
  qp.send_depth += send.depth;
  qp.sends.push_back(send);

  Counters& counters = world().counters;
  ++(send.write ? counters.writes : counters.sends);
  (send.write ? counters.bytes_written : counters.bytes_sent) += bytes;
  counters.inline_sends += copied;
  counters.signalled += send.signalled;

  if (qp.state == IBV_QPS_ERR) {
    complete_send(qp, IBV_WC_WR_FLUSH_ERR);
  } else {
    const auto& target = request.wr.rdma;
    wire_send(qp, {send.write, static_cast<std::uint32_t>(bytes), target.remote_addr, target.rkey},
              std::move(payload));
  }
  return 0;
}

int post_one(QueuePair& qp, const ibv_recv_wr& request) {
  if (qp.state == IBV_QPS_RESET || (qp.profile().thunderbolt && qp.state != IBV_QPS_RTS)) {
    return violation("a receive was posted too early");
  }
  if (request.num_sge != 1 || !region_allows(qp.pd, *request.sg_list, IBV_ACCESS_LOCAL_WRITE)) {
    return violation("a receive is not one range of registered, writable memory");
  }
  const ibv_sge& memory = *request.sg_list;
  const std::uint32_t depth = depth_of(qp, memory.length);
  if (qp.receive_depth + depth > qp.cap.max_recv_wr)
    return violation("the receive queue overflowed");
  qp.receive_depth += depth;
  qp.receives.push_back({request.wr_id, memory, depth});
  // The device owns it from now on, so whoever still reads it gets rubbish.
  std::memset(reinterpret_cast<void*>(memory.addr), 0xDD, std::min(memory.length, 256U));
  if (qp.state == IBV_QPS_ERR) stop(qp);
  return 0;
}

template <class Request>
int post_list(ibv_qp* qp, Request* request, Request** refused) {
  const std::lock_guard lock(world().mutex);
  for (; request; request = request->next) {
    if (const int error = post_one(*static_cast<QueuePair*>(qp), *request)) {
      *refused = request;
      return error;
    }
  }
  return 0;
}

void free_sends(QueuePair& qp, std::uint64_t last) {
  for (; !qp.sends.empty() && qp.sends.front().number <= last; qp.sends.pop_front()) {
    const SendRequest& send = qp.sends.front();
    qp.send_depth -= send.depth;
    if (send.watched && (!region_allows(qp.pd, *send.watched, 0) ||
                         send.hash != std::hash<std::string_view>()(bytes_of(*send.watched)))) {
      violation("a send's buffer was reused before its completion was polled");
    }
  }
}

int poll_completions(ibv_cq* cq, int capacity, ibv_wc* out) {
  const std::lock_guard lock(world().mutex);
  ++world().counters.polls;
  auto& entries = static_cast<CompletionQueue*>(cq)->entries;
  int count = 0;
  for (; count < capacity && !entries.empty(); entries.pop_front()) {
    const Completion& entry = entries.front();
    entry.qp->receive_depth -= entry.depth;
    free_sends(*entry.qp, entry.number);
    ibv_wc& wc = out[count++] = entry.wc;
    if (wc.status == IBV_WC_SUCCESS) continue;
    // These mean nothing after an error.
    wc.opcode = IBV_WC_BIND_MW;
    wc.byte_len = ~0U;
  }
  return count;
}

int request_event(ibv_cq* cq, int /*solicited_only*/) {
  const std::lock_guard lock(world().mutex);
  if (!cq->channel) return violation("a completion queue without a channel was armed");
  static_cast<CompletionQueue*>(cq)->armed = true;
  return 0;
}

}  // namespace

void install_queue_calls(ibv_context_ops& ops) {
  ops.post_send = post_list<ibv_send_wr>;
  ops.post_recv = post_list<ibv_recv_wr>;
  ops.poll_cq = poll_completions;
  ops.req_notify_cq = request_event;
}

void push_completion(ibv_cq* cq, const Completion& completion) {
  auto& queue = *static_cast<CompletionQueue*>(cq);
  if (static_cast<int>(queue.entries.size()) == queue.cqe) {
    violation("a completion queue overran");
    return;
  }
  queue.entries.push_back(completion);
  // Only a completion that comes after the request raises an event.
  if (!std::exchange(queue.armed, false)) return;
  auto& channel = static_cast<Channel*>(queue.channel)->queue;
  channel.events.push_back(&queue);
  ring(channel.bell);
}

void complete_send(QueuePair& qp, ibv_wc_status status) {
  const SendRequest& send = qp.sends[++qp.completed - qp.sends.front().number];
  if (!send.signalled && status == IBV_WC_SUCCESS) return;
  const ibv_wc wc{
      .wr_id = send.id, .status = status, .opcode = send.write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND};
  push_completion(qp.send_cq, {wc, &qp, send.number});
}

void stop(QueuePair& qp) {
  qp.state = IBV_QPS_ERR;
  for (Descriptor* socket : {&qp.listener, &qp.out, &qp.in}) socket->reset();
  while (qp.completed < qp.posted) complete_send(qp, IBV_WC_WR_FLUSH_ERR);
  for (; !qp.receives.empty(); qp.receives.pop_front()) {
    const ReceiveRequest& receive = qp.receives.front();
    const ibv_wc wc{.wr_id = receive.id, .status = IBV_WC_WR_FLUSH_ERR};
    push_completion(qp.recv_cq, {wc, &qp, 0, receive.depth});
  }
  wire_changed();
}

}  // namespace fake_verbs
