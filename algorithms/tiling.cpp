#include "algorithms/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace meshccl::planning {
namespace {

// Rounding makes a chunk up to one element longer, and the engine aligns its buffers.
constexpr double kBufferSlackBytes = 8 + 64;
constexpr double kSmallestChunkBytes = 1024;

double scratch_bytes(const Footprint& footprint, double tile_bytes) {
  return footprint.scratch * tile_bytes + footprint.scratch_buffers * kBufferSlackBytes;
}

std::uint64_t largest_tile(const Footprint& footprint, double element_size) {
  // From whole numbers, so that a quotient that is exact on paper is exact here.
  const double widest = std::round(footprint.largest_chunk * kUnits);
  double bytes = std::floor(kMaxChunkBytes / element_size) * kUnits / widest * element_size;
  if (footprint.scratch > 0) {
    bytes = std::min(bytes, (kMaxScratchBytes - scratch_bytes(footprint, 0)) / footprint.scratch);
  }
  return std::max<std::uint64_t>(1, static_cast<std::uint64_t>(bytes / element_size));
}

// Twice what the model needs, since sockets queue in order of arrival, not by the age of the tile.
std::uint32_t window_for(const Profile& profile, double tile_bytes) {
  const double wanted = std::max(2 * window_needed(profile, tile_bytes), 2.0 * profile.steps) + 4;
  const double allowed =
      kMaxScratchBytes / std::max(1.0, scratch_bytes(profile.footprint, tile_bytes));
  return static_cast<std::uint32_t>(std::clamp<double>(std::min(wanted, allowed), 1, kMaxWindow));
}

std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace

TimedTiling best_tiling(const Profile& profile, std::uint64_t elements, std::size_t element_size,
                        bool may_be_eager) {
  const auto size = static_cast<double>(element_size);
  const std::uint64_t whole = std::max<std::uint64_t>(elements, 1);
  const std::uint64_t largest = largest_tile(profile.footprint, size);
  TimedTiling best;
  const auto consider = [&](Tiling tiling) {
    const double ns = simulate(profile, tiling, elements, element_size);
    if (best.tiling.tile_elements == 0 || ns < best.ns) best = {tiling, ns};
  };
  const double traffic =
      size * (profile.traffic.per_byte * static_cast<double>(whole) + profile.traffic.fixed);
  if (may_be_eager && whole <= largest && traffic <= kMaxEagerBytes) consider({whole, 1, true});

  for (std::uint64_t tiles = divide_up(whole, largest);; tiles += divide_up(tiles, 3)) {
    const std::uint64_t tile = divide_up(whole, tiles);
    const double bytes = static_cast<double>(tile) * size;
    consider({tile, window_for(profile, bytes), false});
    if (bytes * profile.footprint.largest_chunk < 2 * kSmallestChunkBytes || tile == 1) return best;
  }
}

}  // namespace meshccl::planning
