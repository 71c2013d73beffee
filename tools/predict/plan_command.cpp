// meshccl plan: which algorithm a wiring gets for one call, and why.
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>

#include "algorithms/names.hpp"
#include "algorithms/planner.hpp"
#include "algorithms/verifier.hpp"
#include "tools/command.hpp"
#include "tools/predict/assumptions.hpp"
#include "tools/predict/report_options.hpp"
#include "tools/predict/wiring_option.hpp"
#include "tools/report/report.hpp"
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
  std::string host;
  AssumptionOptions assumptions;
  std::string reduce;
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
  CostModel costs;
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
  for (const std::string& word : split_list(list)) {
    if (word.empty() || word.size() > 4 || word.find_first_not_of("0123456789") != word.npos) {
      throw std::invalid_argument("--ranks takes a list such as 0,2,3, not \"" + list + "\"");
    }
    members.push_back(std::stoi(word));
  }
  return members;
}

PlanExplanation explain_plan(const PlanArguments& arguments) {
  PlanExplanation shown;
  shown.collective = parse_collective_offering(arguments.collective, Collective::Barrier);
  if (shown.collective == Collective::Send || shown.collective == Collective::Receive) {
    throw std::invalid_argument("a send follows routes, not a plan; name a collective");
  }
  shown.element_size = size_of(parse_data_type(arguments.type));
  const std::uint64_t asked =
      shown.collective == Collective::Barrier ? 0 : parse_size(arguments.size);
  shown.topology = load_wiring_aloud(arguments.wiring, arguments.host, arguments.json);
  shown.network = std::make_shared<Network>(build_network(shown.topology));
  shown.members = listed_ranks(arguments.ranks, shown.network->ranks());

  shown.costs = arguments.assumptions.costs();
  if (!arguments.reduce.empty())
    shown.costs.reduce_kib_ns = parse_assumption("reduce", arguments.reduce);

  Planner planner(shown.network, shown.members,
                  {parse_algorithm(arguments.algorithm), arguments.reproducible, shown.costs});
  const std::uint64_t row =
      shown.element_size * blocks_in_size(shown.collective, static_cast<int>(shown.members.size()));
  const std::uint64_t elements = asked == 0 ? 0 : std::max<std::uint64_t>(1, asked / row);
  shown.bytes = elements * row;
  shown.chosen = planner.choose(shown.collective, arguments.root, elements, shown.element_size);
  verify(*shown.chosen.plan, *shown.network, shown.members);
  shown.bound = planner.bound(shown.collective, arguments.root);
  shown.best_of_each = {shown.chosen};
  for (const Choice& other :
       planner.candidates(shown.collective, arguments.root, elements, shown.element_size)) {
    const auto same = [&](const Choice& listed) {
      return listed.plan->algorithm == other.plan->algorithm;
    };
    if (std::none_of(shown.best_of_each.begin(), shown.best_of_each.end(), same)) {
      shown.best_of_each.push_back(other);
    }
  }
  return shown;
}

void print_plan_json(const PlanExplanation& shown) {
  using Json = nlohmann::ordered_json;
  const auto describe = [&](const Choice& choice) {
    return Json{{"algorithm", name_of(choice.plan->algorithm)},
                {"variant", choice.plan->variant},
                {"steps", choice.plan->steps},
                {"time_us", choice.seconds * 1e6},
                {"algbw_gbps", shown.gbps(choice)}};
  };
  Json json = {{"format", "meshccl-plan"},      {"version", 1},
               {"wiring", shown.topology.name}, {"note", shown.topology.note},
               {"ranks", shown.members.size()}, {"collective", name_of(shown.collective)},
               {"bytes", shown.bytes},          {"source", "simulated"}};
  json.update(describe(shown.chosen));
  json["busbw_gbps"] = shown.gbps(shown.chosen) *
                       bus_factor(shown.collective, static_cast<int>(shown.members.size()));
  json["bound_gbps"] = shown.members.size() == 1 ? Json() : Json(shown.bound / 1e9);
  json["bottleneck"] = shown.bottleneck();
  json["tile_bytes"] = shown.chosen.tiling.tile_elements * shown.element_size;
  json["window"] = shown.chosen.tiling.window;
  json["eager"] = shown.chosen.tiling.eager;
  json["hash"] = fmt::format("{:016x}", shown.chosen.plan->hash);
  for (const Choice& choice : shown.best_of_each) json["candidates"].push_back(describe(choice));
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_plan_table(const PlanExplanation& shown) {
  fmt::print("{}: {} of {} bytes on {} ranks\n", shown.topology.name, name_of(shown.collective),
             shown.bytes, shown.members.size());
  if (!shown.topology.note.empty()) fmt::print("{}\n", report::one_line(shown.topology.note));
  if (shown.members.size() == 1) return fmt::print("With one rank this is a copy.\n");
  fmt::print("\n  {:<9} {:<24} {:>5} {:>12} {:>14} {:>9}\n", "algorithm", "variant", "steps",
             "time (us)", "algbw (Gbit/s)", "of bound");
  for (const Choice& choice : shown.best_of_each) {
    fmt::print("{} {:<9} {:<24} {:>5} {:>12.1f} {:>14.1f} {:>8.1f}%\n",
               choice.plan == shown.chosen.plan ? '*' : ' ', name_of(choice.plan->algorithm),
               choice.plan->variant, choice.plan->steps, choice.seconds * 1e6, shown.gbps(choice),
               shown.gbps(choice) * 1e11 / shown.bound);
  }
  const Tiling& tiling = shown.chosen.tiling;
  const CostModel& costs = shown.costs;
  fmt::print("\nChosen (*) and verified: {}\n",
             tiling.eager ? "sent eagerly, as one tile"
                          : fmt::format("tiles of {} bytes, {} at a time",
                                        tiling.tile_elements * shown.element_size, tiling.window));
  fmt::print("Busiest resource: {}\nBound of the wiring: {:.1f} Gbit/s\n", shown.bottleneck(),
             shown.bound / 1e9);
  fmt::print("Simulated, assuming {} a hop, {} a relay, {} a switch, {} a frame and {} a call.\n",
             format_latency(costs.hop_ns), format_latency(costs.relay_ns),
             format_latency(costs.switch_ns), format_latency(costs.frame_ns),
             format_latency(costs.call_ns));
  if (costs.copy_byte_ns() + costs.reduce_byte_ns() == 0) return;
  fmt::print("Each KiB costs {} to send or receive, and {:.0f}ns to add.\n",
             format_latency(costs.kib_ns), 1024 * costs.reduce_byte_ns());
}

tools::Command make_plan_command() {
  const auto arguments = std::make_shared<PlanArguments>();
  std::string wirings = "A file, or a shape:";
  for (const std::string& form : shape_forms()) wirings += " " + form;
  std::vector<tools::Argument> options = {
      {"wiring", &arguments->wiring, wirings, true},
      {"-c,--collective", &arguments->collective,
       "A collective with equal counts, such as allreduce or alltoall"},
      {"-s,--size", &arguments->size, "Bytes, counted as nccl-tests counts them"},
      {"-d,--datatype", &arguments->type, "The element type"},
      {"-r,--root", &arguments->root, "The root's place in the group"},
      {"-a,--algorithm", &arguments->algorithm, "auto, ring, tree, direct or packed"},
      {"--ranks", &arguments->ranks, "Plan for a group, such as 0,2; the others relay"},
      host_argument(&arguments->host),
      {"--reproducible", &arguments->reproducible, "Only plans that sum in rank order"},
      {"--json", &arguments->json, "Print JSON"}};
  arguments->assumptions.add_arguments(options);
  options.push_back(
      {"--reduce", &arguments->reduce, "Processor time to add a KiB to a sum; else 30% of --kib"});
  return {"plan", "Explain which algorithm a wiring gets for one call, and how near its bound",
          options, [arguments] {
            const PlanExplanation explanation = explain_plan(*arguments);
            arguments->json ? print_plan_json(explanation) : print_plan_table(explanation);
            return 0;
          }};
}

const tools::Registration kPlanRegistration(make_plan_command);

}  // namespace
}  // namespace meshccl::predict
