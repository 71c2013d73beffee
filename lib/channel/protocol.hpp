// What the fields of a frame mean to the channel layer.
#pragma once

#include <chrono>
#include <cstdint>

#include "lib/transport/frame.hpp"

namespace meshccl::channel {

using Millis = std::chrono::milliseconds;

enum class FrameKind : std::uint8_t {
  // Between the two ends of one link.
  Ping,
  Pong,
  Reports,  ///< Payload: Report[].

  // Routed, and may be lost.
  Ack,    ///< Payload: AckEntry[].
  Probe,  ///< Follows a channel's frames; `sequence` is the next one, `tile` the channel's round.
  Gap,    ///< Answers a probe that overtook a lost frame; echoes `channel` and `tile`.
  Hail,   ///< Asks a rank whether it lives.
  HailReply,

  // Carried by channels, once and in order, to the engine. See lib/engine/signature.hpp.
  Data,
  Grant,
  Credit,
  Query,
  Answer,
  Failure,
  Prepare,
  Ready,
  Commit,
  Message,
  Offer,
  Accept,
  Piece,
  Consumed,
};

inline constexpr FrameKind kFirstRoutedKind = FrameKind::Ack;
inline constexpr FrameKind kFirstChannelKind = FrameKind::Data;

inline FrameKind kind_of(const transport::FrameHeader& header) {
  return static_cast<FrameKind>(header.kind);
}

inline transport::FrameHeader make_header(FrameKind kind) {
  transport::FrameHeader header;
  header.kind = static_cast<std::uint8_t>(kind);
  return header;
}

/// The sender waits for this frame's acknowledgement.
inline constexpr std::uint8_t kAckNow = 1;
/// `ack` and `ack_channel` are set.
inline constexpr std::uint8_t kHasAck = 2;
/// It crosses one lossless link, so it has no sequence number.
inline constexpr std::uint8_t kUnsequenced = 4;

struct AckEntry {
  std::uint32_t channel = 0;
  std::uint32_t next = 0;
};

/// One fact that is flooded to all ranks: one end's view of a link, or a rank's leaving.
struct Report {
  static constexpr std::uint32_t kLeaving = 2;

  std::uint32_t subject = 0;  ///< A link, or a rank.
  std::uint32_t side = 0;     ///< 0 or 1, or kLeaving.
  std::uint32_t version = 0;  ///< The highest wins. A link is down while it is odd.
};

/// Sequence numbers wrap.
inline bool precedes(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::int32_t>(a - b) < 0;
}

}  // namespace meshccl::channel
