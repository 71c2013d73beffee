// The meeting point of a job. It checks who arrives, passes rounds of messages among the ranks,
// tells them all of any failure, and is gone once they have joined.
#pragma once

#include <chrono>

#include "lib/control/secret.hpp"
#include "lib/os/descriptor.hpp"
#include "lib/os/log.hpp"

namespace meshccl::control {

/// Once all have arrived, a round may take this long even if the ranks asked for less.
inline constexpr std::chrono::seconds kLeastRoundLimit{20};

struct RootSetup {
  os::Descriptor listener;
  os::Descriptor own_rank = {};  ///< A socket to the rank in this process, if it has one.
  Secret key{};
  os::Log log = {};
};

/// Blocks until the job has joined or failed. Run it on a thread of its own; it does not throw.
void serve_as_root(RootSetup setup);

}  // namespace meshccl::control
