// Costs a schedule from latencies and shared resources.
//
// One tile is replayed event by event, with every resource and processor as a queue. Further tiles
// follow at the pace of the busiest of those, or of the window. What that needs is kept as a
// Profile, from which any size is costed in well under a microsecond.
#pragma once

#include <memory>
#include <vector>

#include "algorithms/lowering.hpp"

namespace meshccl::planning {

/// Nanoseconds, as a function of a tile's bytes per block.
struct Line {
  double fixed = 0;
  double per_byte = 0;

  double at(double bytes) const { return fixed + per_byte * bytes; }
};

struct Profile {
  Footprint footprint;
  CostModel costs;
  int steps = 0;
  std::shared_ptr<const std::vector<float>> loads;  ///< As Choice::loads.
  ResourceId bottleneck = 0;
  std::vector<Line> resources;   ///< Each that is the busiest at some size: its time per tile.
  std::vector<Line> processors;  ///< Likewise.
  std::vector<std::pair<double, double>> alone;  ///< Tile bytes, and the time of one such tile.
  Line traffic;            ///< The most that a member sends or receives: frames, and blocks.
  double reduced = 0;      ///< The blocks that all members together add to sums.
  double control_ns = 0;   ///< Processor time for one round of grants or acknowledgements.
  double crossing_ns = 0;  ///< The latency of the longest route.
};

Profile profile_of(const Schedule& schedule, const Lowered& lowered);

/// The nanoseconds that a call takes.
double simulate(const Profile& profile, const Tiling& tiling, std::uint64_t elements,
                std::size_t element_size);
/// The window that keeps the busiest resource busy with tiles of this size.
double window_needed(const Profile& profile, double tile_bytes);
/// How many such tiles the links could carry during a rank's usual pause. It is 0 if the processor
/// is far slower than the links, since it could never make up for the pause.
double tiles_per_pause(const Profile& profile, double tile_bytes);

}  // namespace meshccl::planning
