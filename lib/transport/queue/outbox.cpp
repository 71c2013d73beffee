#include "lib/transport/queue/outbox.hpp"

#include <algorithm>
#include <utility>

#include "lib/os/copy.hpp"

namespace meshccl::transport {
namespace {

template <class Value>
std::span<const std::byte> object_bytes(const Value& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

}  // namespace

QueueOutbox::QueueOutbox(QueuePairs& queues, const QueueLayout& layout, const LinkBuffer& buffer)
    : queues_(queues), layout_(layout), buffer_(buffer) {
  for (const Lane lane : kLanes) lanes_[lane_index(lane)].credits = layout[lane].window;
}

bool QueueOutbox::send(Lane lane, const FrameHeader& header, const std::byte* payload) {
  if (lane == Lane::Small) return send_fragments(lane, header, payload);
  if (answered_ > 0 && !announced_[0].grant && announced_[0].unpaid > 0) return false;
  const bool borrows = worth_announcing(header, payload);
  if (header.length >= kMinAnnouncedBytes) copies_ = !borrows;
  if (borrows) return announce(header, payload);
  return send_fragments(lane, header, payload);
}

bool QueueOutbox::worth_announcing(const FrameHeader& header, const std::byte* payload) const {
  return layout_.terms.zero_copy && header.length >= kMinAnnouncedBytes &&
         lanes_[lane_index(Lane::Bulk)].taken == 0 &&
         buffer_.find_registered(payload, header.length);
}

bool QueueOutbox::announce(const FrameHeader& header, const std::byte* payload) {
  LaneState& state = lanes_[lane_index(Lane::Bulk)];
  const std::uint32_t price = layout_[Lane::Bulk].deposit(header.length);
  if (state.credits < price || !post(Lane::Bulk, MessageKind::Announce, object_bytes(header))) {
    return false;
  }
  state.credits -= price;
  if (borrowed_.size() == layout_[Lane::Bulk].window) borrowed_.pop();
  borrowed_.push() = payload;
  announced_.push() = {.payload = payload,
                       .length = header.length,
                       .unpaid = layout_[Lane::Bulk].messages(header.length) - price};
  return true;
}

bool QueueOutbox::send_fragments(Lane lane, const FrameHeader& header, const std::byte* payload) {
  LaneState& state = lanes_[lane_index(lane)];
  do {
    if (state.credits == 0) return false;
    const Bytes body(payload + state.taken,
                     std::min(header.length - state.taken, layout_[lane].payload));
    const bool posted = state.taken == 0
                            ? post(lane, MessageKind::First, object_bytes(header), body)
                            : post(lane, MessageKind::More, {}, body);
    if (!posted) return false;
    --state.credits;
    state.taken += body.size();
  } while (state.taken < header.length);
  state.taken = 0;
  return true;
}

bool QueueOutbox::flush() {
  const std::uint64_t before = lanes_[0].posted + lanes_[1].posted;
  for (; !answers_.empty(); answers_.pop()) {
    const std::optional<WriteGrant>& grant = answers_[0];
    const bool posted = grant ? post(Lane::Small, MessageKind::Grant, object_bytes(*grant))
                              : post(Lane::Small, MessageKind::Decline);
    if (!posted) break;
  }
  for (; answered_ > 0 && follow_up(announced_[0]); --answered_) announced_.pop();
  for (const Lane lane : kLanes) {
    if (lanes_[lane_index(lane)].owed >= layout_[lane].threshold) {
      post(Lane::Small, MessageKind::Credit);
    }
  }
  return lanes_[0].posted + lanes_[1].posted != before;
}

bool QueueOutbox::follow_up(Announced& frame) {
  // Looked up again, since a caller that gave up may have released the memory meanwhile.
  const auto keys = buffer_.find_registered(frame.payload, frame.length);
  if (!keys) queues_.break_off("memory was deregistered while a frame in it was being sent");
  if (!keys || queues_.broken()) return false;

  while (frame.sent < frame.length) {
    MessagePiece piece{frame.payload + frame.sent, frame.length - frame.sent, keys->local};
    if (frame.grant) {
      if (!retire(Lane::Bulk)) return false;
      const std::uint64_t head = lanes_[lane_index(Lane::Bulk)].head;
      const bool signal = signal_due(Lane::Bulk, head);
      if (!queues_.write(piece, frame.grant->address, frame.grant->key, signal)) return false;
      record_post(Lane::Bulk, head, signal);
    } else {
      const LaneLayout& bulk = layout_[Lane::Bulk];
      std::uint32_t& credits = lanes_[lane_index(Lane::Bulk)].credits;
      const std::uint32_t price = bulk.messages(piece.bytes) == frame.unpaid ? 1 : 0;
      piece.bytes = std::min(piece.bytes, bulk.payload);
      if (credits < price || !post(Lane::Bulk, MessageKind::Body, {}, {}, piece)) return false;
      credits -= price;
      frame.unpaid -= price;
    }
    frame.sent += piece.bytes;
  }
  return !frame.grant || post(Lane::Bulk, MessageKind::Written);
}

bool QueueOutbox::post(Lane lane, MessageKind kind, Bytes lead, Bytes body,
                       const MessagePiece& borrowed) {
  if (queues_.broken() || !retire(lane)) return false;
  LaneState& state = lanes_[lane_index(lane)];
  const LaneLayout& shape = layout_[lane];
  const auto used = static_cast<std::uint32_t>(sizeof(Envelope) + lead.size() + body.size());
  const std::uint32_t bytes = layout_.terms.send_only ? shape.stride : used;

  const std::uint64_t ring = std::uint64_t{shape.staged} * shape.stride;
  const std::uint64_t room = (bytes + 63) & ~std::uint64_t{63};
  std::uint64_t start = state.head, offset = start % ring;
  if (offset + room > ring) start += ring - std::exchange(offset, 0);
  if (start + room - state.tail > ring) return false;

  // Small-lane credits stay off the bulk lane, where they would wait behind its backlog.
  const bool small = lane == Lane::Small;
  const Envelope envelope{
      .bytes = static_cast<std::uint32_t>(used - sizeof(Envelope) + borrowed.bytes),
      .sequence = state.sequence,
      .bulk_sent = lanes_[1].sequence,
      .credits = {static_cast<std::uint8_t>(small ? lanes_[0].owed : 0),
                  static_cast<std::uint8_t>(lanes_[1].owed)},
      .kind = kind};
  std::byte* const message = buffer_.data() + shape.ring_at + offset;
  std::memcpy(message, &envelope, sizeof envelope);
  os::copy_payload(message + sizeof envelope, lead.data(), lead.size());
  os::copy_payload(message + sizeof envelope + lead.size(), body.data(), body.size());
  if (layout_.terms.send_only) {
    const std::uint32_t checksum = message_checksum(message, used);
    std::memcpy(message, &checksum, sizeof checksum);
  }

  const bool copied = borrowed.bytes == 0 && bytes <= queues_.inline_bytes();
  const std::uint64_t head = copied ? state.head : start + room;
  const bool signal = kind == MessageKind::Goodbye || signal_due(lane, head);
  const std::array pieces{MessagePiece{message, bytes, buffer_.key()}, borrowed};
  if (!queues_.send(lane, {pieces.data(), borrowed.bytes == 0 ? 1U : 2U}, signal)) return false;
  record_post(lane, head, signal);
  ++state.sequence;
  for (const std::size_t index : {0, 1}) lanes_[index].owed -= envelope.credits[index];
  return true;
}

bool QueueOutbox::retire(Lane lane) {
  LaneState& state = lanes_[lane_index(lane)];
  const std::uint64_t finished = queues_.finished(lane);
  if (finished != state.retired) {
    state.retired = finished;
    state.tail = state.ends[(finished - 1) % kSendDepth];
    // An empty ring starts over, so that it keeps to memory that is in cache.
    if (finished == state.posted) state.head = state.tail = state.signalled_head = 0;
  }
  return state.posted - finished < kSendDepth;
}

/// Less than a quarter of the queue and of the ring stays unsignalled, and a message with the gap
/// that it skips takes under half of the ring: whoever waits for room gets a completion.
bool QueueOutbox::signal_due(Lane lane, std::uint64_t head) const {
  const LaneState& state = lanes_[lane_index(lane)];
  const LaneLayout& shape = layout_[lane];
  return layout_.terms.send_only || state.posted + 1 - state.signalled >= kSendDepth / 4 ||
         head - state.signalled_head >= std::uint64_t{shape.staged} * shape.stride / 4;
}

void QueueOutbox::record_post(Lane lane, std::uint64_t head, bool signal) {
  LaneState& state = lanes_[lane_index(lane)];
  state.head = state.ends[state.posted++ % kSendDepth] = head;
  if (signal) {
    state.signalled = state.posted;
    state.signalled_head = head;
  }
}

void QueueOutbox::credit(const std::array<std::uint8_t, 2>& credits) {
  for (const Lane lane : kLanes) {
    LaneState& state = lanes_[lane_index(lane)];
    state.credits += credits[lane_index(lane)];
    // A declined frame may have had all of its deposit back.
    const std::size_t held = lane == Lane::Bulk && !announced_.empty() ? announced_.size() - 1 : 0;
    if (state.credits + held > layout_[lane].window) {
      return queues_.break_off("the peer returned credits that it never had");
    }
  }
  // Frames are delivered in order, and each undelivered one but the first holds a credit.
  const std::size_t spent = layout_[Lane::Bulk].window - lanes_[lane_index(Lane::Bulk)].credits;
  while (borrowed_.size() > spent + 1) borrowed_.pop();
}

void QueueOutbox::answered(const std::optional<WriteGrant>& grant) {
  if (answered_ == announced_.size()) {
    return queues_.break_off("the peer answered an announcement that was never made");
  }
  announced_[answered_++].grant = grant;
}

bool QueueOutbox::may_read(const std::byte* payload) const {
  for (std::size_t index = 0; index < borrowed_.size(); ++index) {
    if (borrowed_[index] == payload) return true;
  }
  return false;
}

bool QueueOutbox::drained() const {
  return queues_.finished(Lane::Small) >= lanes_[0].signalled &&
         queues_.finished(Lane::Bulk) >= lanes_[1].signalled;
}

}  // namespace meshccl::transport
