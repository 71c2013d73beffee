// How frames cross a pair of message queues.
//
// Each end posts a window of receive slots per lane, and the other spends one credit per message,
// so a message always finds a receive. Credits return on other messages, or on one of their own
// once enough are owed. A frame is a First message and, if it outgrows a slot, some More.
//
// A large bulk frame in registered memory is announced instead. The answer is a Grant, and then the
// payload goes by RDMA write, followed by Written; or a Decline, and then it goes as Body messages.
// The announcement pays for the first of them in advance, and the credits that those bring back go
// to the rest, so later frames that wait for it cannot starve it.
#pragma once

#include <algorithm>
#include <cstring>
#include <meshccl/error.hpp>
#include <string>
#include <type_traits>

#include "lib/transport/queue/queue_pairs.hpp"

namespace meshccl::transport {

enum class MessageKind : std::uint8_t {
  First,
  More,
  // On the bulk lane.
  Announce,
  Written,
  Body,
  // On the small lane, in slots kept beyond the window.
  Grant,
  Decline,
  Credit,
  Goodbye,
};

/// Starts every message. With a frame header and 16 bytes it fits the 96 that an E810 sends inline.
struct Envelope {
  std::uint32_t checksum = 0;   ///< Of all that follows it; in send-only mode alone.
  std::uint32_t bytes = 0;      ///< After the envelope, without padding.
  std::uint16_t sequence = 0;   ///< Of this message on its lane.
  std::uint16_t bulk_sent = 0;  ///< The bulk lane's next sequence number, to expose a lost tail.
  std::array<std::uint8_t, 2> credits{};  ///< Returned, per lane.
  MessageKind kind = MessageKind::First;
  std::uint8_t unused = 0;
};
static_assert(sizeof(Envelope) == 16);

struct WriteGrant {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

/// `bytes` counts the envelope.
std::uint32_t message_checksum(const std::byte* message, std::size_t bytes);

/// Thunderbolt moves, matches and counts messages in units of this size.
inline constexpr std::uint32_t kThunderboltFrameBytes = 4096;
/// Below this, two copies cost less than the round trip that would save them.
inline constexpr std::uint32_t kMinAnnouncedBytes = 8 << 10;
inline constexpr std::size_t kMaxWindow = 64;
/// With this many, every send-only message is a single Thunderbolt frame.
inline constexpr std::uint16_t kMaxHalvings = 5;

/// What one end proposes, at the start of its offer.
struct QueueTerms {
  std::uint32_t version = kWireVersion;
  /// Unreliable queues: every message fills its slot and carries a checksum.
  std::uint8_t send_only = 0;
  std::uint8_t zero_copy = 0;
  std::uint16_t halvings = 0;  ///< Of the slot sizes, for many links or shallow queues.
};

struct LaneLayout {
  std::uint32_t payload = 0;              ///< The most frame payload in one message.
  std::uint32_t stride = 0;               ///< The size of a slot.
  std::uint32_t window = 0;               ///< Credits.
  std::uint32_t threshold = 0;            ///< Credits owed that are worth a message of their own.
  std::uint32_t slots = 0;                ///< Receives posted.
  std::uint32_t staged = 0;               ///< Full messages that the staging ring holds.
  std::size_t slots_at = 0, ring_at = 0;  ///< Offsets in the link's buffer.

  std::uint32_t messages(std::uint32_t length) const { return (length + payload - 1) / payload; }
  /// What an announcement pays. The peer may keep back just under a threshold of credits for ever.
  std::uint32_t deposit(std::uint32_t length) const {
    return std::min(messages(length), threshold);
  }
};

struct QueueLayout {
  explicit QueueLayout(const QueueTerms& agreed);
  const LaneLayout& operator[](Lane lane) const { return lanes[lane_index(lane)]; }

  QueueTerms terms;
  std::array<LaneLayout, 2> lanes;
  std::size_t bytes = 0;
};

/// For a rank that may open `links` links.
QueueTerms propose_terms(int links, bool send_only, bool zero_copy);
/// The same at both ends, and never needing more memory than `mine`. Throws if there are none.
QueueTerms agree_terms(const QueueTerms& mine, const QueueTerms& theirs);

/// An offer is a struct without padding, sent as it is.
template <class Offer>
std::string encode_offer(const Offer& offer) {
  static_assert(std::has_unique_object_representations_v<Offer>);
  return {reinterpret_cast<const char*>(&offer), sizeof offer};
}

template <class Offer>
Offer decode_offer(const std::string& text) {
  Offer offer;
  if (text.size() != sizeof offer) {
    throw Error(ErrorCode::InvalidUsage,
                "the peer offered another kind of link; give every rank the same version of "
                "meshccl and the same MESHCCL_TRANSPORT");
  }
  std::memcpy(&offer, text.data(), sizeof offer);
  return offer;
}

/// A queue of at most kMaxWindow items that never allocates.
template <class Item>
class WindowQueue {
 public:
  std::size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }
  Item& operator[](std::size_t index) { return items_[(begin_ + index) % kMaxWindow]; }
  const Item& operator[](std::size_t index) const { return items_[(begin_ + index) % kMaxWindow]; }
  Item& push() { return items_[end_++ % kMaxWindow] = Item{}; }
  void pop() { ++begin_; }

 private:
  std::array<Item, kMaxWindow> items_{};
  std::size_t begin_ = 0, end_ = 0;
};

}  // namespace meshccl::transport
