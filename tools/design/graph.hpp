// Wirings of equal nodes and equal cables, as the searches see them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl::design {

inline constexpr int kMaxPorts = 16;

using Edge = std::array<int, 2>;

struct Graph {
  int nodes = 0;
  std::vector<Edge> edges;
};

struct NamedGraph {
  std::string name;
  Graph graph;
};

std::vector<int> degrees(const Graph& graph);
/// 1 if it is connected.
int count_parts(const Graph& graph);
/// Cables the ports that are still free, as far as they pair up, to the least cabled peers.
void join_free_ports(Graph& graph, int ports);
/// Lower node first, and sorted.
void sort_edges(Graph& graph);
Topology to_topology(const Graph& graph, Speed speed, const std::string& name);

/// A ring that spends all its ports on its two neighbours.
Graph ring_graph(int nodes, int ports);
/// Every torus of two or three sides, in every order, that `ports` allow. Spare ports double it.
std::vector<NamedGraph> torus_graphs(int nodes, int ports);
/// Each port on a non-blocking fabric of 64-port switches.
Topology fat_tree(int nodes, int ports, Speed speed);

}  // namespace meshccl::design
