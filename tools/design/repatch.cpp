// Any node may take any place in the target, so this is a largest common subgraph: a local search
// finds a good assignment, and branch and bound then improves or proves it where it can.
#include "tools/design/repatch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "topology/random.hpp"

namespace meshccl::design {
namespace {

using CableCounts = std::vector<std::vector<int>>;

CableCounts cable_counts(const Graph& graph, int nodes) {
  CableCounts counts(nodes, std::vector<int>(nodes));
  for (const Edge& edge : graph.edges) counts[edge[1]][edge[0]] = ++counts[edge[0]][edge[1]];
  return counts;
}

class Matcher {
 public:
  Matcher(const Graph& today, const Graph& target)
      : nodes_(target.nodes),
        today_(cable_counts(today, nodes_)),
        target_(cable_counts(target, nodes_)),
        today_cables_(static_cast<int>(today.edges.size())),
        target_cables_(static_cast<int>(target.edges.size())),
        peers_(nodes_),
        place_(nodes_),
        used_(nodes_) {
    for (int a = 0; a < nodes_; ++a) {
      for (int b = 0; b < nodes_; ++b) {
        if (today_[a][b] > 0) peers_[a].push_back(b);
      }
    }
    std::iota(place_.begin(), place_.end(), 0);
    search_locally();
    order_by_nearness();
    branch(0, 0, today_cables_, target_cables_);
  }

  const std::vector<int>& places() const { return best_; }
  bool proven() const { return work_ < kMostWork || is_perfect(); }

 private:
  static constexpr std::int64_t kMostWork = 200'000'000;

  bool is_perfect() const { return most_kept_ == std::min(today_cables_, target_cables_); }
  int kept_between(int a, int b) const {
    return std::min(today_[a][b], target_[place_[a]][place_[b]]);
  }
  int kept_at(int node) const {
    int kept = 0;
    for (const int peer : peers_[node]) kept += kept_between(node, peer);
    return kept;
  }
  void record(int kept) {
    if (kept <= most_kept_) return;
    most_kept_ = kept;
    best_ = place_;
  }

  void search_locally() {
    int kept = 0;
    for (int node = 0; node < nodes_; ++node) kept += kept_at(node);
    record(kept /= 2);
    SeededRandom random(1);
    const int tries = std::min(2000 * nodes_ * nodes_, 4'000'000);
    for (int i = 0; i < tries && !is_perfect(); ++i) {
      const int a = random.below(nodes_);
      const int b = random.below(nodes_);
      int gain = -kept_at(a) - kept_at(b);
      std::swap(place_[a], place_[b]);
      gain += kept_at(a) + kept_at(b);
      // Each cable lost makes a swap less likely, and more so as the search goes on.
      const int odds = 6 + static_cast<int>(std::int64_t{60} * i / tries);
      int lost = -gain;
      while (lost > 0 && random.below(odds) == 0) --lost;
      if (lost > 0) {
        std::swap(place_[a], place_[b]);
      } else {
        record(kept += gain);
      }
    }
  }

  // Nodes with many cables to earlier ones come first, so that the bound bites early.
  void order_by_nearness() {
    std::vector<int> ties(nodes_);
    for (int i = 0; i < nodes_; ++i) {
      const auto node = static_cast<int>(std::max_element(ties.begin(), ties.end()) - ties.begin());
      order_.push_back(node);
      ties[node] = -(1 << 20);
      for (const int peer : peers_[node]) ties[peer] += today_[node][peer];
    }
  }

  // The `open` counts are the cables that still have an end without a place.
  void branch(int depth, int kept, int open_today, int open_target) {
    if (kept + std::min(open_today, open_target) <= most_kept_) return;
    if (depth == nodes_) return record(kept);
    const int node = order_[depth];
    for (int place = 0; place < nodes_ && work_ < kMostWork; ++place) {
      if (used_[place]) continue;
      place_[node] = place;
      int gained = 0;
      int closed_today = 0;
      int closed_target = 0;
      for (int i = 0; i < depth; ++i) {
        gained += kept_between(node, order_[i]);
        closed_today += today_[node][order_[i]];
        closed_target += target_[place][place_[order_[i]]];
      }
      work_ += depth + 4;
      used_[place] = true;
      branch(depth + 1, kept + gained, open_today - closed_today, open_target - closed_target);
      used_[place] = false;
    }
  }

  int nodes_;
  CableCounts today_;
  CableCounts target_;
  int today_cables_;
  int target_cables_;
  std::vector<std::vector<int>> peers_;
  std::vector<int> place_;  // By today's host: its node in the target.
  std::vector<bool> used_;
  std::vector<int> order_;
  std::vector<int> best_;
  int most_kept_ = -1;
  std::int64_t work_ = 0;
};

// By node: its number among the hosts, or -1 for a switch.
std::vector<int> host_numbers(const Topology& topology) {
  std::vector<int> numbers;
  numbers.reserve(topology.nodes.size());
  int hosts = 0;
  for (const Node& node : topology.nodes) numbers.push_back(node.is_switch() ? -1 : hosts++);
  return numbers;
}

class Patcher {
 public:
  Patcher(const Topology& today, const std::vector<int>& places, Repatch& repatch)
      : today_(today), repatch_(repatch), result_(repatch.result), node_at_(places.size()) {
    result_.nodes = today.nodes;
    const auto is_taken = [&](const std::string& name) {
      return std::any_of(result_.nodes.begin(), result_.nodes.end(),
                         [&](const Node& node) { return node.name == name; });
    };
    for (std::size_t node = 0, host = 0, number = 1; host < places.size(); ++node) {
      while (node == result_.nodes.size()) {
        const std::string name = fmt::format("new{}", number++);
        if (!is_taken(name)) result_.nodes.push_back({name, {{0}}});
      }
      if (result_.nodes[node].is_switch()) continue;
      result_.nodes[node].seats[0].rank = places[host];
      node_at_[places[host++]] = static_cast<int>(node);
    }
    free_.resize(result_.nodes.size());
  }

  void patch(const Graph& target, Speed speed) {
    for (const Edge& edge : target.edges) {
      wanted_.insert(std::minmax(node_at_[edge[0]], node_at_[edge[1]]));
    }
    for (const std::vector<int>& twins : physical_cables(today_)) keep_or_pull(twins);
    for (const Cable& cable : today_.cables) {
      if (cable.standby) result_.cables.push_back(cable);
    }
    for (const auto& pair : wanted_) plug_in(pair.first, pair.second, speed);
  }

 private:
  using Socket = std::vector<CableEnd>;  // The devices of one physical port.

  void keep_or_pull(const std::vector<int>& twins) {
    const auto& ends = today_.cables[twins[0]].ends;
    const auto found = wanted_.find(std::minmax(ends[0].node, ends[1].node));
    if (found != wanted_.end()) {
      wanted_.erase(found);
      ++repatch_.kept;
      for (const int id : twins) result_.cables.push_back(today_.cables[id]);
      return;
    }
    repatch_.patches.push_back({ends, std::nullopt});
    for (const CableEnd& end : ends) {
      Socket& socket = free_[end.node].emplace_back();
      for (const int id : twins) {
        const auto& twin = today_.cables[id].ends;
        socket.push_back(twin[twin[0].node == end.node ? 0 : 1]);
      }
    }
  }

  Socket take_socket(int node) {
    if (free_[node].empty()) return {{node}};
    Socket socket = std::move(free_[node].front());
    free_[node].erase(free_[node].begin());
    return socket;
  }

  void plug_in(int a, int b, Speed speed) {
    const Socket near = take_socket(a);
    const Socket far = take_socket(b);
    const std::size_t twins = std::min(near.size(), far.size());
    const std::string twin = twins > 1 ? fmt::format("moved {}", result_.cables.size()) : "";
    for (std::size_t i = 0; i < twins; ++i) {
      result_.cables.push_back({{near[i], far[i]}, speed / twins, 0, false, twin});
    }
    // Best is a pulled cable that already has one plug in place; next, any pulled cable.
    Patch* chosen = nullptr;
    for (Patch& patch : repatch_.patches) {
      if (patch.to) continue;
      const auto stays = [&](const CableEnd& end) { return end == near[0] || end == far[0]; };
      if (chosen == nullptr || stays((*patch.from)[0]) || stays((*patch.from)[1])) chosen = &patch;
    }
    if (chosen == nullptr) chosen = &repatch_.patches.emplace_back();
    chosen->to = {near[0], far[0]};
  }

  const Topology& today_;
  Repatch& repatch_;
  Topology& result_;
  std::vector<int> node_at_;  // By node of the target.
  std::multiset<std::pair<int, int>> wanted_;
  std::vector<std::vector<Socket>> free_;
};

}  // namespace

Graph host_graph(const Topology& today) {
  const std::vector<int> numbers = host_numbers(today);
  Graph graph{*std::max_element(numbers.begin(), numbers.end()) + 1, {}};
  for (const std::vector<int>& twins : physical_cables(today)) {
    const auto& [a, b] = today.cables[twins[0]].ends;
    if (numbers[a.node] >= 0 && numbers[b.node] >= 0) {
      graph.edges.push_back({numbers[a.node], numbers[b.node]});
    }
  }
  return graph;
}

int most_ports(const Topology& today) {
  std::vector<int> ports(today.nodes.size());
  for (const std::vector<int>& twins : physical_cables(today)) {
    for (const CableEnd& end : today.cables[twins[0]].ends) {
      if (!today.nodes[end.node].is_switch()) ++ports[end.node];
    }
  }
  return *std::max_element(ports.begin(), ports.end());
}

Speed usual_speed(const Topology& today) {
  std::map<Speed, int> counts;
  Speed usual = 0;
  for (const std::vector<int>& twins : physical_cables(today)) {
    Speed speed = 0;
    for (const int id : twins) speed += today.cables[id].speed;
    if (++counts[speed] > counts[usual]) usual = speed;
  }
  return usual;
}

Repatch plan_repatch(const Topology& today, const Graph& target, Speed speed) {
  const Matcher matcher(host_graph(today), target);
  Repatch repatch;
  repatch.proven = matcher.proven();
  Patcher(today, matcher.places(), repatch).patch(target, speed);
  return repatch;
}

}  // namespace meshccl::design
