// What the fields of a frame mean to the engine.
//
// Every frame names its group in `stream`.
//
//   Data      one chunk: `operation`, `tile`, `step`, and the call's `signature` and `count`
//   Grant     tiles below `tile` may be sent; with `signature` and `count`
//   Credit    the sender has reached `operation`
//   Query     a stalled rank's `operation`, `signature` and `count`
//   Answer    `tile` is a Presence for `operation`
//   Failure   the group has failed: `tile` is the ErrorCode, `count` one more than a dead member,
//             and the payload the message
//   Prepare   the leader proposes to plan round the links in the payload
//   Ready     the sender holds back calls from `count` on; `tile` is 0 if it declines
//   Commit    the new plans hold from call `count`; `tile` is 0 to cancel
//   Message   a whole small send: `signature` is its tag and type, `count` its elements
//   Offer     the same for a large one, with no data; `operation` numbers it
//   Accept    the receive for that `operation` is posted
//   Piece     piece `tile` of that `operation`
//   Consumed  `count` bytes of messages have been received, so as many more may come
#pragma once

#include <string>

#include "lib/engine/arguments.hpp"

namespace meshccl::engine {

enum class Presence : std::uint32_t { Arrived, NotYet, Never };

/// What ranks must agree on for a collective call.
struct Signature {
  std::uint64_t bits = 0;
  std::uint64_t count = 0;

  /// `plan` is a hash of the plan and of any block sizes that all ranks know.
  static Signature of(const Arguments& arguments, std::uint64_t plan);
  /// The two ends of a pairwise call compare the count of each block instead.
  bool agrees_with(const Signature& other) const {
    return bits == other.bits && (count == other.count || (bits & kPairwise) != 0);
  }
  /// "allreduce of 8 float32, sum". Safe on bits from the network.
  std::string describe() const;

  static constexpr std::uint64_t kPairwise = 1 << 13;
};

/// Stirs one more value into a hash (the finaliser of SplitMix64).
constexpr std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t x = (hash ^ value) + 0x9e3779b97f4a7c15 + (hash << 6);
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace meshccl::engine
