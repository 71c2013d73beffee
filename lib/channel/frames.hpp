// The kinds of frame, each a struct of named fields. docs/frames.md lists them all.
#pragma once

#include <cstring>
#include <type_traits>

#include "lib/os/packet_counts.hpp"
#include "lib/transport/frame.hpp"

namespace meshccl::channel {

using transport::FrameHeader;

/// The struct of one kind of frame. It has a number, `kKind`, and fits into a header. It has no
/// padding, which would put stray bytes on the wire.
template <class Fields>
concept FrameFields = sizeof(Fields::kKind) == 1 && sizeof(Fields) <= transport::kFieldBytes &&
                      (std::is_empty_v<Fields> || std::has_unique_object_representations_v<Fields>);

template <FrameFields Fields>
FrameHeader make_header(const Fields& fields, std::size_t payload_bytes = 0) {
  FrameHeader header{static_cast<std::uint32_t>(payload_bytes), Fields::kKind};
  if (!std::is_empty_v<Fields>) std::memcpy(header.fields.data(), &fields, sizeof fields);
  return header;
}

/// The caller has checked `header.kind`. The values are as they came from the network.
template <class Fields>
Fields fields_of(const FrameHeader& header) {
  static_assert(std::is_trivially_copyable_v<Fields> && sizeof(Fields) <= transport::kFieldBytes);
  Fields fields;
  std::memcpy(static_cast<void*>(&fields), header.fields.data(), sizeof fields);
  return fields;
}

/// Calls `take` with each whole element of a payload, which may be unaligned.
template <class Element, class Take>
void for_each_in(const FrameHeader& header, const std::byte* payload, Take take) {
  for (std::size_t at = 0; at + sizeof(Element) <= header.length; at += sizeof(Element)) {
    Element element;
    std::memcpy(&element, payload + at, sizeof element);
    take(element);
  }
}

template <std::uint8_t Number>
struct NoFields {
  static constexpr std::uint8_t kKind = Number;
};

/// Counts of ticks; see EchoMeter. An echo of 0 says nothing.
struct Stamps {
  std::uint32_t own, echo;
};

// These kinds pass between the two ends of one link.
struct LinkPing {
  static constexpr std::uint8_t kKind = 0;
  std::uint64_t bulk_sent;  ///< The bytes that this end has given to the bulk lane; see BulkMeter.
  std::uint64_t fillers;    ///< So many Filler frames are asked for, to try the link with.
  Stamps stamps;
  os::PacketCounts packets;  ///< See LossMeter.
};
struct LinkPong {
  static constexpr std::uint8_t kKind = 1;
  std::uint64_t bulk_sent;
  Stamps stamps;
  os::PacketCounts packets;
};
using Reports = NoFields<2>;  ///< The payload is an array of Report.
using Filler = NoFields<3>;   ///< The payload is zeros.

/// Tells a rank that the sender has taken it for dead, and will hear no more from it.
struct Evicted {
  static constexpr std::uint8_t kKind = 4;
};

/// Kinds from here on are relayed to any rank. Those of this layer may be lost on the way.
inline constexpr std::uint8_t kFirstRoutedKind = 8;
using RankPing = NoFields<8>;
using RankPong = NoFields<9>;
using Acks = NoFields<10>;  ///< The payload is an array of Ack.
struct Ack {
  std::uint32_t channel, next_sequence;
};
/// Follows a channel's frames on their route, and asks whether they have all arrived.
struct GapCheck {
  static constexpr std::uint8_t kKind = 11;
  std::uint32_t next_sequence;  ///< Every frame before this one has been sent.
  std::uint32_t rewinds;        ///< How often the channel has gone back to resend.
};
/// Answers a GapCheck that found a frame missing. The header's acknowledgement says which.
struct Gap {
  static constexpr std::uint8_t kKind = 12;
  std::uint32_t rewinds;  ///< It is echoed, so that several checks of one loss cause one rewind.
};

/// Kinds from here on belong to the layer above. Channels deliver them once and in order.
inline constexpr std::uint8_t kFirstChannelKind = 16;

// The bits of FrameHeader::flags.
inline constexpr std::uint8_t kAckNow = 1;       ///< The sender waits for the acknowledgement.
inline constexpr std::uint8_t kHasAck = 2;       ///< `ack` and `ack_channel` are set.
inline constexpr std::uint8_t kUnsequenced = 4;  ///< It crosses one link, which loses nothing.

/// Compares sequence numbers, which wrap.
inline bool precedes(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::int32_t>(a - b) < 0;
}

}  // namespace meshccl::channel
