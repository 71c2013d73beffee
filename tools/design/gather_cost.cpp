// By Hall's theorem, the least load on a node's busiest cable in one step is the most, over sets of
// its cables, of the blocks that only those cables can bring, per cable.
#include "tools/design/gather_cost.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <span>

namespace meshccl::design {
namespace {

constexpr std::size_t kCheapToTryAllSets = 6;

// Tries leaving out each set of `offers`, from `kept` cables that must bring `blocks`.
template <class Set>
void try_all_sets(const Set& blocks, std::span<const Set> offers, int kept, double& load) {
  const auto count = static_cast<double>(blocks.count());
  load = std::max(load, count / kept);
  if (kept == 1 || count <= load * std::max(1, kept - static_cast<int>(offers.size()))) return;
  for (std::size_t i = 0; i < offers.size(); ++i) {
    try_all_sets(blocks & ~offers[i], offers.subspan(i + 1), kept - 1, load);
  }
}

// Leaves out the least useful cable, again and again.
template <class Set>
void try_greedy_sets(Set blocks, std::vector<Set>& offers, double& load) {
  for (; blocks.any(); offers.pop_back()) {
    load = std::max(load, static_cast<double>(blocks.count()) / static_cast<double>(offers.size()));
    std::size_t fewest = SIZE_MAX;
    for (Set& offer : offers) {
      const std::size_t count = (offer & blocks).count();
      if (count >= fewest) continue;
      fewest = count;
      std::swap(offer, offers.front());
    }
    std::swap(offers.front(), offers.back());
    blocks &= ~offers.back();
  }
}

template <class Set>
GatherCost cost_with(const Graph& graph, int distinct, bool exact) {
  std::vector<std::vector<int>> peers(distinct);
  for (const Edge& edge : graph.edges) {
    for (const int side : {0, 1}) {
      if (edge[side] < distinct) peers[edge[side]].push_back(edge[1 - side]);
    }
  }
  std::vector<Set> held(graph.nodes);
  for (int node = 0; node < graph.nodes; ++node) held[node].set(node);
  const double pairs = distinct * (graph.nodes - 1.0);
  GatherCost cost;
  std::vector<Set> next = held;
  std::vector<Set> offers;
  for (int missing = distinct * (graph.nodes - 1); missing > 0; held = next) {
    for (const Edge& edge : graph.edges) {
      next[edge[0]] |= held[edge[1]];
      next[edge[1]] |= held[edge[0]];
    }
    int arrived = 0;
    double busiest = 0;
    double squares = 0;
    for (int node = 0; node < distinct; ++node) {
      const Set blocks = next[node] & ~held[node];
      offers.clear();
      for (const int peer : peers[node]) offers.push_back(held[peer]);
      double load = 0;
      if (!offers.empty() && (exact || offers.size() <= kCheapToTryAllSets)) {
        try_all_sets<Set>(blocks, offers, static_cast<int>(offers.size()), load);
      } else {
        try_greedy_sets(blocks, offers, load);
      }
      arrived += static_cast<int>(blocks.count());
      busiest = std::max(busiest, load);
      squares += load * load;
    }
    if (arrived == 0) return {};
    missing -= arrived;
    ++cost.steps;
    cost.time += busiest;
    cost.mean_time += std::sqrt(squares / distinct);
    cost.last_step_share = arrived / pairs;
    cost.mean_distance += cost.steps * cost.last_step_share;
  }
  return cost;
}

GatherCost cost_of(const Graph& graph, int distinct, bool exact) {
  return graph.nodes <= 64 ? cost_with<std::bitset<64>>(graph, distinct, exact)
                           : cost_with<std::bitset<kMaxRanks>>(graph, distinct, exact);
}

}  // namespace

GatherCost gather_cost(const Graph& graph) { return cost_of(graph, graph.nodes, true); }

GatherCost estimate_gather_cost(const Graph& graph, int distinct) {
  return cost_of(graph, distinct, false);
}

}  // namespace meshccl::design
