// Test data that differs by rank and position, and whose reduction is exact in any order. Only an
// average of narrow floats is not, since its partial means are rounded.
#pragma once

#include <cstdint>
#include <meshccl/types.hpp>
#include <vector>

namespace meshccl::bench {

std::uint64_t mix(std::uint64_t seed, std::uint64_t value);

/// The operator as one rank gives it: a premultiplied sum's factor differs by rank.
Reduction reduction_for(ReduceOp op, int rank);

/// The contents of one block. It repeats with a prime period, so that filling and checking run at
/// the speed of memcpy, yet a chunk that lands in the wrong place shows.
class Pattern {
 public:
  /// Random bits, for collectives that only move data.
  static Pattern random(DataType type, std::size_t count, std::uint64_t seed);
  /// What `rank` gives to a reduction over `ranks`.
  static Pattern contribution(DataType type, std::size_t count, std::uint64_t seed, ReduceOp op,
                              int rank, int ranks);
  /// What that reduction must give.
  static Pattern reduced(DataType type, std::size_t count, std::uint64_t seed, ReduceOp op,
                         int ranks);

  void fill(std::byte* data) const;
  /// Writes bytes that all differ from the pattern's.
  void poison(std::byte* data) const;
  /// The number of elements that differ from the pattern's by more than rounding can explain.
  std::size_t count_wrong(const std::byte* data) const;

 private:
  template <class BitsAt>
  Pattern(DataType type, std::size_t count, BitsAt bits_at);

  bool is_near(const std::byte* found, const std::byte* wanted) const;

  DataType type_;
  double tolerance_ = 0;
  std::size_t element_size_;
  std::size_t bytes_;
  std::vector<std::byte> period_;
};

}  // namespace meshccl::bench
