// meshccl design: the best wiring for so many nodes and ports.
#include "tools/design/design.hpp"

#include <memory>
#include <meshccl/error.hpp>

#include "tools/command.hpp"
#include "tools/predict/assumptions.hpp"
#include "tools/predict/report_options.hpp"
#include "tools/predict/wiring_option.hpp"
#include "topology/file.hpp"
#include "topology/units.hpp"

namespace meshccl::design {
namespace {

struct DesignOptions {
  int nodes = 0, ports = 0;
  std::string speed, workload, from, save;
  predict::AssumptionOptions assumptions;
  predict::ReportOptions output;
};

// What the user leaves out is taken from today's wiring.
DesignRequest design_request(const DesignOptions& options) {
  DesignRequest request{options.nodes, options.ports, 100 * kGigabit, options.assumptions.costs()};
  if (!options.workload.empty()) request.workload = predict::load_workload(options.workload);
  if (!options.from.empty()) {
    const Topology& today = request.today.emplace(
        predict::load_wiring_aloud(options.from, "", options.output.is_for_programs()));
    if (request.nodes == 0) request.nodes = today.ranks();
    if (request.ports == 0) request.ports = most_ports(today);
    if (const Speed usual = usual_speed(today); usual != 0) request.speed = usual;
  } else if (options.nodes == 0 || options.ports == 0) {
    throw Error(ErrorCode::InvalidArgument,
                "give --nodes (2 or more) and --ports (1 or more), or --from today's wiring");
  }
  if (!options.speed.empty()) request.speed = parse_speed(options.speed);
  return request;
}

int show_design(const DesignOptions& options) {
  options.output.check();
  report::Progress progress;
  const Design design = design_wiring(design_request(options), progress);
  options.output.show(design, design_report(design), design_table(design));
  if (!options.save.empty()) report::write_file(options.save, format_topology(design.wiring));
  return 0;
}

tools::Command make_design_command() {
  const auto options = std::make_shared<DesignOptions>();
  tools::Command command{
      "design",
      "Find the best wiring for so many nodes and ports",
      {{"--nodes", &options->nodes, "How many nodes"},
       {"--ports", &options->ports, "How many ports each has"},
       {"--speed", &options->speed, "Each port's speed; 100G, or today's, if left out"},
       {"--workload", &options->workload,
        "Design for this job: a file, tp-decode, dp-train or tp2-dp"},
       {"--from", &options->from, "Today's wiring; lists the fewest cables to move"},
       {"--save", &options->save, "Write the design to this topology file"}},
      [options] { return show_design(*options); }};
  options->output.add_arguments(command.arguments);
  options->assumptions.add_arguments(command.arguments);
  return command;
}

const tools::Registration kDesignCommand(make_design_command);

}  // namespace
}  // namespace meshccl::design
