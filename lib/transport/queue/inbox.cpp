#include "lib/transport/queue/inbox.hpp"

#include <algorithm>

#include "lib/os/copy.hpp"

namespace meshccl::transport {
namespace {

/// The lanes are separate queues, so the small one may run ahead, but not by this long.
constexpr std::chrono::milliseconds kLostTailPatience(500);
constexpr const char* kMalformedMessage = "the peer sent a malformed message";

}  // namespace

QueueInbox::QueueInbox(QueuePairs& queues, const QueueLayout& layout, const LinkBuffer& buffer,
                       QueueOutbox& outbox)
    : queues_(queues), layout_(layout), buffer_(buffer), outbox_(outbox) {
  for (const Lane lane : kLanes) {
    lanes_[lane_index(lane)].spare.reset(new std::byte[kMaxPayloadBytes]);
    for (std::uint32_t slot = 0; slot < layout[lane].slots; ++slot) post_receive(lane, slot);
  }
}

std::byte* QueueInbox::slot_data(Lane lane, std::uint32_t slot) const {
  return buffer_.data() + layout_[lane].slots_at + std::size_t{slot} * layout_[lane].stride;
}

void QueueInbox::post_receive(Lane lane, std::uint32_t slot) {
  if (queues_.broken()) return;
  queues_.receive(lane, slot, {slot_data(lane, slot), layout_[lane].stride, buffer_.key()});
}

void QueueInbox::accept(const FilledSlot& filled) {
  Envelope envelope;
  std::memcpy(&envelope, slot_data(filled.lane, filled.slot), sizeof envelope);
  if (const char* fault = fault_in(filled, envelope)) return queues_.break_off(fault);
  ++lanes_[lane_index(filled.lane)].sequence;
  if (filled.lane == Lane::Small) {
    bulk_promised_ = envelope.bulk_sent;
  } else {
    missing_since_.reset();
    if (bulk_promised_ == envelope.sequence) ++bulk_promised_;
  }
  if (!dispatch(filled, envelope)) return queues_.break_off(kMalformedMessage);
  outbox_.credit(envelope.credits);
}

const char* QueueInbox::fault_in(const FilledSlot& filled, const Envelope& envelope) const {
  const std::size_t used = sizeof envelope + std::size_t{envelope.bytes};
  if (used > filled.bytes ||
      (layout_.terms.send_only &&
       envelope.checksum != message_checksum(slot_data(filled.lane, filled.slot), used))) {
    return "a message arrived damaged";
  }
  if (envelope.sequence != lanes_[lane_index(filled.lane)].sequence) return "a message was lost";
  return nullptr;
}

bool QueueInbox::dispatch(const FilledSlot& filled, const Envelope& envelope) {
  const bool bulk = filled.lane == Lane::Bulk;
  WindowQueue<Message>& waiting = lanes_[lane_index(filled.lane)].waiting;
  switch (envelope.kind) {
    case MessageKind::First:
    case MessageKind::More:
      return enqueue(waiting, filled, envelope);
    case MessageKind::Body:
      return bulk && enqueue(bodies_, filled, envelope);
    case MessageKind::Announce:
      if (!bulk || !enqueue(waiting, filled, envelope)) return false;
      break;
    case MessageKind::Written:
      if (!bulk || unwritten_ == 0) return false;
      --unwritten_;
      ++written_;
      break;
    case MessageKind::Grant: {
      WriteGrant grant;
      if (envelope.bytes != sizeof grant) return false;
      std::memcpy(&grant, slot_data(filled.lane, filled.slot) + sizeof envelope, sizeof grant);
      outbox_.answered(grant);
      break;
    }
    case MessageKind::Decline:
      outbox_.answered(std::nullopt);
      break;
    case MessageKind::Credit:
      break;
    case MessageKind::Goodbye:
      peer_left_ = true;
      break;
    default:
      return false;
  }
  post_receive(filled.lane, filled.slot);
  return true;
}

bool QueueInbox::enqueue(WindowQueue<Message>& queue, const FilledSlot& filled,
                         const Envelope& envelope) {
  if (queue.size() >= layout_[filled.lane].window) return false;
  Message message{.kind = envelope.kind,
                  .slot = filled.slot,
                  .bytes = envelope.bytes,
                  .payload = slot_data(filled.lane, filled.slot) + sizeof envelope};
  if (envelope.kind == MessageKind::First || envelope.kind == MessageKind::Announce) {
    if (message.bytes < sizeof message.header) return false;
    std::memcpy(&message.header, message.payload, sizeof message.header);
    message.payload += sizeof message.header;
    message.bytes -= sizeof message.header;
    if (message.header.length > kMaxPayloadBytes) return false;
  }
  queue.push() = message;
  return true;
}

void QueueInbox::check_peer() {
  // The difference is negative when the bulk lane has run ahead.
  if (static_cast<std::int16_t>(bulk_promised_ - lanes_[lane_index(Lane::Bulk)].sequence) <= 0) {
    if (peer_left_) queues_.break_off("the peer closed the link");
    return;
  }
  if (!layout_.terms.send_only && !peer_left_) return;
  const auto now = std::chrono::steady_clock::now();
  if (!missing_since_) missing_since_ = now;
  if (now - *missing_since_ > kLostTailPatience) {
    queues_.break_off(peer_left_ ? "the peer closed the link" : "a message was lost");
  }
}

bool QueueInbox::place(LinkSink& sink) {
  WindowQueue<Message>& waiting = lanes_[lane_index(Lane::Bulk)].waiting;
  const std::size_t before = examined_;
  while (examined_ < waiting.size()) {
    // The first frame, if it lies whole in its slot, is delivered from there. That comes before any
    // later frame is placed, since a sink can place only the frames that it expects next.
    const Message& first = waiting[0];
    if (first.kind == MessageKind::First && first.bytes == first.header.length &&
        first.destination.placed == nullptr) {
      examined_ = std::max<std::size_t>(examined_, 1);
      break;
    }
    Message& message = waiting[examined_++];
    if (message.kind == MessageKind::More) continue;
    std::byte* const placed = message.destination.placed = sink.place(message.header);
    if (message.kind != MessageKind::Announce) continue;
    const auto keys =
        placed ? buffer_.find_registered(placed, message.header.length) : std::nullopt;
    message.granted = keys.has_value();
    unwritten_ += message.granted;
    outbox_.answer(keys ? std::optional(WriteGrant{keys->remote_address, keys->remote_key})
                        : std::nullopt);
  }
  return examined_ != before;
}

bool QueueInbox::ready(Lane lane) const {
  const WindowQueue<Message>& waiting = lanes_[lane_index(lane)].waiting;
  if (waiting.empty() || (lane == Lane::Bulk && examined_ == 0)) return false;
  if (waiting[0].kind != MessageKind::Announce) return true;
  return waiting[0].granted ? written_ > 0 : !bodies_.empty();
}

bool QueueInbox::has_work() const {
  return ready(Lane::Small) || ready(Lane::Bulk) ||
         examined_ < lanes_[lane_index(Lane::Bulk)].waiting.size();
}

bool QueueInbox::advance(Lane lane, LinkSink& sink) {
  if (!ready(lane)) return false;
  WindowQueue<Message>& waiting = lanes_[lane_index(lane)].waiting;
  if (waiting[0].kind == MessageKind::Announce) {
    advance_announced(sink);
    return true;
  }
  // Copied and popped first: the sink may send or revoke, which changes the queue.
  const Message message = waiting[0];
  waiting.pop();
  if (lane == Lane::Bulk) --examined_;
  assemble(lane, message, sink);
  return true;
}

void QueueInbox::advance_announced(LinkSink& sink) {
  LaneState& state = lanes_[lane_index(Lane::Bulk)];
  Message message = state.waiting[0];
  if (message.granted) {
    state.waiting.pop();
    --examined_;
    --written_;
    outbox_.owe(Lane::Bulk, layout_[Lane::Bulk].deposit(message.header.length));
    copies_ = false;
    if (!message.destination.dropped) {
      sink.deliver(Lane::Bulk, message.header, message.destination.placed);
    }
    return;
  }
  message.kind = state.assembled == 0 ? MessageKind::First : MessageKind::More;
  message.slot = bodies_[0].slot;
  message.bytes = bodies_[0].bytes;
  message.payload = bodies_[0].payload;
  bodies_.pop();
  if (state.assembled + message.bytes >= message.header.length) {
    state.waiting.pop();
    --examined_;
  }
  assemble(Lane::Bulk, message, sink);
}

void QueueInbox::assemble(Lane lane, const Message& message, LinkSink& sink) {
  LaneState& state = lanes_[lane_index(lane)];
  const bool first = message.kind == MessageKind::First;
  const std::uint32_t length = first ? message.header.length : state.header.length;
  if (first != (state.assembled == 0) ||
      message.bytes != std::min(length - state.assembled, layout_[lane].payload)) {
    // Nothing behind it can be trusted either.
    while (!state.waiting.empty()) state.waiting.pop();
    if (lane == Lane::Bulk) examined_ = 0;
    return queues_.break_off(kMalformedMessage);
  }

  copies_ |= lane == Lane::Bulk && length >= kMinAnnouncedBytes;
  if (message.bytes == length && message.destination.placed == nullptr) {
    sink.deliver(lane, message.header, message.payload);
  } else {
    if (first) {
      state.header = message.header;
      state.destination = message.destination;
    }
    const auto [placed, dropped] = state.destination;
    std::byte* const start = placed ? placed : state.spare.get();
    if (!dropped) os::copy_payload(start + state.assembled, message.payload, message.bytes);
    state.assembled += message.bytes;
    if (state.assembled == length) {
      state.assembled = 0;
      if (!dropped) sink.deliver(lane, state.header, start);
    }
  }
  post_receive(lane, message.slot);
  outbox_.owe(lane, 1);
}

bool QueueInbox::revoke() {
  LaneState& state = lanes_[lane_index(Lane::Bulk)];
  state.destination.dropped = state.destination.placed != nullptr;
  for (std::size_t index = 0; index < examined_; ++index) {
    Destination& destination = state.waiting[index].destination;
    destination.dropped = destination.placed != nullptr;
  }
  return unwritten_ == 0;
}

}  // namespace meshccl::transport
