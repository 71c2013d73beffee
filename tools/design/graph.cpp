#include "tools/design/graph.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "topology/disjoint_sets.hpp"

namespace meshccl::design {
namespace {

// Lays `cables` cables a node along one side: a ring with an odd count takes its last as a
// matching.
void add_side(Graph& graph, int side, int stride, int cables) {
  for (int node = 0; node < graph.nodes; ++node) {
    const int place = node / stride % side;
    const int next = node + ((place + 1) % side - place) * stride;
    const int matched = cables % 2 == 1 && place % 2 == 0 && place + 1 < side ? 1 : 0;
    graph.edges.insert(graph.edges.end(), cables / 2 + matched, {node, next});
  }
}

// Nothing if the ports are too few.
Graph torus_of(int nodes, const std::vector<int>& sides, int ports) {
  std::vector<int> cables(sides.size());
  for (bool first = true, spent = true; spent; first = false) {
    spent = false;
    for (std::size_t i = 0; i < sides.size(); ++i) {
      const int need = sides[i] == 2 || (!first && ports == 1) ? 1 : 2;
      if (need > ports && first) return {};
      if (need > ports) continue;
      ports -= need;
      cables[i] += need;
      spent = true;
    }
  }
  Graph graph{nodes, {}};
  int stride = 1;
  for (std::size_t i = 0; i < sides.size(); stride *= sides[i++]) {
    add_side(graph, sides[i], stride, cables[i]);
  }
  return graph;
}

}  // namespace

std::vector<int> degrees(const Graph& graph) {
  std::vector<int> degree(graph.nodes);
  for (const Edge& edge : graph.edges) {
    for (const int node : edge) ++degree[node];
  }
  return degree;
}

int count_parts(const Graph& graph) {
  DisjointSets sets(graph.nodes);
  int parts = graph.nodes;
  for (const Edge& edge : graph.edges) parts -= sets.join(edge[0], edge[1]) ? 1 : 0;
  return parts;
}

void join_free_ports(Graph& graph, int ports) {
  std::vector<int> degree = degrees(graph);
  while (true) {
    const auto from =
        static_cast<int>(std::min_element(degree.begin(), degree.end()) - degree.begin());
    if (degree[from] >= ports) return;
    std::vector<int> shared(graph.nodes);
    for (const Edge& edge : graph.edges) {
      if (edge[0] == from || edge[1] == from) ++shared[edge[0] + edge[1] - from];
    }
    int to = -1;
    for (int k = 0; k < graph.nodes; ++k) {
      const int node = (from + graph.nodes / 2 + k) % graph.nodes;
      if (node == from || degree[node] >= ports) continue;
      if (to < 0 || std::pair(degree[node], shared[node]) < std::pair(degree[to], shared[to])) {
        to = node;
      }
    }
    if (to < 0) return;
    graph.edges.push_back({from, to});
    ++degree[from];
    ++degree[to];
  }
}

void sort_edges(Graph& graph) {
  for (Edge& edge : graph.edges) std::sort(edge.begin(), edge.end());
  std::sort(graph.edges.begin(), graph.edges.end());
}

Topology to_topology(const Graph& graph, Speed speed, const std::string& name) {
  Topology topology{name};
  for (int i = 0; i < graph.nodes; ++i) topology.nodes.push_back({fmt::format("n{}", i), {{i}}});
  for (const Edge& edge : graph.edges) topology.cables.push_back({{{{edge[0]}, {edge[1]}}}, speed});
  return topology;
}

Graph ring_graph(int nodes, int ports) {
  Graph graph{nodes, {}};
  add_side(graph, nodes, 1, ports);
  return graph;
}

std::vector<NamedGraph> torus_graphs(int nodes, int ports) {
  std::vector<NamedGraph> tori;
  const auto add = [&](const std::vector<int>& sides) {
    NamedGraph torus{fmt::format("torus {}", fmt::join(sides, "x")), torus_of(nodes, sides, ports)};
    if (torus.graph.nodes > 0) tori.push_back(std::move(torus));
  };
  for (int a = 2; a < nodes; ++a) {
    if (nodes % a != 0) continue;
    add({a, nodes / a});
    for (int b = 2; b < nodes / a; ++b) {
      if (nodes / a % b == 0) add({a, b, nodes / a / b});
    }
  }
  return tori;
}

Topology fat_tree(int nodes, int ports, Speed speed) {
  constexpr int kRadix = 64;
  Topology topology = to_topology({nodes, {}}, speed, "fat tree");
  const int per_leaf = nodes * ports <= kRadix ? nodes : kRadix / 2 / ports;
  const int leaves = (nodes + per_leaf - 1) / per_leaf;
  const int uplinks = leaves == 1 ? 0 : per_leaf * ports;
  int spines = std::min(uplinks, (leaves * uplinks + kRadix - 1) / kRadix);
  while (spines > 0 && uplinks % spines != 0) ++spines;
  for (int i = 0; i < leaves; ++i) topology.nodes.push_back({fmt::format("leaf{}", i)});
  for (int i = 0; i < spines; ++i) topology.nodes.push_back({fmt::format("spine{}", i)});
  for (int i = 0; i < nodes * ports; ++i) {
    topology.cables.push_back({{{{i / ports}, {nodes + i / ports / per_leaf}}}, speed});
  }
  for (int i = 0; i < leaves * uplinks; ++i) {
    topology.cables.push_back({{{{nodes + i / uplinks}, {nodes + leaves + i % spines}}}, speed});
  }
  return topology;
}

}  // namespace meshccl::design
