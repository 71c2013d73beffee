// Fractional packing: weigh trees so that the busiest resource is as idle as can be.
//
// The Balancer prices each resource by how busy it is, and the Pricer answers with the cheapest
// tree at those prices. Any prices also prove a bound: each block costs at least its cheapest tree,
// and there is only so much capacity to pay with. Work is counted, never timed, so that every rank
// stops at the same point.
#pragma once

#include "algorithms/forest.hpp"

namespace meshccl::planning {

enum class Purpose : std::uint8_t { Plan, Bound };

/// Rates are in bits of one block per second. A flow's weights add up to 1.
struct Packing {
  std::vector<Forest> forests;  ///< The fastest first, then some with fewer or more even trees.
  double rate = 0;              ///< Of the first.
  double bound = 0;
};

Packing pack(const Demand& demand, Purpose purpose = Purpose::Plan);

}  // namespace meshccl::planning
