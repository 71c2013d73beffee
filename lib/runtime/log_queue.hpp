// Writes the log from a thread of its own, so that a full stderr or a slow callback costs lines,
// and never the heartbeats of the thread that logs.
#pragma once

#include "lib/os/log.hpp"

namespace meshccl::runtime {

/// This many lines may wait. Later ones are lost, and a line then says how many.
inline constexpr std::size_t kMaxQueuedLines = 1024;

/// Gives a log that passes its lines on to `target`, in order. Once its last copy is destroyed,
/// the target's sink is not running and is called no more.
os::Log queued(const os::Log& target);

}  // namespace meshccl::runtime
