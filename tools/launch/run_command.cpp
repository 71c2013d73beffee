// meshccl run: starts the ranks of a job, on this host or on several.
#include <fmt/format.h>

#include <charconv>
#include <memory>
#include <meshccl/error.hpp>

#include "tools/command.hpp"
#include "tools/launch/remote_job.hpp"
#include "tools/launch/root_address.hpp"
#include "tools/launch/variables.hpp"
#include "topology/import/text.hpp"
#include "topology/topology.hpp"

namespace meshccl::launch {
namespace {

struct RunOptions {
  std::string ranks;
  std::vector<std::string> hosts, hostfiles;
  std::string rsh;
  std::vector<std::string> exported;
  StandIns stand_ins;
  bool no_labels = false;
  FailurePolicy policy;
  std::vector<std::string> command;
};

int run_locally(const RunOptions& options, int size) {
  const int port = choose_root_port();
  ::setenv("MESHCCL_TOKEN", fresh_token().c_str(), 0);
  std::vector<Process> processes;
  processes.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    Environment variables = rank_environment(rank, size, rank, size, "127.0.0.1", port);
    if (options.stand_ins.nccl) overlay(variables, nccl_job_variables("127.0.0.1", port, size));
    overlay(variables, exported_variables(options.exported));
    load_stand_ins(options.stand_ins, variables);
    processes.push_back({fmt::format("rank {}", rank), options.command, variables});
  }
  return run_job(processes, options.policy);
}

HostList read_hosts(const RunOptions& options) {
  if (options.hostfiles.size() + (options.hosts.empty() ? 0 : 1) > 1) {
    throw Error(ErrorCode::InvalidArgument, "give either --hosts or one --hostfile");
  }
  if (!options.hostfiles.empty()) {
    return parse_hostfile(read_text_file(options.hostfiles.front()), options.hostfiles.front());
  }
  std::string all;
  for (const std::string& list : options.hosts) all += list + ",";
  return parse_hosts(all);
}

int run_on_hosts(const RunOptions& options, std::optional<int> ranks) {
  const HostList hosts = read_hosts(options);
  Environment exported = exported_variables(hosts.variables);
  overlay(exported, exported_variables(options.exported));
  return run_remote_job({place_ranks(hosts, ranks), options.command, exported, hosts.first_address,
                         options.rsh, options.policy, options.stand_ins, !options.no_labels});
}

std::optional<int> parse_ranks(const std::string& text) {
  if (text.empty()) return std::nullopt;
  int ranks = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, ranks).ptr != end || ranks < 1 || ranks > kMaxRanks) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("-n is {}; give 1 to {} ranks", text, kMaxRanks));
  }
  return ranks;
}

int run_ranks(const RunOptions& options) {
  const std::optional<int> ranks = parse_ranks(options.ranks);
  options.policy.check();
  if (!options.hosts.empty() || !options.hostfiles.empty()) return run_on_hosts(options, ranks);
  if (!options.rsh.empty()) {
    throw Error(ErrorCode::InvalidArgument, "--rsh needs --hosts or --hostfile");
  }
  return run_locally(options, ranks.value_or(2));
}

tools::Command make_run_command() {
  const auto options = std::make_shared<RunOptions>();
  tools::Command command{
      "run",
      "Run a command as the ranks of a job, on this host or over ssh",
      {{"-n,--ranks", &options->ranks, "The number of ranks: 2 on this host, or one for each slot"},
       {"-H,--hosts", &options->hosts, "The hosts, as a,b,c; b:2 has two slots"},
       {"--hostfile", &options->hostfiles, "Or a file of them, in Open MPI's or MLX's form"},
       {"--rsh", &options->rsh, "A program to call in place of ssh, as PROGRAM HOST COMMAND"},
       {"-x", &options->exported, "NAME or NAME=VALUE: a variable for every rank"},
       {"--nccl", &options->stand_ins.nccl, "Make programs that use NCCL use meshccl"},
       {"--mlx", &options->stand_ins.mlx, "Make the MPI backend of MLX use meshccl"},
       {"--no-labels", &options->no_labels, "Do not start each line from a host with its rank"},
       {"command", &options->command, "The command, after --", true}},
      [options] { return run_ranks(*options); }};
  options->policy.add_arguments(command.arguments);
  return command;
}

const tools::Registration kRunCommand(make_run_command);

}  // namespace
}  // namespace meshccl::launch
