// A wiring and a planner for it, in one line.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>

#include "algorithms/names.hpp"
#include "algorithms/planner.hpp"
#include "topology/file.hpp"

namespace meshccl::testing {

inline constexpr Collective kPlanned[] = {
    Collective::AllReduce, Collective::AllGather, Collective::Broadcast,     Collective::AllToAll,
    Collective::Reduce,    Collective::Gather,    Collective::ReduceScatter, Collective::Scatter};

struct PlannedCluster {
  /// Without `group`, every rank is a member.
  explicit PlannedCluster(const Topology& topology, PlannerOptions options = {},
                          std::vector<Rank> group = {})
      : network(std::make_shared<Network>(build_network(topology))),
        members(group.empty() ? everyone(*network) : std::move(group)),
        planner(network, members, std::move(options)) {}
  explicit PlannedCluster(const std::string& shape, PlannerOptions options = {},
                          std::vector<Rank> group = {})
      : PlannedCluster(load_topology(shape), std::move(options), std::move(group)) {}

  static std::vector<Rank> everyone(const Network& network) {
    std::vector<Rank> ranks(network.ranks());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  int size() const { return static_cast<int>(members.size()); }
  /// Per block, for a call on floats of this size as nccl-tests counts it.
  std::uint64_t elements(Collective collective, std::uint64_t bytes) const {
    return bytes / 4 / blocks_in_size(collective, size());
  }
  Choice choose(Collective collective, std::uint64_t bytes) {
    return planner.choose(collective, 0, elements(collective, bytes), 4);
  }
  double share_of_bound(Collective collective, std::uint64_t bytes = 1 << 30) {
    return static_cast<double>(bytes) * 8 / choose(collective, bytes).seconds /
           planner.bound(collective, 0);
  }

  std::shared_ptr<const Network> network;
  std::vector<Rank> members;
  Planner planner;
};

inline bool is_within_limits(const Choice& choice, std::uint64_t elements,
                             std::size_t element_size) {
  const Tiling& tiling = choice.tiling;
  const std::uint64_t units = choice.plan->units;
  bool within = tiling.tile_elements > 0 && tiling.window > 0 && tiling.window <= kMaxWindow &&
                tiling.scratch_limit <= kMaxScratchBytes &&
                (!tiling.eager || elements <= tiling.tile_elements);
  for (const Program& program : choice.plan->programs) {
    std::vector<std::uint64_t> buffers(program.scratch_buffers);
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    for (const Step& step : program.steps) {
      const std::uint64_t parts = tiling.tile_elements * (step.chunk.end - step.chunk.begin);
      const std::uint64_t bytes = (parts + units - 1) / units * element_size;
      within = within && bytes <= kMaxChunkBytes;
      if (step.scratch != Step::kNoScratch) buffers[step.scratch] = bytes + 64;
      sent += bytes * step.sends.size();
      received += step.kind == Step::Kind::Receive ? bytes : 0;
    }
    const std::uint64_t scratch = std::accumulate(buffers.begin(), buffers.end(), std::uint64_t{0});
    within = within && scratch * tiling.window <= tiling.scratch_limit &&
             (!tiling.eager || std::max(sent, received) <= kMaxEagerBytes);
  }
  return within;
}

/// Roughly what TCP costs on a busy machine.
inline constexpr CostModel kTcpCosts = {.hop_ns = 20'000, .frame_ns = 8000, .kib_ns = 150};

}  // namespace meshccl::testing
