// meshccl topo: shows the wiring that a job finds, and saves it as a topology file.
#include <fmt/format.h>

#include <memory>

#include "tools/command.hpp"
#include "tools/doctor/findings.hpp"
#include "tools/report/output.hpp"
#include "topology/file.hpp"

namespace meshccl::doctor {
namespace {

struct TopoOptions {
  std::string output;
  bool toml = false;
  bool json = false;
};

report::Section host_section(const Topology& topology) {
  report::Section section{"Hosts"};
  section.table.header = {"Host", "Ranks"};
  for (const Node& node : topology.nodes) {
    std::string ranks;
    for (const Seat& seat : node.seats) {
      ranks += fmt::format("{}{}", ranks.empty() ? "" : " ", seat.rank);
      if (seat.bus != kNoBus) ranks += "@" + node.buses[seat.bus].name;
    }
    if (!node.is_switch()) section.table.rows.push_back({node.name, ranks});
  }
  return section;
}

int run_topo(const TopoOptions& options) {
  report::require_one_format({options.toml, options.json}, "--toml and --json");
  const join::Examination found = join::examine();
  if (found.rank != 0) return 0;
  const Topology& topology = found.wiring.topology;
  if (!options.output.empty()) report::write_file(options.output, format_topology(topology));
  if (options.toml) {
    fmt::print("{}", format_topology(topology));
  } else if (options.json) {
    fmt::print("{}", findings_json(found, discovery::diagnose(found.survey, found.wiring,
                                                              found.settings.transport)));
  } else {
    report::Report report{"The wiring as detected", {host_section(topology)}};
    if (found.survey.hosts.size() == 1) report.sections.push_back(port_section(found));
    report.sections.push_back(cable_section(found));
    fmt::print("{}", report::to_text(report));
  }
  return 0;
}

tools::Command make_topo_command() {
  const auto options = std::make_shared<TopoOptions>();
  return {"topo",
          "Detect the wiring of a job, or this host's ports, and show or save it",
          {{"-o,--output,--save", &options->output, "Also save it as a topology file, on rank 0"},
           {"--toml", &options->toml, "Print the topology file"},
           {"--json", &options->json, "Print JSON, as doctor does"}},
          [options] { return run_topo(*options); }};
}

const tools::Registration kTopoCommand(make_topo_command);

}  // namespace
}  // namespace meshccl::doctor
