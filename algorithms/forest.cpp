#include "algorithms/forest.hpp"

#include <algorithm>
#include <utility>

namespace meshccl::planning {
namespace {

struct Branch {
  int parent = 0;
  int child = 0;
  Path path;
};

std::vector<Branch> branches_of(const Group& group, const Tree& tree) {
  std::vector<Branch> branches;
  Path path;
  for (const Hop hop : tree) {
    path.push_back(hop.arc);
    if (hop.ends_branch == 0) continue;
    branches.push_back({group.member_at(group.tail(path[0])), group.member_at(group.head(hop.arc)),
                        std::exchange(path, {})});
  }
  return branches;
}

Value carry(Schedule& schedule, Value value, std::span<const Arc> path, int links_per_send) {
  const Group& group = schedule.demand().group;
  while (!path.empty()) {
    std::size_t cut = 0;
    for (std::size_t length = 1; length <= path.size(); ++length) {
      if (cut != 0 && length > static_cast<std::size_t>(links_per_send)) break;
      if (group.is_member(group.head(path[length - 1]))) cut = length;
    }
    value = schedule.send(value, path.first(cut));
    path = path.subspan(cut);
  }
  return value;
}

// Builds one share's steps.
class ShareWeaver {
 public:
  ShareWeaver(Schedule& schedule, Chunk chunk, Weave weave)
      : schedule_(schedule), group_(schedule.demand().group), chunk_(chunk), weave_(weave) {}

  void deliver(int root, const Tree& tree, bool root_keeps) {
    const Value input = schedule_.load(root, chunk_);
    if (root_keeps) schedule_.store(input);
    store_below(input, tree);
  }

  void fetch(const Tree& tree) {
    const Branch branch = branches_of(group_, tree)[0];
    schedule_.store(send_up(schedule_.load(branch.child, chunk_), branch));
  }

  Value reduce(int root, const Tree& tree) {
    climb(branches_of(group_, tree));
    const Value sum = sum_at(root);
    schedule_.store(sum);
    return sum;
  }

  void allreduce(const Share& share) { store_below(reduce(share.root, share.up), share.down); }

  void allreduce_with_swap(const Share& share) {
    const std::vector<Branch> branches = branches_of(group_, share.down);
    const Branch& top = branches[0];
    const std::span<const Branch> rest = std::span(branches).subspan(1);
    climb(rest);
    const Value upper = sum_at(top.parent);
    const Value lower = sum_at(top.child);
    const Value upper_below = carry(schedule_, upper, top.path, weave_.links_per_send);
    const Value lower_above = send_up(lower, top);
    const auto finish = [&](Value of_parent, Value of_child) {
      return schedule_.reduce(top.parent < top.child ? std::array{of_parent, of_child}
                                                     : std::array{of_child, of_parent});
    };
    std::vector<Value> result(group_.size());
    result[top.parent] = finish(upper, lower_above);
    result[top.child] = finish(upper_below, lower);
    for (const Branch& branch : rest) {
      result[branch.child] =
          carry(schedule_, result[branch.parent], branch.path, weave_.links_per_send);
    }
    for (const Value value : result) schedule_.store(value);
  }

 private:
  void store_below(Value value, const Tree& tree) {
    for (const Value copy : spread(schedule_, value, tree, weave_.links_per_send)) {
      schedule_.store(copy);
    }
  }

  Value send_up(Value value, const Branch& branch) {
    return carry(schedule_, value, reversed(group_, branch.path), weave_.links_per_send);
  }

  void climb(std::span<const Branch> branches) {
    arrived_.resize(group_.size());
    for (auto branch = branches.rbegin(); branch != branches.rend(); ++branch) {
      arrived_[branch->parent].emplace_back(branch->child, send_up(sum_at(branch->child), *branch));
    }
  }

  // In member order, which makes a star's sum the rank-order sum.
  Value sum_at(int member) {
    std::vector<std::pair<int, Value>>& parts = arrived_[member];
    parts.emplace_back(member, schedule_.load(member, chunk_));
    std::sort(parts.begin(), parts.end());
    std::vector<Value> inputs(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) inputs[i] = parts[i].second;
    return schedule_.reduce(inputs);
  }

  Schedule& schedule_;
  const Group& group_;
  Chunk chunk_;
  Weave weave_;
  std::vector<std::vector<std::pair<int, Value>>> arrived_;  // By member: from whom, and what.
};

void weave_share(Schedule& schedule, const Share& share, Chunk chunk, Weave weave) {
  const Demand& demand = schedule.demand();
  ShareWeaver weaver(schedule, chunk, weave);
  if (demand.is_allreduce()) {
    weave.swap_at_root ? weaver.allreduce_with_swap(share) : weaver.allreduce(share);
  } else if (demand.reduces()) {
    weaver.reduce(share.root, share.down);
  } else if (demand.is_backward()) {
    weaver.fetch(share.down);
  } else {
    weaver.deliver(share.root, share.down, !demand.is_personal());
  }
}

void keep_own_blocks(Schedule& schedule) {
  const Demand& demand = schedule.demand();
  const int n = demand.group.size();
  const bool all_to_all = demand.collective == Collective::AllToAll;
  for (int member = 0; member < n; ++member) {
    if (!all_to_all && member != demand.root) continue;
    const auto block = static_cast<std::uint32_t>(all_to_all ? member * n + member : member);
    schedule.store(schedule.load(member, {block, 0, kUnits}));
  }
}

}  // namespace

void add_branch(Tree& tree, std::span<const Arc> path) {
  for (const Arc arc : path) tree.push_back({arc, 0});
  tree.back().ends_branch = 1;
}

Path reversed(const Group& group, std::span<const Arc> path) {
  Path back(path.rbegin(), path.rend());
  for (Arc& arc : back) arc = group.reverse(arc);
  return back;
}

Tree tree_of_entries(const Group& group, const std::vector<Arc>& entry,
                     const std::vector<Rank>& order) {
  Tree tree;
  Path path;
  for (const Rank rank : order) {
    if (!group.is_member(rank) || entry[rank] == kNoArc) continue;
    path = {entry[rank]};
    while (!group.is_member(group.tail(path.back()))) {
      path.push_back(entry[group.tail(path.back())]);
    }
    std::reverse(path.begin(), path.end());
    add_branch(tree, path);
  }
  return tree;
}

std::vector<Chunk> chunks_of(std::uint32_t block, const std::vector<Share>& shares) {
  double total = 0;
  for (const Share& share : shares) total += share.weight;
  std::vector<Chunk> chunks;
  double reached = 0;
  for (const Share& share : shares) {
    reached += share.weight;
    const auto doubled = static_cast<std::uint32_t>(2 * kUnits * (reached / total));
    chunks.push_back({block, chunks.empty() ? 0 : chunks.back().end, (doubled + 1) / 2});
  }
  return chunks;
}

std::vector<Value> spread(Schedule& schedule, Value value, const Tree& tree, int links_per_send) {
  const Group& group = schedule.demand().group;
  std::array<Value, kMaxRanks> held;
  held[schedule[value].member] = value;
  std::vector<Value> copies;
  for (const Branch& branch : branches_of(group, tree)) {
    held[branch.child] = carry(schedule, held[branch.parent], branch.path, links_per_send);
    copies.push_back(held[branch.child]);
  }
  return copies;
}

Schedule schedule_of(const Demand& demand, const Forest& forest, std::string variant, Weave weave) {
  Schedule schedule(demand, std::move(variant));
  if (demand.pairwise) weave.links_per_send = INT_MAX;
  const std::vector<Flow> flows = demand.flows();
  for (std::size_t flow = 0; flow < flows.size(); ++flow) {
    const std::vector<Chunk> chunks = chunks_of(flows[flow].block, forest[flow]);
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      if (chunks[i].begin < chunks[i].end) weave_share(schedule, forest[flow][i], chunks[i], weave);
    }
  }
  if (demand.is_personal()) keep_own_blocks(schedule);
  return schedule;
}

}  // namespace meshccl::planning
