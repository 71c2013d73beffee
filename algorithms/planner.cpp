#include "algorithms/planner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>
#include <optional>
#include <tuple>

#include "algorithms/bounds.hpp"
#include "algorithms/names.hpp"
#include "algorithms/packing/packing.hpp"
#include "algorithms/recipe.hpp"
#include "algorithms/tiling.hpp"

namespace meshccl {
namespace planning {
namespace {

// A later candidate must be this much quicker, since the earlier ones are the simpler.
constexpr double kWorthSwitching = 0.995;
// And a recipe is built only if it might be this much quicker.
constexpr double kWorthBuilding = 0.98;
// Among plans that take at most this much longer than the quickest, one that reduces least wins.
constexpr double kWorthReducingLess = 1.01;
// Past this, the plans for other collectives and roots are dropped, to be made again when needed.
constexpr std::size_t kMaxCachedBytes = 8 << 20;
// What a pairwise plan is tuned for.
constexpr std::uint64_t kPairwiseBlockBytes = 8 << 20;

struct Candidate {
  std::shared_ptr<const Plan> plan;
  Profile profile;
};

// Plans differ by whole blocks, if by more than rounding.
bool reduces_more(double blocks, double other) { return blocks > other + 0.5; }

// `choices` is not empty, and has the simpler plans first.
const Choice& best_of(const std::vector<Choice>& choices) {
  double quickest = choices[0].seconds;
  for (const Choice& choice : choices) quickest = std::min(quickest, choice.seconds);
  const Choice* best = nullptr;
  for (const Choice& choice : choices) {
    if (choice.seconds > kWorthReducingLess * quickest) continue;
    if (best == nullptr || reduces_more(best->reduced, choice.reduced) ||
        (!reduces_more(choice.reduced, best->reduced) &&
         choice.seconds < kWorthSwitching * best->seconds)) {
      best = &choice;
    }
  }
  return *best;
}

// The candidates for one demand. What is chosen depends on the size alone, never on what an
// earlier call happened to build.
class Selector {
 public:
  Selector(const Demand& demand, const PlannerOptions& options)
      : demand_(demand), only_member_(options.only_member) {
    for (const auto recipes_of :
         {direct_recipes, tree_recipes, doubling_recipes, ring_recipes, packed_recipes}) {
      for (Recipe& recipe : recipes_of(demand)) shelves_.push_back({std::move(recipe)});
    }
    // In a large group the single tree comes first: it is cheap, and rules the others out.
    if (demand.group.size() > 16) {
      std::stable_partition(shelves_.begin(), shelves_.end(), [](const Shelf& shelf) {
        return shelf.recipe.algorithm == Algorithm::Tree && shelf.recipe.least_steps == 1;
      });
    }
    for (Shelf& shelf : shelves_) {
      if (shelf.recipe.algorithm == options.algorithm && !stocked(shelf).empty()) {
        forced_ = options.algorithm;
        break;
      }
    }
    block_byte_ns_ = 8e9 / cut_bound(demand);
    const Group& group = demand.group;
    hop_ns_ = group.latency_ns(0);
    for (Arc arc = 0; arc < group.arcs(); ++arc) hop_ns_ = std::min(hop_ns_, group.latency_ns(arc));
  }

  Choice choose(std::uint64_t elements, std::size_t element_size) {
    const double bytes = static_cast<double>(elements) * static_cast<double>(element_size);
    std::vector<Choice> choices;
    double quickest_empty_ns = 0;
    for (Shelf& shelf : shelves_) {
      if (!allows(shelf)) continue;
      if (!choices.empty() &&
          !might_beat(best_of(choices), floor_ns(shelf.recipe, bytes, quickest_empty_ns)))
        continue;
      for (const Candidate& candidate : stocked(shelf)) {
        const double empty_ns = candidate.profile.alone[0].second;
        quickest_empty_ns = choices.empty() ? empty_ns : std::min(quickest_empty_ns, empty_ns);
        choices.push_back(costed(candidate, elements, element_size));
      }
    }
    if (choices.empty()) throw Error(ErrorCode::Internal, "no algorithm has a plan for this call");
    return best_of(choices);
  }

  std::vector<Choice> all(std::uint64_t elements, std::size_t element_size) {
    std::vector<Choice> choices;
    for (Shelf& shelf : shelves_) {
      if (!allows(shelf)) continue;
      for (const Candidate& candidate : stocked(shelf)) {
        choices.push_back(costed(candidate, elements, element_size));
      }
    }
    std::stable_sort(choices.begin(), choices.end(),
                     [](const Choice& a, const Choice& b) { return a.seconds < b.seconds; });
    return choices;
  }

  std::size_t bytes_held() const { return bytes_held_; }

 private:
  struct Shelf {
    Recipe recipe;
    std::optional<std::vector<Candidate>> candidates = {};
  };

  bool allows(const Shelf& shelf) const {
    return forced_ == Algorithm::Auto || shelf.recipe.algorithm == forced_;
  }

  bool might_beat(const Choice& best, double floor_ns) const {
    // A sum of n inputs takes n - 1 additions, and only an allreduce can make them twice.
    const bool is_wasteful =
        demand_.is_allreduce() && reduces_more(best.reduced, demand_.group.size() - 1);
    return floor_ns <= (is_wasteful ? kWorthReducingLess : kWorthBuilding) * best.seconds * 1e9;
  }

  double floor_ns(const Recipe& recipe, double bytes, double quickest_empty_ns) const {
    const CostModel& costs = demand_.group.costs();
    const double wire_ns = bytes * block_byte_ns_;
    const double chain_ns = recipe.least_steps * (hop_ns_ + 2.0 * costs.frame_ns);
    const double frames_ns = 1.0 * recipe.least_frames * costs.frame_ns;
    // Packing buys bandwidth, never latency.
    const double packed_ns = recipe.algorithm == Algorithm::Packed
                                 ? std::max(quickest_empty_ns, frames_ns) + wire_ns
                                 : 0;
    return costs.call_ns + std::max({wire_ns, chain_ns, frames_ns, packed_ns});
  }

  const std::vector<Candidate>& stocked(Shelf& shelf) {
    if (shelf.candidates) return *shelf.candidates;
    std::vector<Candidate> candidates;
    shelf.recipe.build([&](const Schedule& schedule) {
      Lowered lowered = lower(schedule, shelf.recipe.algorithm, only_member_);
      if (lowered.footprint.steps > kMaxSteps) return;
      if (demand_.rank_order && !lowered.plan.rank_order) return;
      const auto is_same = [&](const Candidate& other) {
        return other.plan->hash == lowered.plan.hash;
      };
      if (std::any_of(candidates.begin(), candidates.end(), is_same)) return;
      Profile profile = profile_of(schedule, lowered);
      bytes_held_ += profile.loads->size() * sizeof(float);
      for (const Program& program : lowered.plan.programs) {
        bytes_held_ += sizeof(Program) + program.steps.size() * 2 * sizeof(Step);
      }
      candidates.push_back({std::make_shared<Plan>(std::move(lowered.plan)), std::move(profile)});
    });
    return shelf.candidates.emplace(std::move(candidates));
  }

  Choice costed(const Candidate& candidate, std::uint64_t elements, std::size_t size) const {
    const TimedTiling timed = best_tiling(candidate.profile, elements, size, !demand_.pairwise);
    return {candidate.plan,
            timed.tiling,
            timed.ns / 1e9,
            candidate.profile.loads,
            candidate.profile.bottleneck,
            candidate.profile.reduced};
  }

  Demand demand_;
  int only_member_;
  Algorithm forced_ = Algorithm::Auto;
  std::vector<Shelf> shelves_;
  double block_byte_ns_ = 0;
  double hop_ns_ = 0;
  std::size_t bytes_held_ = 0;
};

Choice lone_choice(Collective collective, const PlannerOptions& options, std::size_t resources,
                   std::uint64_t elements, std::size_t element_size, bool pairwise) {
  Step copy;
  copy.chunk.end = 1;
  copy.store = true;
  const bool is_auto = options.algorithm == Algorithm::Auto;
  auto plan = std::make_shared<Plan>(Plan{is_auto ? Algorithm::Direct : options.algorithm,
                                          "copy",
                                          collective,
                                          0,
                                          1,
                                          {Program{{copy}}},
                                          0,
                                          true,
                                          1});
  const std::uint64_t largest = kMaxChunkBytes / element_size;
  const Tiling tiling{std::clamp<std::uint64_t>(elements, 1, largest), 1,
                      !pairwise && elements <= largest};
  return {std::move(plan), tiling, options.costs.call_ns / 1e9,
          std::make_shared<std::vector<float>>(resources)};
}

void require_argument(bool condition, const char* what, long long value) {
  if (condition) return;
  throw Error(ErrorCode::InvalidArgument, fmt::format("cannot plan with {} {}", what, value));
}

}  // namespace
}  // namespace planning

struct Planner::State {
  using Key = std::tuple<Collective, int, bool>;

  // A send is one of few, so it may take any route; a collective keeps to its own links.
  const planning::Group& group(Collective collective) {
    const bool borrows =
        collective == Collective::Send && static_cast<int>(members.size()) < network->ranks();
    std::optional<planning::Group>& slot = groups[borrows ? 1 : 0];
    if (slot) return *slot;
    return slot.emplace(*network, members, options.costs, options.down,
                        borrows ? planning::Reach::AllLinks : planning::Reach::OwnLinks);
  }

  void check_member(int member, const char* role) const {
    if (member >= 0 && member < static_cast<int>(members.size())) return;
    throw Error(ErrorCode::InvalidArgument, fmt::format("{} {} is out of range; use 0 to {}", role,
                                                        member, members.size() - 1));
  }

  planning::Demand demand(Collective collective, int root, bool pairwise = false) {
    using enum Collective;
    if (collective == Barrier) collective = AllReduce;
    if (collective == Receive) collective = Send;
    const bool rooted = collective == Broadcast || collective == Reduce || collective == Gather ||
                        collective == Scatter;
    if (rooted) check_member(root, "root");
    return {group(collective), collective, rooted ? root : 0, false, pairwise};
  }

  std::vector<Choice> plan(Collective collective, int root, std::uint64_t elements,
                           std::size_t element_size, bool pairwise, bool all) {
    planning::require_argument(element_size > 0 && element_size <= 8, "an element size of",
                               static_cast<long long>(element_size));
    planning::Demand wanted = demand(collective, root, pairwise);
    if (wanted.collective == Collective::Send || (pairwise && !wanted.is_personal())) {
      throw Error(ErrorCode::InvalidArgument, fmt::format("{} has no {}plan", name_of(collective),
                                                          pairwise ? "pairwise " : ""));
    }
    wanted.rank_order = options.reproducible && wanted.reduces();
    if (collective == Collective::Barrier) elements = 0;
    if (members.size() == 1) {
      return {planning::lone_choice(wanted.collective, options, network->resources.size(), elements,
                                    element_size, pairwise)};
    }
    planning::Selector& selector = selector_for(wanted);
    if (all) return selector.all(elements, element_size);
    return {selector.choose(elements, element_size)};
  }

  planning::Selector& selector_for(const planning::Demand& wanted) {
    const Key key{wanted.collective, wanted.root, wanted.pairwise};
    if (!selectors.contains(key)) {
      std::size_t held = 0;
      for (const auto& entry : selectors) held += entry.second.bytes_held();
      if (held > planning::kMaxCachedBytes) selectors.clear();
    }
    return selectors.try_emplace(key, wanted, options).first->second;
  }

  double counted(const planning::Demand& wanted, double block_rate) const {
    return block_rate * blocks_in_size(wanted.collective, static_cast<int>(members.size()));
  }

  std::shared_ptr<const Network> network;
  std::vector<Rank> members;
  PlannerOptions options;
  std::array<std::optional<planning::Group>, 2> groups = {};
  std::map<Key, planning::Selector> selectors = {};
  std::map<Key, double> bounds = {};
};

Planner::Planner(std::shared_ptr<const Network> network, std::vector<Rank> members,
                 PlannerOptions options)
    : state_(new State{std::move(network), std::move(members), std::move(options)}) {
  planning::require_argument(!state_->members.empty(), "a group of", 0);
  std::vector<bool> seen(state_->network->ranks());
  for (const Rank rank : state_->members) {
    planning::require_argument(rank >= 0 && rank < state_->network->ranks(), "unknown rank", rank);
    planning::require_argument(!seen[rank], "duplicate rank", rank);
    seen[rank] = true;
  }
}

Planner::~Planner() = default;

Choice Planner::choose(Collective collective, int root, std::uint64_t elements,
                       std::size_t element_size) {
  return state_->plan(collective, root, elements, element_size, false, false)[0];
}

std::vector<Choice> Planner::candidates(Collective collective, int root, std::uint64_t elements,
                                        std::size_t element_size) {
  return state_->plan(collective, root, elements, element_size, false, true);
}

Choice Planner::choose_pairwise(Collective collective, int root, std::size_t element_size) {
  const std::uint64_t elements =
      planning::kPairwiseBlockBytes / std::max<std::size_t>(element_size, 1);
  return state_->plan(collective, root, elements, element_size, true, false)[0];
}

std::vector<WeightedRoute> Planner::routes_between(int from, int to) {
  state_->check_member(from, "member");
  state_->check_member(to, "member");
  if (from == to) return {};
  const planning::Group& group = state_->group(Collective::Send);
  const planning::Packing packing =
      planning::pack({group, Collective::Send, from, false, true, to});
  std::vector<std::pair<double, WeightedRoute>> timed;
  for (const planning::Share& share : packing.forests[0][0]) {
    auto& [delay, weighted] = timed.emplace_back();
    weighted.speed = std::max<Speed>(1, static_cast<Speed>(share.weight * packing.rate));
    for (const planning::Hop hop : share.down) {
      delay += group.delay_ns(hop.arc);
      weighted.route.push_back(group.link_id(hop.arc));
    }
  }
  std::stable_sort(timed.begin(), timed.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<WeightedRoute> routes;
  routes.reserve(timed.size());
  for (auto& entry : timed) routes.push_back(std::move(entry.second));
  return routes;
}

double Planner::bound(Collective collective, int root) {
  const planning::Demand demand = state_->demand(collective, root);
  if (demand.group.size() == 1) return 0;
  const State::Key key{demand.collective, demand.root, false};
  if (!state_->bounds.contains(key)) {
    const double rate = planning::packing_bound(demand);
    state_->bounds[key] = state_->counted(demand, rate);
  }
  return state_->bounds[key];
}

double Planner::quick_bound(Collective collective, int root) {
  const planning::Demand demand = state_->demand(collective, root);
  return demand.group.size() == 1 ? 0 : state_->counted(demand, planning::cut_bound(demand));
}

}  // namespace meshccl
