// The receiving half of a link over message queues: checks, reassembly and delivery in order.
#pragma once

#include <chrono>

#include "lib/transport/queue/outbox.hpp"

namespace meshccl::transport {

class QueueInbox {
 public:
  /// Posts every receive.
  QueueInbox(QueuePairs& queues, const QueueLayout& layout, const LinkBuffer& buffer,
             QueueOutbox& outbox);

  /// Takes in a message of either lane. It needs no sink, so a backlog of frames on one lane never
  /// holds up the credits and answers of the other.
  void accept(const FilledSlot& filled);
  /// Breaks the link if the peer has left, or bulk messages that it says it sent never come.
  void check_peer();
  /// Asks the sink where new bulk frames go, and answers their announcements.
  bool place(LinkSink& sink);
  /// Takes the lane's next message, which may deliver a frame. False if there is none.
  bool advance(Lane lane, LinkSink& sink);
  bool has_work() const;
  /// Whether the latest large frame came through the link's own buffers.
  bool copies() const { return copies_; }
  /// Drops the frames that the sink has placed. False if the peer may yet write one.
  bool revoke();

 private:
  /// Where a frame's payload is put together.
  struct Destination {
    std::byte* placed = nullptr;  ///< Null for the link's own buffer.
    bool dropped = false;
  };

  struct Message {
    MessageKind kind = MessageKind::First;
    std::uint32_t slot = 0;
    std::uint32_t bytes = 0;  ///< Of frame payload.
    const std::byte* payload = nullptr;
    FrameHeader header;  ///< This and the rest: of First and Announce.
    Destination destination;
    bool granted = false;
  };

  struct LaneState {
    WindowQueue<Message> waiting;
    std::uint16_t sequence = 0;
    std::uint32_t assembled = 0;  ///< Payload bytes so far of the frame below.
    FrameHeader header;
    Destination destination;
    std::unique_ptr<std::byte[]> spare;  ///< Untouched, so not resident, until a frame needs it.
  };

  const char* fault_in(const FilledSlot& filled, const Envelope& envelope) const;
  bool dispatch(const FilledSlot& filled, const Envelope& envelope);
  bool enqueue(WindowQueue<Message>& queue, const FilledSlot& filled, const Envelope& envelope);
  bool ready(Lane lane) const;
  void advance_announced(LinkSink& sink);
  void assemble(Lane lane, const Message& message, LinkSink& sink);
  std::byte* slot_data(Lane lane, std::uint32_t slot) const;
  void post_receive(Lane lane, std::uint32_t slot);

  QueuePairs& queues_;
  const QueueLayout& layout_;
  const LinkBuffer& buffer_;
  QueueOutbox& outbox_;
  std::array<LaneState, 2> lanes_;
  WindowQueue<Message> bodies_;  ///< They overtake the frames that wait for their announcement.
  std::size_t examined_ = 0;     ///< How many waiting bulk messages place() has seen.
  std::uint32_t unwritten_ = 0, written_ = 0;  ///< Granted frames that are not yet delivered.
  std::uint16_t bulk_promised_ = 0;
  bool peer_left_ = false, copies_ = false;
  std::optional<std::chrono::steady_clock::time_point> missing_since_;
};

}  // namespace meshccl::transport
