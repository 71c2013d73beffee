// Turns a forest into one whose trees all have nearly the same weight.
//
// A tile is as large as its heaviest tree allows, and every tree costs a frame on each branch. So a
// forest of a few heavy trees and many light ones moves mostly short frames, and on a dense, fast
// wiring the processors cannot keep up. Even trees move only long frames, but they fit the cables'
// speeds less well. A local search wins most of that back, by hanging members from other parents.
#pragma once

#include "algorithms/forest.hpp"

namespace meshccl::planning {

/// A few such forests, of different sizes; none if the frames of `forest` are long enough. The
/// demand is for trees, and not for sums in rank order.
std::vector<Forest> even_forests(const Demand& demand, const Forest& forest);

}  // namespace meshccl::planning
