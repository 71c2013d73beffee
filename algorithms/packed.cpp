// Packed: as many weighted trees, or paths, as it takes to fill the wiring's bottleneck. It comes
// within about 2% of the bound on any graph; packing/ finds the trees.
#include "algorithms/packing/packing.hpp"
#include "algorithms/recipe.hpp"

namespace meshccl::planning {

std::vector<Recipe> packed_recipes(const Demand& demand) {
  const auto build = [demand](const Offer& offer) {
    for (const Forest& forest : pack(demand).forests) {
      std::size_t count = 0;
      for (const std::vector<Share>& shares : forest) count += shares.size();
      const std::string noun = demand.is_personal() ? " path" : " tree";
      offer(schedule_of(demand, forest, std::to_string(count) + noun + (count == 1 ? "" : "s")));
    }
  };
  // Not a strict floor: it keeps a large group from solving for messages too small to split.
  const int frames = demand.group.size() > 16 ? 4 * demand.group.size() : 1;
  return {{Algorithm::Packed, 1, frames, build}};
}

}  // namespace meshccl::planning
