#include "algorithms/packing/evening.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "algorithms/packing/balancer.hpp"
#include "algorithms/program.hpp"

namespace meshccl::planning {
namespace {

// No way from a tree's root should take longer than this, in periods of the pipeline: a tile holds
// its scratch until its slowest chunk is through. Each link counts for a little more than its
// chunk's time on the wire, since the chunk also queues there.
constexpr double kLongestWay = 1.8;
constexpr double kQueueing = 0.3;
constexpr double kImpossible = std::numeric_limits<double>::lowest();

// A forest of this many trees, each of about the same weight.
struct Evening {
  int trees = 0;  // For each flow.
  // The weights start between 1 - spread and 1 + spread times their mean. Unlike weights can add up
  // to any cable's speed; like ones suit speeds that are multiples of the slowest.
  double spread = 0;
};

// Moves branches, with the weights fixed. Like the Balancer, it lowers the sum over resources of a
// power of their busy time.
class Rehanger {
 public:
  Rehanger(const Demand& demand, const Forest& forest, int sharpness, double period_ns)
      : group_(demand.group),
        both_ways_(demand.is_allreduce()),
        sharpness_(sharpness),
        period_ns_(period_ns),
        flows_(forest.size()),
        busy_ns_(group_.resource_count()) {
    for (std::size_t flow = 0; flow < forest.size(); ++flow) {
      for (const Share& share : forest[flow]) {
        Hanging& tree = trees_.emplace_back(Hanging{flow, share.root, share.weight});
        tree.entry.assign(group_.ranks(), kNoArc);
        tree.room.resize(group_.ranks());
        for (const Hop hop : share.down) {
          tree.entry[group_.head(hop.arc)] = hop.arc;
          load(hop.arc, share.weight);
        }
      }
    }
  }

  void sweep() {
    for (int member = 0; member < group_.size(); ++member) rehang(group_.rank_of(member));
  }

  Forest forest() const {
    Forest forest(flows_);
    for (const Hanging& tree : trees_) {
      std::vector<Rank> order(group_.size());
      for (int member = 0; member < group_.size(); ++member) order[member] = group_.rank_of(member);
      std::stable_sort(order.begin(), order.end(),
                       [&](Rank a, Rank b) { return depth_of(tree, a) < depth_of(tree, b); });
      const Tree down = tree_of_entries(group_, tree.entry, order);
      forest[tree.flow].push_back({tree.root, tree.weight, down, both_ways_ ? down : Tree()});
    }
    return forest;
  }

 private:
  struct Hanging {
    std::size_t flow = 0;
    int root = 0;
    double weight = 0;
    std::vector<Arc> entry = {};  // By rank, the arc from its parent.
    // By rank, how long a branch from it to the rank that is being moved may be.
    std::vector<double> room = {};
  };

  // An allreduce loads both directions of a resource alike, so one stands for the two.
  ResourceId counted(ResourceId id) const { return both_ways_ ? id & ~1U : id; }

  void load(Arc arc, double weight) {
    for (const ResourceId id : group_.resources(arc))
      busy_ns_[counted(id)] += weight * group_.byte_ns(id);
  }

  double penalty(double busy_ns) const {
    double power = busy_ns / period_ns_;
    for (int i = 0; i < sharpness_; ++i) power *= power;
    return power;
  }

  // How much the sum falls if this weight moves from one arc to the other.
  double gain(Arc from, Arc to, double weight) const {
    double total = 0;
    const auto add = [&](Arc arc, Arc other, double moved) {
      const std::span<const ResourceId> kept = group_.resources(other);
      for (const ResourceId id : group_.resources(arc)) {
        if (std::find(kept.begin(), kept.end(), id) != kept.end()) continue;
        const double busy = busy_ns_[counted(id)];
        total += penalty(busy) - penalty(busy + moved * group_.byte_ns(id));
      }
    };
    add(from, to, -weight);
    add(to, from, weight);
    return total;
  }

  int depth_of(const Hanging& tree, Rank rank) const {
    int depth = 0;
    for (; tree.entry[rank] != kNoArc; rank = group_.tail(tree.entry[rank])) ++depth;
    return depth;
  }

  // How long a chunk takes over the arc, in periods of the pipeline.
  double length_of(const Hanging& tree, Arc arc) const {
    return kQueueing + tree.weight * 8e9 / static_cast<double>(group_.link(arc).speed) / period_ns_;
  }
  bool fits(const Hanging& tree, Arc arc) const {
    return length_of(tree, arc) <= tree.room[group_.tail(arc)];
  }

  // A new parent must not lie below the rank, nor make the tree too deep.
  void find_room(Hanging& tree, Rank rank) const {
    std::fill(tree.room.begin(), tree.room.end(), kImpossible);
    double height = 0;
    for (int member = 0; member < group_.size(); ++member) {
      Rank above = group_.rank_of(member);
      double length = 0;
      for (; above != rank && tree.entry[above] != kNoArc; above = group_.tail(tree.entry[above])) {
        length += length_of(tree, tree.entry[above]);
      }
      if (above == rank) {
        height = std::max(height, length);
      } else {
        tree.room[group_.rank_of(member)] = -length;
      }
    }
    for (double& room : tree.room) room += kLongestWay - height;
  }

  void hang(Hanging& tree, Rank rank, Arc arc) {
    load(std::exchange(tree.entry[rank], arc), -tree.weight);
    load(arc, tree.weight);
  }

  // Each tree takes the best of the rank's links, or trades links with a lighter tree. A trade
  // moves only the difference of two weights, so it can use up room that no whole tree fits.
  void rehang(Rank rank) {
    std::vector<Hanging*> movable;
    for (Hanging& tree : trees_) {
      if (tree.entry[rank] == kNoArc) continue;
      find_room(tree, rank);
      movable.push_back(&tree);
    }
    for (Hanging* tree : movable) {
      const Arc own = tree->entry[rank];
      double most = fits(*tree, own) ? 0 : kImpossible;
      Arc best = own;
      Hanging* partner = nullptr;
      const auto consider = [&](Arc arc, Hanging* other) {
        if (arc == own || !fits(*tree, arc)) return;
        const double gained = gain(own, arc, tree->weight - (other != nullptr ? other->weight : 0));
        if (gained <= most) return;
        most = gained;
        best = arc;
        partner = other;
      };
      for (Arc out = group_.first_arc(rank); out < group_.first_arc(rank + 1); ++out) {
        consider(group_.reverse(out), nullptr);
      }
      for (Hanging* other : movable) {
        if (other->weight < tree->weight && fits(*other, own)) consider(other->entry[rank], other);
      }
      if (best == own) continue;
      hang(*tree, rank, best);
      if (partner != nullptr) hang(*partner, rank, own);
    }
  }

  const Group& group_;
  bool both_ways_;
  int sharpness_;
  double period_ns_;  // The best that the busiest resource can do, for each byte of a block.
  std::size_t flows_;
  std::vector<Hanging> trees_;
  std::vector<double> busy_ns_;
};

// Copies of the shares, in proportion to their weights, which add up to 1.
std::vector<Share> even_copies(const std::vector<Share>& shares, Evening evening) {
  constexpr double kGoldenRatio = 0.6180339887;  // Its multiples scatter evenly over [0, 1).
  std::vector<Share> copies;
  auto share = shares.begin();
  double reached = share->weight;
  double total = 0;
  for (int i = 0; i < evening.trees; ++i) {
    while (reached * evening.trees < i + 0.5 && share + 1 != shares.end())
      reached += (++share)->weight;
    const double place = i * kGoldenRatio - static_cast<int>(i * kGoldenRatio);
    total += copies.emplace_back(*share).weight = 1 + evening.spread * (2 * place - 1);
  }
  for (Share& copy : copies) copy.weight /= total;
  return copies;
}

Forest evened(const Demand& demand, const Forest& forest, Evening evening, double period_ns) {
  constexpr int kRounds = 16;
  const double heaviest = (1.05 + evening.spread) / evening.trees;
  Forest even;
  for (const std::vector<Share>& shares : forest) even.push_back(even_copies(shares, evening));
  for (int round = 0; round < kRounds; ++round) {
    const int sharpness = 2 + round / 4;
    Rehanger rehanger(demand, even, sharpness, period_ns);
    rehanger.sweep();
    Balancer balancer(demand.group, rehanger.forest(), heaviest);
    balancer.set_sharpness(sharpness);
    // The weights stay put until the copies of one tree have grown apart.
    for (int i = 0; i < 2 && round >= 2; ++i) balancer.settle();
    if (round + 1 == kRounds) balancer.polish(UINT64_MAX);
    even = balancer.forest();
  }
  return even;
}

// Whether every branch is one link, and an average member spends much of its time on frames even
// when the tile is as large as the heaviest tree allows.
bool needs_evening(const Demand& demand, const Forest& forest, double period_ns) {
  constexpr double kBusyShare = 0.35;
  const auto is_relayed = [](Hop hop) { return hop.ends_branch == 0; };
  double heaviest = 0;
  double frames = 0;
  for (const std::vector<Share>& shares : forest) {
    for (const Share& share : shares) {
      if (std::any_of(share.down.begin(), share.down.end(), is_relayed)) return false;
      heaviest = std::max(heaviest, share.weight);
      frames += 2.0 * static_cast<double>(share.down.size() + share.up.size());
    }
  }
  const double frames_ns = frames / demand.group.size() * demand.group.costs().frame_ns;
  return frames_ns > kBusyShare * period_ns * kMaxChunkBytes / heaviest;
}

}  // namespace

std::vector<Forest> even_forests(const Demand& demand, const Forest& forest) {
  constexpr int kMaxMembers = 24;  // The search grows with the cube of their number.
  const Group& group = demand.group;
  const double period_ns = Balancer(group, forest).congestion();
  if (group.size() > kMaxMembers || !needs_evening(demand, forest, period_ns)) return {};

  // Only an allreduce crosses each tree twice, so the others can afford more trees.
  const double unit =
      (demand.is_allreduce() ? 1 : 1.5) * group.size() / static_cast<double>(forest.size());
  const auto trees = [&](double units) { return static_cast<int>(std::ceil(units * unit)); };
  std::vector<Evening> evenings = {{trees(2), 0.15}, {trees(2.5), 0.25}, {trees(3), 0.2}};
  Speed slowest = UINT64_MAX;
  for (Arc arc = 0; arc < group.arcs(); ++arc) slowest = std::min(slowest, group.link(arc).speed);
  const double filling_slowest = std::ceil(8e9 / period_ns / static_cast<double>(slowest));
  if (filling_slowest > trees(1) && filling_slowest <= trees(4)) {
    evenings.push_back({static_cast<int>(filling_slowest), 0});
  }
  std::vector<Forest> forests;
  forests.reserve(evenings.size());
  for (const Evening evening : evenings)
    forests.push_back(evened(demand, forest, evening, period_ns));
  return forests;
}

}  // namespace meshccl::planning
