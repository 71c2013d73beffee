// The sending half of a link over message queues: credits, staging and RDMA writes.
#pragma once

#include "lib/transport/queue/protocol.hpp"

namespace meshccl::transport {

class QueueOutbox {
 public:
  QueueOutbox(QueuePairs& queues, const QueueLayout& layout, const LinkBuffer& buffer);

  /// As Link::send.
  bool send(Lane lane, const FrameHeader& header, const std::byte* payload);
  /// Posts what the link itself has to say, as far as there is room. True if it posted anything.
  bool flush();
  bool say_goodbye() { return post(Lane::Small, MessageKind::Goodbye); }

  /// The peer has returned credits.
  void credit(const std::array<std::uint8_t, 2>& credits);
  /// The peer's answer to the oldest announcement that had none.
  void answered(const std::optional<WriteGrant>& grant);
  /// This end has posted receives again.
  void owe(Lane lane, std::uint32_t credits) { lanes_[lane_index(lane)].owed += credits; }
  /// This end's answer to the peer's next announcement.
  void answer(const std::optional<WriteGrant>& grant) { answers_.push() = grant; }

  /// Whether a frame with this payload may still be on its way from the caller's memory.
  bool may_read(const std::byte* payload) const;
  /// Whether the latest large frame was copied.
  bool copies() const { return copies_; }
  /// Whether every send that is sure to finish has.
  bool drained() const;

 private:
  using Bytes = std::span<const std::byte>;

  struct LaneState {
    std::uint32_t credits = 0, owed = 0;
    std::uint16_t sequence = 0;
    std::uint32_t taken = 0;  ///< Payload bytes sent of a frame that was then refused.
    std::uint64_t posted = 0, retired = 0;
    std::uint64_t head = 0, tail = 0;                 ///< Of the staging ring, not yet wrapped.
    std::uint64_t signalled = 0, signalled_head = 0;  ///< `posted` and `head` at the last signal.
    std::array<std::uint64_t, kSendDepth> ends{};     ///< `head` after each unfinished post.
  };

  struct Announced {
    const std::byte* payload = nullptr;
    std::uint32_t length = 0, sent = 0;
    std::uint32_t unpaid = 0;  ///< If it is declined, so many of its last messages need a credit.
    std::optional<WriteGrant> grant;
  };

  bool worth_announcing(const FrameHeader& header, const std::byte* payload) const;
  bool announce(const FrameHeader& header, const std::byte* payload);
  bool send_fragments(Lane lane, const FrameHeader& header, const std::byte* payload);
  bool follow_up(Announced& frame);
  /// Stages `lead` and `body` behind an envelope; `borrowed` follows them without a copy.
  bool post(Lane lane, MessageKind kind, Bytes lead = {}, Bytes body = {},
            const MessagePiece& borrowed = {});
  /// Frees what has finished. False if the send queue is still full.
  bool retire(Lane lane);
  bool signal_due(Lane lane, std::uint64_t head) const;
  void record_post(Lane lane, std::uint64_t head, bool signal);

  QueuePairs& queues_;
  const QueueLayout& layout_;
  const LinkBuffer& buffer_;
  std::array<LaneState, 2> lanes_;
  WindowQueue<Announced> announced_;
  std::size_t answered_ = 0;  ///< How many of `announced_`, from the front.
  WindowQueue<std::optional<WriteGrant>> answers_;
  /// The payloads of the latest announcements. Any before them have been delivered.
  WindowQueue<const std::byte*> borrowed_;
  bool copies_ = false;
};

}  // namespace meshccl::transport
