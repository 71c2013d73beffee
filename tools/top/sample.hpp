// One report from a running job, and how to get it.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "topology/network.hpp"

namespace meshccl::top {

struct CallSample {
  std::uint64_t group = 0;
  std::uint64_t number = 0;  ///< From 1; 0 for a send or a receive.
  double stalled_seconds = 0;
  std::vector<Rank> needs = {};
  std::string text = {};
};

struct RankSample {
  int pid = 0, slot = -1;
  std::uint64_t host = 0;                                ///< Equal for the ranks that share slots.
  std::int64_t clock_ns = 0;                             ///< On that rank's own clock.
  std::map<LinkId, std::array<std::uint64_t, 2>> bytes;  ///< Sent, and received.
  std::map<std::uint64_t, std::uint64_t> calls_made;     ///< By group.
  std::vector<CallSample> calls;
  std::string error;
};

struct Sample {
  int slot = 0;    ///< Of the rank on this host that gave it.
  Rank asked = 0;  ///< That rank.
  Topology topology;
  Network network;
  std::set<LinkId> down_links, slow_links;
  std::set<int> slow_cables;
  std::set<Rank> dead, left;
  std::map<Rank, RankSample> ranks;  ///< Those that answered.
};

/// One sample from each of this user's jobs that has a rank on this host. If there is none, it
/// throws an error that says what it found instead.
std::vector<Sample> sample_jobs();

}  // namespace meshccl::top
