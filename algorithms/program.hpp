// The lowered form of a schedule: what each rank does to one tile. This is all that the engine
// knows of algorithms.
//
// A call's data is made of *blocks*. Allreduce, broadcast and reduce have one. In allgather and
// gather, block i comes from member i; in reduce-scatter and scatter it goes to member i. In
// all-to-all, block i * members + j goes from i to j. Tile t is elements [t * T, (t + 1) * T) of
// every block, and a *chunk* is a fixed share of one block's part of a tile.
#pragma once

#include <cstdint>
#include <meshccl/types.hpp>
#include <string>
#include <vector>

#include "topology/network.hpp"

namespace meshccl {

enum class Algorithm : std::uint8_t { Auto, Ring, Tree, Direct, Packed };

/// A chunk of a tile travels as one frame, so it never exceeds this.
inline constexpr std::size_t kMaxChunkBytes = 256 << 10;
/// The scratch that one operation may take on one rank, over its whole window. It gets the larger
/// amount only if its plan is clearly slower without.
inline constexpr std::size_t kUsualScratchBytes = 12 << 20;
inline constexpr std::size_t kMaxScratchBytes = 64 << 20;
/// The most that one rank may send, or receive, in an eager operation.
inline constexpr std::size_t kMaxEagerBytes = 512 << 10;
inline constexpr std::uint32_t kMaxWindow = 256;
/// A frame names its step in 16 bits.
inline constexpr std::size_t kMaxSteps = 65535;

/// Of a block's L elements in a tile, [L * begin / units, L * end / units). An empty chunk is
/// skipped by all ranks, unless begin is 0 and the tile is the first.
struct Chunk {
  std::uint32_t block = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  bool operator==(const Chunk&) const = default;
};

struct Send {
  int peer = 0;            ///< A member's index.
  std::uint32_t step = 0;  ///< The Receive step of that member's program.
  Route route;             ///< May pass through any rank of the job.
};

/// Produces one value of one chunk, then stores it, sends it, or leaves it for later steps. A step
/// runs as soon as its inputs exist; every Load of a tile runs before any other step of that tile.
struct Step {
  enum class Kind : std::uint8_t { Load, Receive, Reduce };
  static constexpr int kNoScratch = -1;

  Kind kind = Kind::Load;
  Chunk chunk;
  int peer = 0;                       ///< Receive: the sending member.
  std::vector<std::uint32_t> inputs;  ///< Reduce: two or more earlier steps, folded in this order.
  /// The value is final and goes to the caller's output, where it then lives. (A stored Load is
  /// copied there, and lives on in the input.)
  bool store = false;
  /// Where a Receive or Reduce that is not stored lives. A Reduce may reuse the buffer of an input
  /// that nothing else reads or sends. A Load has a buffer only if, in place, a store could
  /// overwrite the input before its sends have arrived; it is then copied there first.
  int scratch = kNoScratch;
  std::vector<Send> sends;
  std::uint16_t contributions = 1;  ///< How many members' inputs the value holds.
};

struct Program {
  std::vector<Step> steps;
  int scratch_buffers = 0;  ///< Each holds one chunk, the same for all the steps that share it.
};

/// One algorithm for one collective and root on one group. It has no size.
struct Plan {
  Algorithm algorithm = Algorithm::Auto;
  std::string variant;  ///< For people: "one-shot", "two-shot", "12 trees".
  Collective collective = Collective::AllReduce;
  int root = 0;
  std::uint32_t units = 1;        ///< The denominator of every Chunk.
  std::vector<Program> programs;  ///< By member.
  int steps = 0;                  ///< Network crossings on the longest chain, relays included.
  bool rank_order = false;        ///< Each sum is one Reduce of all inputs, in member order.
  std::uint64_t hash = 0;         ///< Of all the above; ranks compare it.
};

/// How a plan is repeated over one call's data.
///
/// A rank works on `window` consecutive tiles. A tile leaves the window when its steps have run and
/// its sends are acknowledged, and a sender waits until the receiver's window holds the tile. Such
/// grants and acknowledgements come every max(1, window / 4) tiles. Each link sends its oldest tile
/// first. An eager call has one tile, and waits for neither grants nor acknowledgements.
struct Tiling {
  std::uint64_t tile_elements = 0;  ///< T, at least 1.
  std::uint32_t window = 1;
  bool eager = false;
  std::size_t scratch_limit = kUsualScratchBytes;  ///< What the window was made to fit.
};

}  // namespace meshccl
