#include "algorithms/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace meshccl::planning {
namespace {

// Rounding makes a chunk up to one element longer, and the engine aligns its buffers.
constexpr double kBufferSlackBytes = 8 + 64;
constexpr double kSmallestChunkBytes = 1024;
constexpr std::size_t kShortWindow = 8;
// More than the usual scratch must make a call this much quicker.
constexpr double kWorthMoreScratch = 0.98;

double scratch_bytes(const Footprint& footprint, double tile_bytes) {
  return footprint.scratch * tile_bytes + footprint.scratch_buffers * kBufferSlackBytes;
}

std::uint64_t largest_tile(const Footprint& footprint, double element_size,
                           std::size_t scratch_limit) {
  // From whole numbers, so that a quotient that is exact on paper is exact here.
  const double widest = std::round(footprint.largest_chunk * kUnits);
  double bytes = std::floor(kMaxChunkBytes / element_size) * kUnits / widest * element_size;
  if (footprint.scratch > 0) {
    const double room =
        std::max(0.0, static_cast<double>(scratch_limit) - scratch_bytes(footprint, 0));
    bytes = std::min(bytes, room / footprint.scratch);
  }
  return std::max<std::uint64_t>(1, static_cast<std::uint64_t>(bytes / element_size));
}

// Twice what the model needs, since sockets queue in order of arrival, not by the age of the tile.
std::uint32_t window_for(const Profile& profile, double tile_bytes, std::size_t scratch_limit) {
  const double wanted = std::max(2 * window_needed(profile, tile_bytes), 2.0 * profile.steps) + 4 +
                        tiles_per_pause(profile, tile_bytes);
  const double allowed = static_cast<double>(scratch_limit) /
                         std::max(1.0, scratch_bytes(profile.footprint, tile_bytes));
  return static_cast<std::uint32_t>(std::clamp<double>(std::min(wanted, allowed), 1, kMaxWindow));
}

std::uint64_t divide_up(std::uint64_t a, std::uint64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

TimedTiling best_within(const Profile& profile, std::uint64_t elements, std::size_t element_size,
                        bool may_be_eager, std::size_t scratch_limit) {
  const auto size = static_cast<double>(element_size);
  const std::uint64_t whole = std::max<std::uint64_t>(elements, 1);
  const std::uint64_t largest = largest_tile(profile.footprint, size, scratch_limit);
  TimedTiling best;
  const auto consider = [&](Tiling tiling) {
    const double ns = simulate(profile, tiling, elements, element_size);
    if (best.tiling.tile_elements == 0 || ns < best.ns) best = {tiling, ns};
  };
  const double traffic =
      size * (profile.traffic.per_byte * static_cast<double>(whole) + profile.traffic.fixed);
  if (may_be_eager && whole <= largest && traffic <= kMaxEagerBytes) consider({whole, 1, true});

  // Returns the bytes of a tile.
  const auto cut_into = [&](std::uint64_t tiles) {
    const std::uint64_t tile = divide_up(whole, tiles);
    const double bytes = static_cast<double>(tile) * size;
    consider({tile, window_for(profile, bytes, scratch_limit), false, scratch_limit});
    return bytes;
  };
  // Where scratch allows only a short window, the best tile is one that just fills it.
  for (std::size_t window = 2; window <= kShortWindow; ++window) {
    const std::uint64_t tile = largest_tile(profile.footprint, size, scratch_limit / window);
    if (tile < std::min(whole, largest)) cut_into(divide_up(whole, tile));
  }
  for (std::uint64_t tiles = divide_up(whole, largest);; tiles += divide_up(tiles, 3)) {
    const double bytes = cut_into(tiles);
    if (bytes * profile.footprint.largest_chunk < 2 * kSmallestChunkBytes || bytes == size)
      return best;
  }
}

}  // namespace

TimedTiling best_tiling(const Profile& profile, std::uint64_t elements, std::size_t element_size,
                        bool may_be_eager) {
  const TimedTiling usual =
      best_within(profile, elements, element_size, may_be_eager, kUsualScratchBytes);
  const double bytes = static_cast<double>(elements) * static_cast<double>(element_size);
  if (scratch_bytes(profile.footprint, bytes) <= kUsualScratchBytes) return usual;
  const TimedTiling roomy = best_within(profile, elements, element_size, false, kMaxScratchBytes);
  return roomy.ns < kWorthMoreScratch * usual.ns ? roomy : usual;
}

}  // namespace meshccl::planning
