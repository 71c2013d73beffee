// The fewest cables to move from today's wiring to another.
#pragma once

#include <optional>

#include "tools/design/graph.hpp"

namespace meshccl::design {

/// Move a cable, add one (no `from`), or take one away (no `to`).
struct Patch {
  std::optional<std::array<CableEnd, 2>> from;
  std::optional<std::array<CableEnd, 2>> to;

  const char* action() const { return !from ? "add" : to ? "move" : "remove"; }
};

struct Repatch {
  /// Today's nodes, in order, and any new ones; each has the rank of its node in the target.
  Topology result;
  std::vector<Patch> patches;
  int kept = 0;
  bool proven = false;  ///< That no other assignment of today's nodes keeps more cables.
};

/// The direct cables between today's hosts, which are numbered in order. Twins count once.
Graph host_graph(const Topology& today);
/// The most cables that one of its hosts has.
int most_ports(const Topology& today);
/// The speed that most of its cables have.
Speed usual_speed(const Topology& today);
/// New cables have `speed`. Today's hosts must be no more than the target's.
Repatch plan_repatch(const Topology& today, const Graph& target, Speed speed);

}  // namespace meshccl::design
