// meshccl lab: runs a command on every node of a wiring made of network namespaces.
#include "tools/lab/lab.hpp"

#include <fmt/format.h>

#include <memory>
#include <meshccl/error.hpp>

#include "tools/command.hpp"
#include "tools/lab/namespaces.hpp"
#include "topology/file.hpp"

namespace meshccl::lab {
namespace {

// Every lab has a network of its own, so one port serves all.
constexpr int kLabRootPort = 29500;

struct LabOptions {
  std::string wiring;
  double slowdown = 400;
  bool unlimited = false, routes = false, per_host = false, once = false;
  std::string setup;
  launch::FailurePolicy policy;
  std::vector<std::string> command;
};

std::string root_address(const Layout& layout) {
  return layout.management_port(layout.hosts.front()).address;
}

std::vector<launch::Process> process_per_rank(const Lab& lab, const LabOptions& options) {
  const Layout& layout = lab.layout();
  std::vector<launch::Process> processes(layout.topology.ranks());
  for (const int host : layout.hosts) {
    const std::vector<Seat>& seats = layout.topology.nodes[host].seats;
    for (std::size_t local = 0; local < seats.size(); ++local) {
      const Rank rank = seats[local].rank;
      launch::Process& process = processes.at(rank) = lab.on_host(host, options.command);
      process.label = fmt::format("rank {} on {}", rank, layout.name_of(host));
      process.environment.merge(launch::rank_environment(
          rank, processes.size(), local, seats.size(), root_address(layout), kLabRootPort));
    }
  }
  return processes;
}

// For commands that start the ranks themselves, and so must inherit no rank.
std::vector<launch::Process> process_per_host(const Lab& lab,
                                              const std::vector<std::string>& command) {
  launch::Environment job =
      launch::rank_environment(0, 0, 0, 0, root_address(lab.layout()), kLabRootPort);
  for (auto& [name, value] : job) {
    if (!name.starts_with("MASTER_")) value.reset();
  }
  std::vector<launch::Process> processes;
  for (const int host : lab.layout().hosts) {
    processes.push_back(lab.on_host(host, command));
    processes.back().environment.insert(job.begin(), job.end());
  }
  return processes;
}

int run_in_lab(const Lab& lab, const LabOptions& options) {
  if (!options.setup.empty()) {
    std::vector<launch::Process> setups = process_per_host(lab, {"sh", "-ec", options.setup});
    for (launch::Process& process : setups) process.label = "--setup on " + process.label;
    if (const int status = launch::run_job(setups, {.grace_seconds = 0}); status != 0)
      return status;
  }
  if (!options.per_host && !options.once) {
    return launch::run_job(process_per_rank(lab, options), options.policy, Lab::record_rank);
  }
  std::vector<launch::Process> processes = process_per_host(lab, options.command);
  if (options.once) processes.resize(1);
  return launch::run_job(processes, options.policy);
}

int start_lab(const LabOptions& options) {
  if (!(options.slowdown >= 1 && options.slowdown <= 1e6)) {
    throw Error(ErrorCode::InvalidArgument,
                "--slowdown must be from 1 to 1000000; --unlimited lifts the limits");
  }
  if (options.per_host && options.once) {
    throw Error(ErrorCode::InvalidArgument, "give only one of --per-host and --once");
  }
  Topology topology = load_topology(options.wiring);
  if (!topology.note.empty()) fmt::print(stderr, "meshccl lab: {}\n", topology.note);
  if (!options.unlimited) topology = slow_down(std::move(topology), options.slowdown);
  Layout layout = make_layout(std::move(topology));
  run_in_new_lab([&] {
    return run_in_lab(Lab::build(std::move(layout), {!options.unlimited, options.routes}), options);
  });
}

tools::Command make_lab_command() {
  const auto options = std::make_shared<LabOptions>();
  tools::Command command{
      "lab",
      "Run a command on each node of a wiring, in rate-limited network namespaces",
      {{"wiring", &options->wiring, "A shape, such as ring:4, or a topology file", true},
       {"command", &options->command, "The command, after --", true},
       {"--slowdown", &options->slowdown, "Cables run this many times slower than the wiring says"},
       {"--unlimited", &options->unlimited, "Cables run as fast as the processor allows"},
       {"--setup", &options->setup, "A shell command to run on each host before the job"},
       {"--routes", &options->routes,
        "Give each host a /32, routes and forwarding, as other libraries need"},
       {"--per-host", &options->per_host, "Run the command once on each host, as for torchrun"},
       {"--once", &options->once, "Run the command only on the first host, as for mpirun"}},
      [options] { return start_lab(*options); }};
  options->policy.add_arguments(command.arguments);
  return command;
}

const tools::Registration kLabCommand(make_lab_command);

}  // namespace
}  // namespace meshccl::lab
