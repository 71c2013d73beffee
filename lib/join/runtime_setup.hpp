#pragma once

#include "lib/join/job.hpp"
#include "lib/runtime/setup.hpp"

namespace meshccl::join {

/// Turns what joining has found, and the user's settings, into what the runtime starts from.
runtime::Setup runtime_setup(Job job);

}  // namespace meshccl::join
