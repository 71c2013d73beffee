// A call, checked and reduced to what the engine needs.
#pragma once

#include <meshccl/call.hpp>
#include <vector>

namespace meshccl::engine {

struct Arguments {
  Collective collective = Collective::Barrier;
  DataType type = DataType::Uint8;
  bool variable = false;
  bool at_most = false;
  bool in_place = false;
  Reduction reduction;  ///< Sum where the call reduces nothing.
  int peer = 0;         ///< 0 where the call has no root or peer.
  std::uint32_t tag = 0;
  /// Elements in a block; in the largest that this rank knows of, if they differ.
  std::uint64_t count = 0;
  /// A buffer that this rank does not use is null and empty.
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::size_t input_bytes = 0, output_bytes = 0;

  bool is_transfer() const { return collective >= Collective::Send; }
  bool has_root() const {
    return collective == Collective::Broadcast || collective == Collective::Reduce ||
           collective == Collective::Gather || collective == Collective::Scatter;
  }
  bool reduces() const {
    return collective == Collective::AllReduce || collective == Collective::Reduce ||
           collective == Collective::ReduceScatter;
  }
  /// Only the two ends of a block know its size.
  bool is_pairwise() const {
    return variable && collective != Collective::AllGather &&
           collective != Collective::ReduceScatter;
  }
  /// Whether one writes memory that the other uses.
  bool conflicts_with(const Arguments& other) const;
};

/// Throws InvalidArgument, with the cause and the remedy.
Arguments check_call(const Call& call, int rank, int size);

/// Where one rank's block lies in a buffer, in elements.
struct Extent {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// `total` is the whole buffer's count.
Extent extent_of(const Blocks& blocks, std::size_t total, int index, int size);

/// The extent of each member's block. A list is empty if this rank's buffer is not divided.
struct Layout {
  std::vector<Extent> input, output;
};

/// The call must have passed check_call.
Layout layout_of(const Call& call, int rank, int size);

}  // namespace meshccl::engine
