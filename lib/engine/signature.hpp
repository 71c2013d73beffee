// What the members of a group must agree on for a collective call.
#pragma once

#include <string>

#include "lib/engine/arguments.hpp"

namespace meshccl::engine {

struct Signature {
  static constexpr std::uint64_t kVariable = 1 << 12, kPairwise = 1 << 13;

  /// The collective, type, operator and root take the low 24 bits, and the plan's hash the rest.
  std::uint64_t bits = 0;
  std::uint64_t count = 0;

  /// The signature of a call that has no plan yet.
  static Signature of(const Arguments& call) {
    const std::uint64_t shape =
        !call.variable ? 0 : kVariable | (call.is_pairwise() ? kPairwise : 0);
    return {std::uint64_t(call.collective) | std::uint64_t(call.type) << 4 |
                std::uint64_t(call.reduction.op) << 8 | shape | std::uint64_t(call.peer) << 16,
            (shape & kPairwise) != 0 ? 0 : call.count};
  }
  /// Stirs in something else that all members know, such as the plan's hash.
  void add_hash(std::uint64_t hash) { bits ^= hash << 24; }

  /// The two ends of a pairwise call compare the count of each block instead of the call's.
  bool agrees_with(const Signature& other) const {
    return bits == other.bits && (count == other.count || (bits & kPairwise) != 0);
  }
  /// Gives text such as "allreduce of 8 float32, sum". It is safe on bits from the network.
  std::string describe() const;

  auto operator<=>(const Signature&) const = default;
};

/// Stirs one more value into a hash (the finaliser of SplitMix64).
constexpr std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t x = (hash ^ value) + 0x9e3779b97f4a7c15 + (hash << 6);
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace meshccl::engine
