// The report that `meshccl top` reads. It is lines of text, each a word and then its values:
//
//   meshccl-top FORMAT RANK LINKS  The rank that gathered it, and the number of links in the job.
//   earlier-cables COUNT           An earlier version of the wiring; see build_network.
//   down LINK, slow LINK           That rank's view of the whole job.
//   dead RANK, left RANK
//
//   rank RANK PID HOST SLOT NS     Begins the lines of each rank that has answered, at time NS.
//   slow-cable CABLE               Joining found it far slower than it should be.
//   link LINK SENT RECEIVED        Bytes so far.
//   group ID CALLS                 Collective calls so far.
//   failed TEXT                    The error of the group above.
//   call NUMBER STALLED_MS COUNT RANK... TEXT
//                                  A call of the group above, and the ranks that it needs. NUMBER
//                                  counts from 1, and is 0 for a send or a receive.
//
//   topology                       The rest is the job's wiring, as a topology file.
#pragma once

#include "lib/engine/engine.hpp"
#include "lib/runtime/setup.hpp"

namespace meshccl::runtime {

/// The caller of each holds the engine's lock.
std::string job_status(engine::Engine& engine, const Setup& setup);
/// It fits one frame.
std::string rank_status(engine::Engine& engine, const Setup& setup, std::uint64_t host, int slot);

}  // namespace meshccl::runtime
