// The engine's kinds of frame. Each begins with the id of its group. docs/frames.md lists them.
#pragma once

#include "lib/channel/frames.hpp"
#include "lib/channel/payload_pool.hpp"
#include "lib/engine/signature.hpp"

namespace meshccl::engine {

using channel::fields_of;
using transport::FrameHeader;
using GroupId = std::uint64_t;

/// Stands where a frame has no call to name.
inline constexpr std::uint64_t kNoCall = ~std::uint64_t{0};

/// Carries one chunk of a collective call.
struct Data {
  static constexpr std::uint8_t kKind = channel::kFirstChannelKind;
  GroupId group;
  std::uint64_t signature;
  std::uint64_t count : 48;
  std::uint64_t step : 16;  ///< The step of the receiver's program that takes the chunk.
  std::uint32_t call;       ///< The low bits of the call's number.
  std::uint32_t tile;
};
/// Lets the receiver of this frame send the first `tiles` tiles of a large call.
struct Grant {
  static constexpr std::uint8_t kKind = Data::kKind + 1;
  GroupId group;
  std::uint64_t signature, count;
  std::uint32_t call, tiles;
};
/// Says that the sender has reached a call, when no other frame has said so lately.
struct Credit {
  static constexpr std::uint8_t kKind = Data::kKind + 2;
  GroupId group;
  std::uint64_t call;
};

/// Asks how far a member has come, and shows it the call that has stalled, if that is a collective.
struct Query {
  static constexpr std::uint8_t kKind = Data::kKind + 3;
  GroupId group;
  std::uint64_t call;
  Signature signature;
};
struct Answer {
  static constexpr std::uint8_t kKind = Data::kKind + 4;
  GroupId group;
  std::uint64_t calls;      ///< The number of collective calls that the sender has made.
  std::uint64_t destroyed;  ///< 1 if it has destroyed the group, and so will make no more.
};
/// Ends the group. The payload is the error's text.
struct Failure {
  static constexpr std::uint8_t kKind = Data::kKind + 5;
  /// As `dead`, it says that the sender does not know the members, so the receiver must tell them.
  static constexpr std::int32_t kPassOn = -2;
  GroupId group;
  std::int32_t code;  ///< An ErrorCode.
  std::int32_t dead;  ///< The member whose death is the cause, or -1.
};

/// The leader proposes to plan round some links. The payload is an array of their ids.
struct Proposal {
  static constexpr std::uint8_t kKind = Data::kKind + 6;
  GroupId group;
  std::uint64_t version = 0;  ///< Of the network. A member that has another one declines.
};
struct Vote {
  static constexpr std::uint8_t kKind = Data::kKind + 7;
  GroupId group;
  std::uint64_t next_call;  ///< The first call that the sender holds back; kNoCall declines.
};
struct Decision {
  static constexpr std::uint8_t kKind = Data::kKind + 8;
  GroupId group;
  std::uint64_t from_call;  ///< The first call under the new plans; kNoCall cancels them.
};

/// What a receive is matched by and checked against. A Message and an Offer both begin with it.
struct Envelope {
  GroupId group;
  std::uint64_t count;
  std::uint32_t tag;
  std::uint32_t type;  ///< A DataType.
};
/// Carries the whole of a small send.
struct Message {
  static constexpr std::uint8_t kKind = Data::kKind + 9;
  Envelope envelope;
};
/// Announces a send whose data follows once it is accepted.
struct Offer {
  static constexpr std::uint8_t kKind = Data::kKind + 10;
  Envelope envelope;
  std::uint64_t number;
};
struct Accept {
  static constexpr std::uint8_t kKind = Data::kKind + 11;
  GroupId group;
  std::uint64_t offer;
};
struct Piece {
  static constexpr std::uint8_t kKind = Data::kKind + 12;
  GroupId group;
  std::uint64_t offer, index;
};
/// Says that receives have taken messages of this weight, so that as much again may be sent.
struct Consumed {
  static constexpr std::uint8_t kKind = Data::kKind + 13;
  GroupId group;
  std::uint64_t weight;
};

/// Tells a member which group the sender has shrunk to. Lineage derives `group` for the two of
/// them.
struct Shrunk {
  static constexpr std::uint8_t kKind = Data::kKind + 14;
  GroupId group, result;
};
/// Carries the sender's Losses in a SurvivorAgreement, whose id is `group`.
struct View {
  static constexpr std::uint8_t kKind = Data::kKind + 15;
  GroupId group;
  std::uint64_t decided;  ///< 1 if the view is final.
};

/// A frame that is kept weighs this much more than its payload, so that empty ones are bounded too.
inline constexpr std::size_t kKeptFrameOverhead = 256;

/// Kinds from here on belong to the runtime, and name group 0, which no group has.
inline constexpr std::uint8_t kFirstRuntimeKind = 64;

/// A copy of a frame that arrived before the call, or the group, that it belongs to.
struct EarlyFrame {
  FrameHeader header;
  channel::PayloadPool::Copy payload;
};

}  // namespace meshccl::engine
