// The first candidates share each node's ports among the workload's groups, and give each group the
// best wiring for its share. The best candidates are then improved by swapping plugs.
#include "tools/design/workload_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "tools/design/wiring_search.hpp"

namespace meshccl::design {
namespace {

constexpr std::size_t kMostAxes = 3;

void renumber(Graph& graph, const std::vector<int>& number) {
  for (Edge& edge : graph.edges) edge = {number[edge[0]], number[edge[1]]};
}

// The `most` that cost least.
template <class Item, class Cost>
void keep_cheapest(std::vector<Item>& items, std::size_t most, Cost cost) {
  std::multimap<double, Item> ranked;
  for (Item& item : items) {
    const double value = cost(item);
    ranked.emplace(value, std::move(item));
  }
  items.clear();
  for (auto& entry : ranked) {
    if (items.size() < most) items.push_back(std::move(entry.second));
  }
}

}  // namespace

WorkloadSearch::WorkloadSearch(const predict::Workload& workload, int nodes, int ports, Speed speed,
                               const CostModel& costs, report::Progress& progress)
    : workload_(workload),
      nodes_(nodes),
      ports_(ports),
      speed_(speed),
      costs_(costs),
      progress_(progress) {
  std::map<int, Axis> axes;
  for (const predict::WorkloadCall& call : workload.calls) {
    Axis& axis = axes[call.group];
    axis.groups = workload.partition(call.group, nodes);
    axis.calls += static_cast<double>(call.count);
    axis.bytes += static_cast<double>(call.count) * static_cast<double>(call.bytes);
  }
  for (auto& entry : axes) axes_.push_back(std::move(entry.second));
  keep_cheapest(axes_, kMostAxes, [](const Axis& axis) { return -axis.bytes; });
  const int calls = std::max(2, static_cast<int>(workload.calls.size()));
  tries_ = std::min(400, 120'000 / (nodes * nodes * ports * calls));
}

WorkloadSearch::Costed WorkloadSearch::cost(NamedGraph wiring) {
  sort_edges(wiring.graph);
  const auto found = seconds_.try_emplace(wiring.graph.edges);
  if (found.second) {
    progress_.now(fmt::format("simulating {} on wiring {}", workload_.name, seconds_.size()));
    predict::Predictor predictor(to_topology(wiring.graph, speed_, ""), {.costs = costs_});
    const predict::StepTime step = predictor.step(workload_, nodes_);
    // Calls that hide behind compute still break ties.
    found.first->second = step.total - step.compute + step.communication / 16;
  }
  return {std::move(wiring), found.first->second};
}

// Picks what is worth simulating: each group's calls, on the cables that join its own members.
double WorkloadSearch::rough_cost(const Graph& graph) const {
  double seconds = 0;
  for (const Axis& axis : axes_) {
    const std::vector<Rank>& members = axis.groups.front();
    const auto size = static_cast<int>(members.size());
    Graph inside{size, {}};
    for (const Edge& edge : graph.edges) {
      const auto index = [&](int node) {
        return static_cast<int>(std::find(members.begin(), members.end(), node) - members.begin());
      };
      if (index(edge[0]) < size && index(edge[1]) < size) {
        inside.edges.push_back({index(edge[0]), index(edge[1])});
      }
    }
    if (size < 2) continue;
    GatherCost cost = estimate_gather_cost(inside, size);
    if (cost.steps == 0) cost = {size, 1.5 * size};
    seconds += axis.calls * cost.steps * costs_.hop_ns * 1e-9 +
               8 * axis.bytes / cost.rate(size) / static_cast<double>(speed_);
  }
  return seconds;
}

void WorkloadSearch::swap_plugs(Graph& graph) {
  const int count = static_cast<int>(graph.edges.size());
  Edge& a = graph.edges[random_.below(count)];
  Edge& b = graph.edges[random_.below(count)];
  const int side = random_.below(2);
  if (&a != &b && a[0] != b[side] && a[1] != b[1 - side]) std::swap(a[1], b[side]);
}

void WorkloadSearch::swap_ranks(Graph& graph) {
  std::vector<int> number(nodes_);
  std::iota(number.begin(), number.end(), 0);
  const int a = random_.below(nodes_);
  std::swap(number[a], number[random_.below(nodes_)]);
  renumber(graph, number);
}

void WorkloadSearch::climb(Costed& best, int tries, void (WorkloadSearch::*change)(Graph&)) {
  for (int i = 0; i < tries; ++i) {
    NamedGraph next = best.wiring;
    for (int changes = 1 + i % 3 / 2; changes > 0; --changes) (this->*change)(next.graph);
    if (count_parts(next.graph) > 1) continue;
    Costed costed = cost(std::move(next));
    // A smaller gain is the planner's rounding, and would cost the wiring its symmetry.
    if (costed.seconds < 0.995 * best.seconds) best = std::move(costed);
  }
}

WorkloadSearch::Costed WorkloadSearch::place_ranks(const std::vector<NamedGraph>& wirings) {
  // In rank order, and with the groups of each axis side by side.
  std::vector<NamedGraph> placed = wirings;
  for (const Axis& axis : axes_) {
    std::vector<int> order;
    for (const auto& members : axis.groups)
      order.insert(order.end(), members.begin(), members.end());
    if (static_cast<int>(order.size()) < nodes_ || std::is_sorted(order.begin(), order.end()))
      continue;
    for (NamedGraph wiring : wirings) {
      renumber(wiring.graph, order);
      placed.push_back(std::move(wiring));
    }
  }
  keep_cheapest(placed, 2 + tries_ / 16,
                [&](const NamedGraph& one) { return rough_cost(one.graph); });
  keep_cheapest(placed, 1, [&](const NamedGraph& one) { return cost(one).seconds; });
  Costed best = cost(placed.front());
  climb(best, tries_ / 4, &WorkloadSearch::swap_ranks);
  return best;
}

Graph WorkloadSearch::wire_axes(const std::vector<int>& ports) {
  Graph graph{nodes_, {}};
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    for (const std::vector<Rank>& members : axes_[i].groups) {
      const auto size = static_cast<int>(members.size());
      if (size < 2 || ports[i] == 0) continue;
      Graph& inside = group_wirings_[{size, ports[i]}];
      if (inside.nodes == 0) {
        inside = ports[i] == 1 ? ring_graph(size, 1) : search_wirings(size, ports[i]).front().graph;
      }
      for (const Edge& edge : inside.edges)
        graph.edges.push_back({members[edge[0]], members[edge[1]]});
    }
  }
  join_free_ports(graph, ports_);
  for (int i = 0, parts = count_parts(graph); parts > 1 && i < 64 * nodes_; ++i) {
    Graph next = graph;
    swap_plugs(next);
    if (count_parts(next) >= parts) continue;
    graph = std::move(next);
    parts = count_parts(graph);
  }
  return graph;
}

std::vector<Graph> WorkloadSearch::port_allocations() {
  std::vector<Graph> graphs;
  for (int first = ports_; first >= (axes_.size() > 1 ? 0 : ports_); --first) {
    const int rest = ports_ - first;
    for (int second = rest; second >= (axes_.size() > 2 ? 0 : rest); --second) {
      progress_.now(fmt::format("sharing ports among groups: {}, {}", first, second));
      Graph graph = wire_axes({first, second, rest - second});
      if (count_parts(graph) == 1) graphs.push_back(std::move(graph));
    }
  }
  keep_cheapest(graphs, 3 + tries_ / 8, [&](const Graph& graph) { return rough_cost(graph); });
  return graphs;
}

WorkloadSearch::Costed WorkloadSearch::design(std::vector<Costed> known, const Graph& general) {
  for (const Graph& graph : port_allocations()) known.push_back(cost({"", graph}));
  known.push_back(cost({"", general}));
  const auto seconds = [](const Costed& one) { return one.seconds; };
  keep_cheapest(known, 2, seconds);
  for (Costed& one : known) climb(one, tries_ / 2, &WorkloadSearch::swap_plugs);
  keep_cheapest(known, 1, seconds);
  return known.front();
}

}  // namespace meshccl::design
