#include "tools/design/design.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "tools/design/wiring_search.hpp"
#include "tools/design/workload_search.hpp"

namespace meshccl::design {
namespace {

void check_today(const Topology& today, int nodes) {
  const int hosts = host_graph(today).nodes;
  if (hosts > nodes) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} has {} nodes, more than --nodes {}; remove from it those that go",
                            today.name, hosts, nodes));
  }
  if (today.ranks() != hosts) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("{} has several ranks on a node; design places one on each", today.name));
  }
}

Topology without_idle_switches(Topology topology) {
  std::vector<int> cables(topology.nodes.size());
  for (const Cable& cable : topology.cables) {
    for (const CableEnd& end : cable.ends) ++cables[end.node];
  }
  std::vector<Node> kept;
  std::vector<int> index;
  for (std::size_t i = 0; i < cables.size(); ++i) {
    index.push_back(static_cast<int>(kept.size()));
    if (cables[i] > 0) kept.push_back(topology.nodes[i]);
  }
  topology.nodes = kept;
  for (Cable& cable : topology.cables) {
    for (CableEnd& end : cable.ends) end.node = index[end.node];
  }
  return topology;
}

class Designer {
 public:
  Designer(const DesignRequest& request, report::Progress& progress)
      : request_(request), nodes_(request.nodes), progress_(progress), design_{request} {}

  Design run() {
    const std::vector<FoundWiring> found = search_wirings(nodes_, request_.ports);
    if (request_.today) check_today(*request_.today, nodes_);
    Graph best = request_.workload ? for_workload(found) : for_allgather(found);
    add_fat_tree();
    design_.best.topology.name = "design";
    design_.wiring = design_.best.topology;
    if (request_.today) add_repatch(best);
    return std::move(design_);
  }

 private:
  Candidate simulate(Topology topology) {
    progress_.now("simulating " + topology.name);
    Candidate candidate{std::move(topology)};
    predict::Predictor predictor(candidate.topology, {.costs = request_.costs});
    std::vector<double> busy;
    if (request_.workload) {
      candidate.step = predictor.step(*request_.workload, nodes_, &busy);
      candidate.loads = predictor.loads(busy, candidate.step->communication);
      return candidate;
    }
    for (const std::uint64_t bytes : kDesignSizes) {
      candidate.samples.push_back(predictor.call(Collective::AllGather, bytes, &busy));
    }
    candidate.loads = predictor.loads(busy, candidate.samples.back().seconds);
    return candidate;
  }

  Candidate rate(const NamedGraph& wiring) {
    Candidate candidate = simulate(to_topology(wiring.graph, request_.speed, wiring.name));
    const GatherCost cost = gather_cost(wiring.graph);
    candidate.steps = cost.steps;
    candidate.algbw_gbps = cost.rate(nodes_) * static_cast<double>(request_.speed) / 1e9;
    return candidate;
  }

  // Today's wiring, if it is one of those that the search could have found.
  std::optional<Graph> today_as_design() const {
    if (!request_.today) return std::nullopt;
    const Graph graph = host_graph(*request_.today);
    const std::vector<int> used = degrees(graph);
    if (graph.nodes != nodes_ || count_parts(graph) > 1 ||
        *std::max_element(used.begin(), used.end()) > request_.ports) {
      return std::nullopt;
    }
    return graph;
  }

  // Small, middling and large calls count alike: the least product of their times wins.
  Graph for_allgather(const std::vector<FoundWiring>& found) {
    std::vector<Candidate>& rated = design_.others;
    std::vector<double> scores;
    for (const FoundWiring& one : found) {
      rated.push_back(rate({fmt::format("best in {} steps", one.cost.steps), one.graph}));
      scores.push_back(1);
      for (const predict::Sample& sample : rated.back().samples) scores.back() *= sample.seconds;
    }
    const auto index = std::min_element(scores.begin(), scores.end()) - scores.begin();
    FoundWiring best = found[index];
    design_.best = std::move(rated[index]);
    rated.erase(rated.begin() + index);
    if (const std::optional<Graph> today = today_as_design()) {
      const GatherCost cost = gather_cost(*today);
      if (cost.steps <= best.cost.steps && cost.time <= best.cost.time + 1e-9) {
        design_.best = rate({"", best.graph = *today});
      }
    }
    rated.push_back(rate({"ring", ring_graph(nodes_, request_.ports)}));
    const std::vector<NamedGraph> tori = torus_graphs(nodes_, request_.ports);
    const auto torus =
        std::min_element(tori.begin(), tori.end(), [&](const auto& a, const auto& b) {
          const GatherCost first = estimate_gather_cost(a.graph, nodes_);
          const GatherCost second = estimate_gather_cost(b.graph, nodes_);
          return first.steps * first.time < second.steps * second.time;
        });
    if (torus != tori.end()) rated.push_back(rate(*torus));
    return best.graph;
  }

  Graph for_workload(const std::vector<FoundWiring>& found) {
    WorkloadSearch search(*request_.workload, nodes_, request_.ports, request_.speed,
                          request_.costs, progress_);
    std::vector known = {search.place_ranks({{"ring", ring_graph(nodes_, request_.ports)}})};
    const std::vector<NamedGraph> tori = torus_graphs(nodes_, request_.ports);
    if (!tori.empty()) known.push_back(search.place_ranks(tori));
    for (const auto& one : known) design_.others.push_back(rate(one.wiring));
    WorkloadSearch::Costed best = search.design(known, found.front().graph);
    if (const std::optional<Graph> today = today_as_design()) {
      const WorkloadSearch::Costed kept = search.place_ranks({{"", *today}});
      if (kept.seconds <= 1.01 * best.seconds) best = kept;
    }
    design_.best = rate(best.wiring);
    return best.wiring.graph;
  }

  void add_fat_tree() {
    Candidate tree = simulate(fat_tree(nodes_, request_.ports, request_.speed));
    tree.steps = 1;
    tree.algbw_gbps = design_.bound_gbps();
    design_.others.push_back(std::move(tree));
  }

  void add_repatch(const Graph& best) {
    progress_.now("finding the fewest cables to move");
    Topology today = *request_.today;
    Repatch& repatch = design_.repatch.emplace(plan_repatch(today, best, request_.speed));
    // Only a workload cares which node has which rank.
    for (std::size_t i = 0, rank = today.ranks();
         !request_.workload && i < repatch.result.nodes.size(); ++i) {
      repatch.result.nodes[i].seats = i < today.nodes.size()
                                          ? today.nodes[i].seats
                                          : std::vector<Seat>{{static_cast<Rank>(rank++)}};
    }
    design_.wiring = without_idle_switches(repatch.result);
    design_.wiring.name = "re-patched";
    design_.others.push_back(simulate(design_.wiring));
    today.name = "today";
    if (today.ranks() == nodes_) design_.others.push_back(simulate(today));
  }

  const DesignRequest& request_;
  int nodes_;
  report::Progress& progress_;
  Design design_;
};

}  // namespace

double Design::bound_gbps() const {
  return static_cast<double>(request.speed) / 1e9 * request.ports * request.nodes /
         (request.nodes - 1);
}

Design design_wiring(const DesignRequest& request, report::Progress& progress) {
  return Designer(request, progress).run();
}

}  // namespace meshccl::design
