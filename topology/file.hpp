// Reading and writing topologies.
#pragma once

#include <string>
#include <string_view>

#include "topology/host_profile.hpp"
#include "topology/topology.hpp"

namespace meshccl {

inline constexpr int kTopologyFormatVersion = 1;

/// Parses TOML. Errors name `source` and the line.
Topology parse_topology(std::string_view text, const std::string& source);
/// The TOML that parse_topology reads back to the same Topology.
std::string format_topology(const Topology& topology);
/// A named shape ("spark3"), a parametric one ("ring:4", "ring:4@100G"), or the path of a file:
/// TOML, a cable table or an MLX hostfile. "cables.csv@50G" fills in the speeds that one lacks.
Topology load_topology(const std::string& shape_or_file);

struct LoadedWiring {
  Topology topology;
  bool imported =
      false;  ///< It is from a cable table or a hostfile, so it may rest on assumptions.
};

/// Does what load_topology does. With a `host`, the wiring gets that profile, and cables whose
/// speed nobody gave get that of its ports.
LoadedWiring load_wiring(const std::string& shape_or_file, const HostProfile* host);

}  // namespace meshccl
