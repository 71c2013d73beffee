// meshccl cables: what to plug in and configure for a wiring.
#include <fmt/format.h>

#include <memory>
#include <meshccl/error.hpp>

#include "tools/cables/cabling.hpp"
#include "tools/cables/routes.hpp"
#include "tools/command.hpp"
#include "tools/predict/report_options.hpp"
#include "tools/predict/wiring_option.hpp"
#include "tools/report/output.hpp"
#include "tools/report/pictures.hpp"
#include "topology/file.hpp"
#include "topology/shapes.hpp"

namespace meshccl::cables {
namespace {

struct CablesOptions {
  std::string wiring, folder, devices, host;
  CablingOptions cabling;
  bool json = false, csv = false, toml = false, dot = false, svg = false;
};

std::string write_cabling(const Cabling& cabling, const CablesOptions& options) {
  const std::string prefix = options.folder + '/';
  report::make_folder(options.folder);
  report::write_file(prefix + "cables.csv", report::to_csv(cable_table(cabling)));
  report::write_file(prefix + "wiring.toml", format_topology(cabling.devices));
  report::write_file(prefix + "wiring.svg", report::wiring_svg(cabling.labelled));
  const auto files = netplan_files(cabling, options.cabling);
  // Netplan warns of a file that others can read.
  for (const auto& file : files) report::write_file(prefix + file.name, file.text, true);
  return fmt::format(
      "Wrote cables.csv, wiring.toml, wiring.svg and {} netplan files to {}; nothing is applied. "
      "Copy each node's file to /etc/netplan/60-meshccl.yaml and run `sudo netplan try`. Then "
      "`meshccl doctor --expect wiring.toml` checks the cables.",
      files.size(), options.folder);
}

std::string in_chosen_form(const Topology& topology, const Cabling& cabling,
                           const CablesOptions& options) {
  if (options.json) return to_json(cabling);
  if (options.toml) return format_topology(topology);
  if (options.dot) return report::wiring_dot(topology);
  if (options.svg) return report::wiring_svg(topology);
  const report::Table table = cable_table(cabling);
  if (options.csv) return report::to_csv(table);
  return report::to_text({"Cables of " + topology.name, {{"", {}, {}, table}}});
}

int show_cables(CablesOptions& options) {
  report::require_one_format({options.json, options.csv, options.toml, options.dot, options.svg},
                             "--json, --csv, --toml, --dot and --svg");
  if (options.cabling.routes && options.folder.empty()) {
    throw Error(ErrorCode::InvalidArgument,
                "--routes adds to the netplan files; give --out FOLDER");
  }
  options.cabling.devices = predict::split_list(options.devices);
  const Topology topology = predict::load_wiring_aloud(options.wiring, options.host, true);
  // The named wirings of Sparks need no --host, unless the user has changed them or their devices.
  const bool of_sparks = options.host.empty() && options.devices.empty() &&
                         is_spark_shape(options.wiring) &&
                         options.wiring.find('+') == std::string::npos;
  if (of_sparks) options.host = "spark";
  if (!options.host.empty()) options.cabling.host = &find_host_profile(options.host);
  const Cabling cabling = plan_cabling(
      of_sparks ? with_host_profile(topology, *options.cabling.host) : topology, options.cabling);
  std::vector<std::string> notes;
  if (!options.folder.empty()) {
    notes.push_back(write_cabling(cabling, options));
    if (options.cabling.routes) {
      notes.push_back(write_routing_files(cabling, options.cabling.range, options.folder + '/'));
    }
    if (cabling.guessed_devices) {
      notes.emplace_back(
          "Ports without a device name are called eth0, eth1 and so on; give "
          "the real names with --devices.");
    } else if (options.cabling.host != nullptr) {
      notes.emplace_back(
          "Twins answer ARP for each other, so also run on each node: sudo sysctl -w "
          "net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2");
    }
  }
  fmt::print("{}", in_chosen_form(topology, cabling, options));
  std::fflush(stdout);
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", report::one_line(note));
  return 0;
}

tools::Command make_cables_command() {
  const auto options = std::make_shared<CablesOptions>();
  return {
      "cables",
      "List a wiring's cables and addresses, draw it, or write its netplan files",
      {{"wiring", &options->wiring, "A shape, topology file, cable table or MLX hostfile", true},
       {"-o,--out", &options->folder, "Write the table, a picture and netplan files here"},
       predict::host_argument(&options->host),
       {"--range", &options->cabling.range, "The IPv4 range that addresses come from"},
       {"--devices", &options->devices,
        "Each node's devices in order (enp1s0,enp2s0), or by label (Port 1=enp1s0,...)"},
       {"--mtu", &options->cabling.mtu, "The MTU in the netplan files"},
       {"--routes", &options->cabling.routes,
        "Also route IP between all nodes, for a cluster with no other network"},
       {"--json", &options->json, "Print the table as JSON"},
       {"--csv", &options->csv, "Print the table as CSV"},
       {"--toml", &options->toml, "Print the wiring as a topology file"},
       {"--dot", &options->dot, "Print the wiring for Graphviz"},
       {"--svg", &options->svg, "Print a picture of the wiring"}},
      [options] { return show_cables(*options); }};
}

const tools::Registration kCablesCommand(make_cables_command);

}  // namespace
}  // namespace meshccl::cables
