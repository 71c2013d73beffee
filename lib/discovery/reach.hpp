// Finds which ports hear each other.
#pragma once

#include "lib/discovery/prober.hpp"

namespace meshccl::discovery {

/// The addresses of other hosts that are on the port's link by its own subnets, in a ring from the
/// next host on. `scoped` picks link-local IPv6, or everything else.
std::vector<Aim> candidates_of(const Survey& survey, PortId port, bool scoped);

/// Collective. Fills in the segments.
void find_segments(control::Gathering& meeting, Prober& prober, Survey& survey);

}  // namespace meshccl::discovery
