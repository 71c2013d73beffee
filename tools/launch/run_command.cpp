// meshccl run: starts the ranks of a job on this host.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <memory>
#include <meshccl/error.hpp>
#include <random>

#include "lib/os/descriptor.hpp"
#include "tools/command.hpp"
#include "tools/launch/process.hpp"
#include "topology/topology.hpp"

namespace meshccl::launch {
namespace {

struct RunOptions {
  int ranks = 2;
  FailurePolicy policy;
  std::vector<std::string> command;
};

bool is_free_port(int port) {
  const os::Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  return ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

// Below the ephemeral range, so that no outgoing connection takes it before rank 0 listens. The
// next port is free too, for programs that keep a store on this one.
int choose_root_port(std::random_device& random) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    const int port = 12000 + 2 * static_cast<int>(random() % 10000);
    if (is_free_port(port) && is_free_port(port + 1)) return port;
  }
  throw_errno("cannot find a free TCP port between 12000 and 32000");
}

int run_locally(const RunOptions& options) {
  const int size = options.ranks;
  if (size < 1 || size > kMaxRanks) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("-n is {}; give 1 to {} ranks", size, kMaxRanks));
  }
  std::random_device random;
  const int port = choose_root_port(random);
  const std::string token =
      fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  ::setenv("MESHCCL_TOKEN", token.c_str(), 0);
  std::vector<Process> processes;
  processes.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    processes.push_back({fmt::format("rank {}", rank), options.command,
                         rank_environment(rank, size, rank, size, "127.0.0.1", port)});
  }
  return run_job(processes, options.policy);
}

tools::Command make_run_command() {
  const auto options = std::make_shared<RunOptions>();
  tools::Command command{"run",
                         "Run a command as N ranks on this host",
                         {{"-n,--ranks", &options->ranks, "The number of ranks"},
                          {"command", &options->command, "The command, after --", true}},
                         [options] { return run_locally(*options); }};
  options->policy.add_arguments(command.arguments);
  return command;
}

const tools::Registration kRunCommand(make_run_command);

}  // namespace
}  // namespace meshccl::launch
