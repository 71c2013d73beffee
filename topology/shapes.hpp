// Wirings by name: NAME[:ARGUMENTS][@SPEED][+OPTION...], as in "spark3", "ring:4@200G",
// "spark4-mesh+nocap" or "random:6:42". docs/topology.md lists them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl {

/// Whether the text begins with a shape's name; its arguments may still be wrong.
bool is_shape(std::string_view text);
Topology make_shape(std::string_view text);
/// Whether a shape says how fast its cables are, as "spark3" and "ring:4@25G" do.
bool has_own_speeds(std::string_view text);
/// Whether it is one of the named wirings of DGX Sparks.
bool is_spark_shape(std::string_view text);
/// How each shape is written: "spark2", ..., "ring:N", ...
std::vector<std::string> shape_forms();

}  // namespace meshccl
