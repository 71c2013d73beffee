// Wirings from the files that users already have. `text` comes from decode_text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "topology/topology.hpp"

namespace meshccl {

/// The speed of cables for which a file gives none.
struct DefaultSpeeds {
  Speed given = 0;  ///< The user's own. Without it one is assumed, and Topology::note says which.
  Speed usual = 100'000'000'000;  ///< What is assumed of a table's cable that is no breakout lane.
};

/// Reads one cable a row: two ends, and perhaps a speed. Errors name `source` and the row.
Topology parse_cable_table(std::string_view text, const std::string& source,
                           const DefaultSpeeds& speeds = {});
Topology parse_mlx_hostfile(std::string_view text, const std::string& source, Speed speed = 0);
/// Reads whichever of the two the text is, and returns nothing if it is TOML.
std::optional<Topology> import_topology(std::string_view text, const std::string& source,
                                        const DefaultSpeeds& speeds = {});

}  // namespace meshccl
