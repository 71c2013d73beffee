#include <fmt/format.h>

#include <algorithm>

#include "tools/design/design.hpp"
#include "tools/predict/assumptions.hpp"
#include "tools/report/pictures.hpp"
#include "topology/units.hpp"

namespace meshccl::design {
namespace {

std::vector<const Candidate*> all_candidates(const Design& design) {
  std::vector<const Candidate*> all = {&design.best};
  for (const Candidate& other : design.others) all.push_back(&other);
  return all;
}

// The cells that both the terminal and CSV start a row with.
std::vector<std::string> candidate_cells(const Candidate& one) {
  const auto& nodes = one.topology.nodes;
  return {one.topology.name, std::to_string(physical_cables(one.topology).size()),
          std::to_string(std::count_if(nodes.begin(), nodes.end(),
                                       [](const Node& node) { return node.is_switch(); })),
          one.steps > 0 ? std::to_string(one.steps) : "",
          one.steps > 0 ? report::show_number(one.algbw_gbps) : ""};
}

std::string design_verdict(const Design& design) {
  const Candidate& best = design.best;
  if (!best.step) {
    return fmt::format(
        "The design can allgather in {} step{} at {} Gbit/s, {:.0f}% of what its ports allow.",
        best.steps, best.steps == 1 ? "" : "s", report::show_number(best.algbw_gbps),
        100 * best.algbw_gbps / design.bound_gbps());
  }
  return fmt::format("On the design a step is predicted to take {}, with {} in calls.",
                     report::show_seconds(best.step->total),
                     report::show_seconds(best.step->communication));
}

report::Section candidates_section(const Design& design) {
  const std::optional<predict::Workload>& workload = design.request.workload;
  report::Section section{"Beside other wirings of the same ports (predicted)"};
  section.table.header = {"wiring", "cables", "switches", "steps", "Gbit/s"};
  section.text = {
      "Steps and Gbit/s are those of the allgather with the fewest steps. The times are simulated "
      "for meshccl's own plans. " +
      (workload ? predict::describe_step(*workload) : "Each is one allgather.")};
  if (workload) {
    section.table.header.insert(section.table.header.end(), {"in calls", "step"});
  } else {
    for (const std::uint64_t bytes : kDesignSizes)
      section.table.header.push_back(report::show_bytes(bytes));
  }
  for (const Candidate* one : all_candidates(design)) {
    std::vector<std::string>& cells = section.table.rows.emplace_back(candidate_cells(*one));
    for (const predict::Sample& sample : one->samples)
      cells.push_back(report::show_seconds(sample.seconds));
    if (one->step) {
      cells.push_back(report::show_seconds(one->step->communication));
      cells.push_back(report::show_seconds(one->step->total));
    }
    section.figures.push_back(report::wiring_figure(one->topology, one->loads.cables,
                                                    "Predicted load; darker is busier."));
  }
  if (torus_graphs(design.request.nodes, design.request.ports).empty()) {
    section.text.emplace_back("No torus has this many nodes and ports.");
  }
  return section;
}

report::Section neighbours_section(const Design& design) {
  const Topology& wiring = design.wiring;
  std::vector<std::string> peers(wiring.nodes.size());
  for (const std::vector<int>& twins : physical_cables(wiring)) {
    const auto& ends = wiring.cables[twins[0]].ends;
    for (const int side : {0, 1}) {
      std::string& list = peers[ends[side].node];
      list += (list.empty() ? "" : ", ") + wiring.nodes[ends[1 - side].node].name;
    }
  }
  report::Section section{"The design", {}, {}, {{"node", "rank", "cabled to"}}};
  for (std::size_t i = 0; i < peers.size(); ++i) {
    const Node& node = wiring.nodes[i];
    if (node.is_switch()) continue;
    section.table.rows.push_back({node.name, std::to_string(node.seats[0].rank), peers[i]});
  }
  return section;
}

report::Section repatch_section(const Repatch& repatch) {
  report::Section section{"Re-patching", {}, {}, {{"", "unplug", "plug in"}}};
  section.text = {fmt::format(
      "{} cables stay and {} change; that is the fewest {}.", repatch.kept, repatch.patches.size(),
      repatch.proven ? "that give this design" : "found, and there may be fewer")};
  const auto show = [&](const std::optional<std::array<CableEnd, 2>>& ends) {
    std::string text;
    for (int side = 0; ends && side < 2; ++side) {
      const CableEnd& end = (*ends)[side];
      text += fmt::format("{}{}{}{}", side == 0 ? "" : " - ", repatch.result.nodes[end.node].name,
                          end.port.empty() ? "" : ":", end.port);
    }
    return text;
  };
  for (const Patch& patch : repatch.patches) {
    section.table.rows.push_back({patch.action(), show(patch.from), show(patch.to)});
  }
  return section;
}

}  // namespace

report::Report design_report(const Design& design) {
  const DesignRequest& request = design.request;
  report::Report report{fmt::format("{} nodes with {} port{} of {}{}", request.nodes, request.ports,
                                    request.ports == 1 ? "" : "s", format_speed(request.speed),
                                    request.workload ? ", for " + request.workload->name : "")};
  report.sections.push_back({"", {design_verdict(design)}});
  if (request.today && !request.today->note.empty()) {
    report.sections[0].text.push_back(request.today->name + ": " + request.today->note);
  }
  report.sections.push_back(candidates_section(design));
  report.sections.push_back(neighbours_section(design));
  if (design.repatch) report.sections.push_back(repatch_section(*design.repatch));
  report.sections.push_back({"Assumptions", {predict::show_assumptions(request.costs)}});
  return report;
}

report::Table design_table(const Design& design) {
  report::Table table{{"wiring", "cables", "switches", "steps", "algbw_gbps"}};
  for (const predict::Sample& sample : design.best.samples) {
    table.header.push_back(fmt::format("predicted_us_at_{}", sample.bytes));
  }
  if (design.best.step) table.header.emplace_back("predicted_step_us");
  for (const Candidate* one : all_candidates(design)) {
    std::vector<std::string>& cells = table.rows.emplace_back(candidate_cells(*one));
    for (const predict::Sample& sample : one->samples)
      cells.push_back(report::show_number(sample.seconds * 1e6));
    if (one->step) cells.push_back(report::show_number(one->step->total * 1e6));
  }
  return table;
}

}  // namespace meshccl::design
