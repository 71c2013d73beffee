// Good wirings are nearly always symmetric, so the search is over *lifts*: a small base graph,
// copied into layers that stand in a circle, with each cable leading a fixed number of layers on.
// One base node gives the circulants, and one layer gives every graph. Each way to divide the nodes
// into layers gets a few runs of threshold accepting.
#include "tools/design/wiring_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>

#include "topology/random.hpp"

namespace meshccl::design {
namespace {

constexpr double kSameTime = 1e-9;

class Lift {
 public:
  Lift(int nodes, int ports, int layers, SeededRandom& random)
      : base_(nodes / layers), layers_(layers) {
    for (int i = 0; i < base_ * ports; ++i) {
      plugs_.push_back(i / ports);
      std::swap(plugs_[i], plugs_[random.below(i + 1)]);
      if (i % 2 == 1) shifts_.push_back(random.below(layers));
    }
  }

  void change(SeededRandom& random) {
    const int plugs = static_cast<int>(plugs_.size());
    const int plug = random.below(plugs);
    if (layers_ == 1 || random.below(2) == 0) std::swap(plugs_[plug], plugs_[random.below(plugs)]);
    if (plug < plugs - plugs % 2) shifts_[plug / 2] = random.below(layers_);
  }

  // A cable from a node to itself is left out; its ports are wasted, so the search moves away.
  Graph graph() const {
    Graph graph{base_ * layers_, {}};
    graph.edges.reserve(shifts_.size() * layers_ + layers_);
    const auto add = [&](int from, int to, int shift, int layers) {
      for (int layer = 0; layer < layers && (from != to || shift != 0); ++layer) {
        graph.edges.push_back({from + base_ * layer, to + base_ * ((layer + shift) % layers_)});
      }
    };
    for (std::size_t i = 0; i < shifts_.size(); ++i) {
      add(plugs_[2 * i], plugs_[2 * i + 1], shifts_[i], layers_);
    }
    if (plugs_.size() % 2 == 1 && layers_ % 2 == 0) {
      add(plugs_.back(), plugs_.back(), layers_ / 2, layers_ / 2);
    }
    return graph;
  }

 private:
  int base_;
  int layers_;
  std::vector<int> plugs_;  // Base nodes; each pair is a cable, and an odd one out goes opposite.
  std::vector<int> shifts_;
};

class WiringSearch {
 public:
  WiringSearch(int nodes, int ports)
      : nodes_(nodes), ports_(ports), least_time_((nodes - 1.0) / ports) {
    std::int64_t rim = ports;
    for (std::int64_t reach = 1 + rim; reach < nodes; reach += rim, ++least_steps_)
      rim *= ports - 1;
  }

  std::vector<FoundWiring> run() {
    offer(ring_graph(nodes_, ports_), nodes_);
    for (const NamedGraph& torus : torus_graphs(nodes_, ports_)) offer(torus.graph, nodes_);
    for (int round = 0; round < kRounds && ports_ > 2; ++round) {
      for (int layers = nodes_; layers >= 1 && !is_perfect(); --layers) {
        if (nodes_ % layers == 0) anneal(layers, kStepWeights[round % kStepWeights.size()]);
      }
    }
    return frontier();
  }

 private:
  static constexpr int kRounds = 9;
  // What one step is worth, as a share of the least time.
  static constexpr std::array<double, 3> kStepWeights = {0.1, 1.0, 0.02};

  bool is_perfect() const {
    const auto found = best_.find(least_steps_);
    return found != best_.end() && found->second.cost.time <= least_time_ + kSameTime;
  }

  GatherCost offer(const Graph& graph, int distinct) {
    const GatherCost cost = estimate_gather_cost(graph, distinct);
    if (cost.steps == 0) return cost;
    FoundWiring& best = best_[cost.steps];
    const double gain = best.cost.time - cost.time;
    if (best.cost.steps == 0 || gain > kSameTime ||
        (gain > -kSameTime && cost.mean_distance < best.cost.mean_distance - kSameTime)) {
      best = {graph, cost};
    }
    return cost;
  }

  void anneal(int layers, double step_weight) {
    const int base = nodes_ / layers;
    const auto score = [&](const Lift& lift) {
      const GatherCost cost = offer(lift.graph(), base);
      if (cost.steps == 0) return 1e9;
      return step_weight * (cost.steps + cost.last_step_share) +
             (cost.time + cost.mean_time) / 2 / least_time_;
    };
    // About 30 ms a run.
    const int work = ports_ * (nodes_ + 2 * base * ports_) * (nodes_ > 64 ? 2 : 1);
    const int tries = std::clamp(4'000'000 / work, 20, 150 * base * ports_);
    Lift lift(nodes_, ports_, layers, random_);
    double current = score(lift);
    for (int left = tries; left > 0 && !is_perfect(); --left) {
      Lift changed = lift;
      changed.change(random_);
      const double next = score(changed);
      if (next > current + 0.3 / base * left / tries) continue;
      lift = std::move(changed);
      current = next;
    }
  }

  std::vector<FoundWiring> frontier() {
    std::vector<FoundWiring> found;
    for (auto& entry : best_) {
      Graph& graph = entry.second.graph;
      const auto beats_last = [&](const GatherCost& cost) {
        return found.empty() || cost.time < found.back().cost.time - kSameTime;
      };
      if (!beats_last(entry.second.cost)) continue;
      join_free_ports(graph, ports_);
      sort_edges(graph);
      const GatherCost cost = gather_cost(graph);
      if (!beats_last(cost)) continue;
      while (!found.empty() && found.back().cost.steps >= cost.steps) found.pop_back();
      found.push_back({std::move(graph), cost});
    }
    return found;
  }

  int nodes_;
  int ports_;
  double least_time_;
  int least_steps_ = 1;  // The Moore bound.
  SeededRandom random_{1};
  std::map<int, FoundWiring> best_;  // By steps.
};

}  // namespace

std::vector<FoundWiring> search_wirings(int nodes, int ports) {
  const auto refuse = [](const std::string& why) { throw Error(ErrorCode::InvalidArgument, why); };
  if (nodes < 2 || nodes > kMaxRanks) {
    refuse(fmt::format("--nodes must be from 2 to {}, not {}", kMaxRanks, nodes));
  }
  if (ports < 1 || ports > kMaxPorts) {
    refuse(fmt::format("--ports must be from 1 to {}, not {}", kMaxPorts, ports));
  }
  if (ports == 1 && nodes > 2) {
    refuse(
        fmt::format("too few ports: with one each, nodes can only be cabled in pairs; {} nodes "
                    "need at least 2 ports each, or a switch",
                    nodes));
  }
  return WiringSearch(nodes, ports).run();
}

}  // namespace meshccl::design
