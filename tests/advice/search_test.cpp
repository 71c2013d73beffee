#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/catch.hpp"
#include "tools/design/repatch.hpp"
#include "tools/design/wiring_search.hpp"
#include "topology/shapes.hpp"
#include "topology/units.hpp"

using namespace meshccl;

namespace {

design::Graph shape_graph(const std::string& shape) {
  return design::host_graph(make_shape(shape));
}

bool fits_ports(const design::Graph& graph, int ports) {
  const std::vector<int> used = design::degrees(graph);
  return design::count_parts(graph) == 1 && *std::max_element(used.begin(), used.end()) <= ports &&
         std::none_of(graph.edges.begin(), graph.edges.end(),
                      [](design::Edge e) { return e[0] == e[1]; });
}

std::multiset<design::Edge> edges_as(const design::Graph& graph, const std::vector<int>& number) {
  std::multiset<design::Edge> edges;
  for (const design::Edge& edge : graph.edges) {
    edges.insert(
        {std::min(number[edge[0]], number[edge[1]]), std::max(number[edge[0]], number[edge[1]])});
  }
  return edges;
}

std::vector<int> in_order(int count) {
  std::vector<int> number(count);
  std::iota(number.begin(), number.end(), 0);
  return number;
}

int most_kept_by_trying_all(const design::Graph& today, const design::Graph& target) {
  std::vector<int> number = in_order(target.nodes);
  const std::multiset<design::Edge> wanted = edges_as(target, number);
  std::size_t most = 0;
  do {
    const std::multiset<design::Edge> have = edges_as(today, number);
    std::vector<design::Edge> both;
    std::set_intersection(have.begin(), have.end(), wanted.begin(), wanted.end(),
                          std::back_inserter(both));
    most = std::max(most, both.size());
  } while (std::next_permutation(number.begin(), number.end()));
  return static_cast<int>(most);
}

}  // namespace

TEST_CASE("the fewest-step allgather costs what it does on paper") {
  const std::tuple<const char*, int, double> cases[] = {{"mesh:5", 1, 1},
                                                        {"ring:4", 2, 1.5},
                                                        {"ring:7", 3, 3},
                                                        {"line:4", 3, 3},
                                                        {"star:5", 2, 1 + 3},
                                                        {"pair:4", 1, 0.25},
                                                        {"hypercube:3", 3, 7.0 / 3},
                                                        {"torus:3x3", 2, 2},
                                                        {"circulant:12:2,3", 2, 2.75},
                                                        {"hypercube:7", 7, 127.0 / 7}};
  for (const auto& one : cases) {
    CAPTURE(std::get<0>(one));
    const design::GatherCost cost = design::gather_cost(shape_graph(std::get<0>(one)));
    CHECK(cost.steps == std::get<1>(one));
    CHECK(cost.time == Approx(std::get<2>(one)));
  }
  CHECK(design::gather_cost({4, {{0, 1}, {2, 3}}}).steps == 0);
}

TEST_CASE("four ports allgather on 6 to 13 nodes in two steps at full rate") {
  for (int nodes = 6; nodes <= 13; ++nodes) {
    const std::vector<design::FoundWiring> found = design::search_wirings(nodes, 4);
    REQUIRE(found.size() == 1);
    CHECK(fits_ports(found[0].graph, 4));
    CHECK(found[0].cost.steps == 2);
    CHECK(found[0].cost.time == Approx((nodes - 1) / 4.0));
  }
}

TEST_CASE("each further step that is offered buys bandwidth, with every port in use") {
  for (const auto& size :
       {design::Edge{2, 1}, {2, 5}, {3, 3}, {4, 4}, {5, 3}, {9, 2}, {10, 3}, {5, 8}}) {
    CAPTURE(size[0], size[1]);
    design::GatherCost before{0, 1e9};
    for (const design::FoundWiring& one : design::search_wirings(size[0], size[1])) {
      CHECK(fits_ports(one.graph, size[1]));
      CHECK(static_cast<int>(one.graph.edges.size()) == size[0] * size[1] / 2);
      CHECK(one.cost.steps > before.steps);
      CHECK(one.cost.time < before.time);
      before = one.cost;
    }
    CHECK(before.steps > 0);
  }
  CHECK(design::search_wirings(4, 4).size() == 2);
  CHECK_THROWS_WITH(design::search_wirings(3, 1), has_text("too few ports"));
  CHECK_THROWS_WITH(design::search_wirings(257, 4), has_text("from 2 to 256"));
}

TEST_CASE("the usual wirings have no more ports than the design") {
  for (const auto& size : {design::Edge{6, 3}, {6, 4}, {7, 3}, {12, 5}, {64, 4}, {64, 6}}) {
    CHECK(fits_ports(design::ring_graph(size[0], size[1]), size[1]));
    for (const design::NamedGraph& torus : design::torus_graphs(size[0], size[1])) {
      CHECK(fits_ports(torus.graph, size[1]));
      CHECK(static_cast<int>(torus.graph.edges.size()) >= size[0] * (size[1] - 1) / 2);
    }
    const Topology tree = design::fat_tree(size[0], size[1], kGigabit);
    std::vector<int> ports(tree.nodes.size());
    for (const Cable& cable : tree.cables) {
      for (const CableEnd& end : cable.ends) ++ports[end.node];
    }
    CHECK(ports[0] == size[1]);
    CHECK(*std::max_element(ports.begin(), ports.end()) <= 64);
  }
  CHECK(design::torus_graphs(7, 4).empty());
}

TEST_CASE("re-patching reaches the target, and keeps as many cables as any assignment could") {
  for (int seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const Topology today =
        make_shape("random:" + std::to_string(5 + seed % 2) + ":" + std::to_string(seed));
    const design::Graph target = shape_graph("random:6:" + std::to_string(100 + seed));
    const design::Repatch repatch = design::plan_repatch(today, target, kGigabit);
    CHECK(repatch.proven);
    CHECK(repatch.kept == most_kept_by_trying_all(design::host_graph(today), target));
    std::vector<int> ranks;
    for (const Node& node : repatch.result.nodes) ranks.push_back(node.seats[0].rank);
    CHECK(edges_as(design::host_graph(repatch.result), ranks) == edges_as(target, in_order(6)));
    std::multiset<design::Edge> cables = edges_as(design::host_graph(today), in_order(6));
    const auto edge = [](const std::array<CableEnd, 2>& ends) {
      return design::Edge{std::min(ends[0].node, ends[1].node),
                          std::max(ends[0].node, ends[1].node)};
    };
    for (const design::Patch& patch : repatch.patches) {
      if (patch.from) cables.extract(edge(*patch.from));
      if (patch.to) cables.insert(edge(*patch.to));
    }
    CHECK(cables == edges_as(design::host_graph(repatch.result), in_order(6)));
    CHECK(repatch.patches.size() ==
          std::max(today.cables.size(), target.edges.size()) - repatch.kept);
  }
}

TEST_CASE("the same wiring under other names needs no re-patching") {
  const design::Graph target = design::search_wirings(16, 4).front().graph;
  design::Graph shuffled = target;
  for (design::Edge& edge : shuffled.edges) edge = {edge[0] * 7 % 16, edge[1] * 7 % 16};
  CHECK(design::plan_repatch(design::to_topology(shuffled, kGigabit, ""), target, kGigabit)
            .patches.empty());
}

TEST_CASE("a moved cable takes a freed port, with its twin") {
  Topology today = make_shape("ring:4+cables=2");
  for (std::size_t i = 0; i < today.cables.size(); ++i) {
    today.cables[i].twin = std::to_string(i % 4);
    today.cables[i].ends[0].port = "out" + std::to_string(i / 4);
    today.cables[i].ends[1].port = "in" + std::to_string(i / 4);
  }
  CHECK(design::most_ports(today) == 2);
  const design::Repatch repatch = design::plan_repatch(today, {4, {{0, 1}, {1, 2}, {2, 0}, {2, 3}}},
                                                       design::usual_speed(today));
  REQUIRE(repatch.patches.size() == 1);
  CHECK(repatch.patches[0].action() == std::string("move"));
  std::set<std::pair<int, std::string>> ports;
  for (const Cable& cable : repatch.result.cables) {
    for (const CableEnd& end : cable.ends)
      CHECK((end.port.empty() || ports.emplace(end.node, end.port).second));
  }
}
