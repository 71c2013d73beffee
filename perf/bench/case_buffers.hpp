// One operation with its data: the calls that a rank makes, and the check of what it gets.
#pragma once

#include <meshccl/call.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "perf/bench/pattern.hpp"

namespace meshccl::bench {

/// How the blocks of a variable-count call differ.
enum class Spread {
  Equal,   ///< The plain call.
  Uneven,  ///< Half, or one and a half times, the count in turn; the total is unchanged.
  Ragged,  ///< Seeded sizes up to twice the count, some of them empty, laid out last to first.
};

/// A collective as the benchmark names it. Send stands for sendrecv: to the next rank, and from
/// the one before.
struct Kind {
  Collective collective = Collective::AllReduce;
  Spread spread = Spread::Equal;

  std::string name() const;
  bool reduces() const;
  bool has_root() const;
  bool works_in_place() const;
};

std::vector<Kind> all_kinds();
/// "allreduce", "all_gather", "alltoallv"... Throws with the choices.
Kind parse_kind(std::string_view text);

/// The same on every rank of the call.
struct Case {
  Kind kind;
  std::size_t count = 0;  ///< Elements in one block.
  DataType type = DataType::Float32;
  ReduceOp op = ReduceOp::Sum;
  int root = 0;
  bool in_place = false;
  std::uint64_t seed = 0;

  std::string describe() const;
};

class CaseBuffers {
 public:
  CaseBuffers(const Case& what, int rank, int ranks);
  CaseBuffers(CaseBuffers&&) = default;  // Not copied: its calls point into it.

  /// The memory that bind() needs.
  std::size_t bytes() const;
  void bind(std::byte* memory);
  /// One call, or a send and a receive to be run together.
  const std::vector<Call>& calls() const { return calls_; }

  /// Writes the input, and spoils the output.
  void prepare() const;
  /// Wrong elements in the output and, out of place, changed ones in the input.
  std::size_t count_wrong() const;

 private:
  // One rank's input or output: its blocks, and the ranks that each passes between.
  struct Side {
    std::vector<std::size_t> counts, offsets;
    std::vector<std::pair<int, int>> from_to;
    std::size_t total = 0;
    std::byte* data = nullptr;
  };

  Side make_side(bool is_input) const;
  std::size_t block_count(int from, int to) const;
  Pattern pattern(const Side& side, std::size_t block) const;
  std::byte* block_data(const Side& side, std::size_t block) const;
  std::size_t aligned_bytes(const Side& side) const;
  Blocks blocks(const Side& side, bool is_divided) const;

  Case case_;
  int rank_, ranks_;
  Side input_, output_;
  std::vector<Call> calls_;
};

}  // namespace meshccl::bench
