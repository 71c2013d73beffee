// A wiring in one sentence, by which its owner can see that a file was understood.
#pragma once

#include <string>

#include "topology/topology.hpp"

namespace meshccl {

/// Such as "a ring of 3 hosts, with 3 cables: a - b 100G, b - c 100G, c - a 100G". Twins count as
/// one cable, standby cables are left out, and a long list is cut short.
std::string summarise_wiring(const Topology& topology);

}  // namespace meshccl
