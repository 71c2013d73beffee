// meshccl plan: which algorithm a wiring gets for one call, and why.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>

#include "algorithms/names.hpp"
#include "algorithms/planner.hpp"
#include "algorithms/verifier.hpp"
#include "tools/command.hpp"
#include "topology/file.hpp"
#include "topology/shapes.hpp"
#include "topology/units.hpp"

namespace meshccl::predict {
namespace {

struct PlanArguments {
  std::string wiring;
  std::string collective = "allreduce";
  std::string size = "16M";
  std::string type = "float";
  std::string algorithm = "auto";
  std::string ranks;
  int root = 0;
  bool reproducible = false;
  bool json = false;
};

struct PlanExplanation {
  Topology topology;
  std::shared_ptr<const Network> network;
  std::vector<Rank> members;
  Collective collective = Collective::AllReduce;
  std::size_t element_size = 0;
  std::uint64_t bytes = 0;
  double bound = 0;
  Choice chosen;
  std::vector<Choice> best_of_each;

  double gbps(const Choice& choice) const {
    return static_cast<double>(bytes) * 8 / choice.seconds / 1e9;
  }
  std::string bottleneck() const {
    return members.size() == 1 ? "" : network->resources[chosen.bottleneck].name;
  }
};

std::vector<Rank> listed_ranks(const std::string& list, int ranks) {
  std::vector<Rank> members;
  if (list.empty()) {
    members.resize(ranks);
    std::iota(members.begin(), members.end(), 0);
  }
  for (std::size_t at = 0; at < list.size();) {
    const std::string word = list.substr(at, list.find(',', at) - at);
    if (word.empty() || word.size() > 4 || word.find_first_not_of("0123456789") != word.npos) {
      throw std::invalid_argument("--ranks takes a list such as 0,2,3, not \"" + list + "\"");
    }
    members.push_back(std::stoi(word));
    at += word.size() + 1;
  }
  return members;
}

PlanExplanation explain_plan(const PlanArguments& arguments) {
  PlanExplanation is;
  is.collective = parse_collective(arguments.collective);
  if (is.collective == Collective::Send || is.collective == Collective::Receive) {
    throw std::invalid_argument("a send follows routes, not a plan; name a collective");
  }
  is.element_size = size_of(parse_data_type(arguments.type));
  const std::uint64_t asked = is.collective == Collective::Barrier ? 0 : parse_size(arguments.size);
  is.topology = load_topology(arguments.wiring);
  is.network = std::make_shared<Network>(build_network(is.topology));
  is.members = listed_ranks(arguments.ranks, is.network->ranks());

  Planner planner(is.network, is.members,
                  {parse_algorithm(arguments.algorithm), arguments.reproducible});
  const std::uint64_t row =
      is.element_size * blocks_in_size(is.collective, static_cast<int>(is.members.size()));
  const std::uint64_t elements = asked == 0 ? 0 : std::max<std::uint64_t>(1, asked / row);
  is.bytes = elements * row;
  is.chosen = planner.choose(is.collective, arguments.root, elements, is.element_size);
  verify(*is.chosen.plan, *is.network, is.members);
  is.bound = planner.bound(is.collective, arguments.root);
  is.best_of_each = {is.chosen};
  for (const Choice& other :
       planner.candidates(is.collective, arguments.root, elements, is.element_size)) {
    const auto same = [&](const Choice& shown) {
      return shown.plan->algorithm == other.plan->algorithm;
    };
    if (std::none_of(is.best_of_each.begin(), is.best_of_each.end(), same)) {
      is.best_of_each.push_back(other);
    }
  }
  return is;
}

void print_plan_json(const PlanExplanation& is) {
  using Json = nlohmann::ordered_json;
  const auto describe = [&](const Choice& choice) {
    return Json{{"algorithm", name_of(choice.plan->algorithm)},
                {"variant", choice.plan->variant},
                {"steps", choice.plan->steps},
                {"time_us", choice.seconds * 1e6},
                {"algbw_gbps", is.gbps(choice)}};
  };
  Json json = {{"format", "meshccl-plan"},   {"version", 1},
               {"wiring", is.topology.name}, {"note", is.topology.note},
               {"ranks", is.members.size()}, {"collective", name_of(is.collective)},
               {"bytes", is.bytes},          {"source", "simulated"}};
  json.update(describe(is.chosen));
  json["busbw_gbps"] =
      is.gbps(is.chosen) * bus_factor(is.collective, static_cast<int>(is.members.size()));
  json["bound_gbps"] = is.members.size() == 1 ? Json() : Json(is.bound / 1e9);
  json["bottleneck"] = is.bottleneck();
  json["tile_bytes"] = is.chosen.tiling.tile_elements * is.element_size;
  json["window"] = is.chosen.tiling.window;
  json["eager"] = is.chosen.tiling.eager;
  json["hash"] = fmt::format("{:016x}", is.chosen.plan->hash);
  for (const Choice& choice : is.best_of_each) json["candidates"].push_back(describe(choice));
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_plan_table(const PlanExplanation& is) {
  fmt::print("{}: {} of {} bytes on {} ranks\n", is.topology.name, name_of(is.collective), is.bytes,
             is.members.size());
  if (!is.topology.note.empty()) fmt::print("{}\n", is.topology.note);
  if (is.members.size() == 1) return fmt::print("With one rank this is a copy.\n");
  fmt::print("\n  {:<9} {:<24} {:>5} {:>12} {:>14} {:>9}\n", "algorithm", "variant", "steps",
             "time (us)", "algbw (Gbit/s)", "of bound");
  for (const Choice& choice : is.best_of_each) {
    fmt::print("{} {:<9} {:<24} {:>5} {:>12.1f} {:>14.1f} {:>8.1f}%\n",
               choice.plan == is.chosen.plan ? '*' : ' ', name_of(choice.plan->algorithm),
               choice.plan->variant, choice.plan->steps, choice.seconds * 1e6, is.gbps(choice),
               is.gbps(choice) * 1e11 / is.bound);
  }
  const Tiling& tiling = is.chosen.tiling;
  const CostModel costs;
  fmt::print("\nChosen (*) and verified: {}\n",
             tiling.eager ? "sent eagerly, as one tile"
                          : fmt::format("tiles of {} bytes, {} at a time",
                                        tiling.tile_elements * is.element_size, tiling.window));
  fmt::print("Busiest resource: {}\nBound of the wiring: {:.1f} Gbit/s\n", is.bottleneck(),
             is.bound / 1e9);
  fmt::print("Simulated, assuming {} a hop, {} a relay, {} a switch, {} a frame and {} a call.\n",
             format_latency(costs.hop_ns), format_latency(costs.relay_ns),
             format_latency(costs.switch_ns), format_latency(costs.frame_ns),
             format_latency(costs.call_ns));
}

tools::Command make_plan_command() {
  const auto arguments = std::make_shared<PlanArguments>();
  std::string wirings = "A file, or a shape:";
  for (const std::string& form : shape_forms()) wirings += " " + form;
  return {"plan",
          "Explain which algorithm a wiring gets for one call, and how near its bound",
          {{"wiring", &arguments->wiring, wirings, true},
           {"-c,--collective", &arguments->collective, "Any collective that bench runs"},
           {"-s,--size", &arguments->size, "Bytes, counted as nccl-tests counts them"},
           {"-d,--datatype", &arguments->type, "The element type"},
           {"-r,--root", &arguments->root, "The root's place in the group"},
           {"-a,--algorithm", &arguments->algorithm, "auto, ring, tree, direct or packed"},
           {"--ranks", &arguments->ranks, "Plan for a group, such as 0,2; the others relay"},
           {"--reproducible", &arguments->reproducible, "Only plans that sum in rank order"},
           {"--json", &arguments->json, "Print JSON"}},
          [arguments] {
            const PlanExplanation explanation = explain_plan(*arguments);
            arguments->json ? print_plan_json(explanation) : print_plan_table(explanation);
            return 0;
          }};
}

const tools::Registration kPlanRegistration(make_plan_command);

}  // namespace
}  // namespace meshccl::predict
