// How compare, design, cables and plan load a wiring.
#pragma once

#include <string>

#include "tools/command.hpp"
#include "topology/topology.hpp"

namespace meshccl::predict {

/// The option --host.
tools::Argument host_argument(std::string* host);

/// Gives the wiring the profile `host`, unless that is empty. Says on stderr how a cable table or a
/// hostfile was understood, and with `show_note` also what was assumed.
Topology load_wiring_aloud(const std::string& shape_or_file, const std::string& host,
                           bool show_note);

}  // namespace meshccl::predict
