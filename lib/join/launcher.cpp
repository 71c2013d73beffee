#include "lib/join/launcher.hpp"

#include <fmt/format.h>

#include "lib/join/mlx_launch.hpp"
#include "topology/topology.hpp"

namespace meshccl::join {
namespace {

struct LauncherVariables {
  const char* rank;
  const char* size;
};

// Innermost first: Slurm's variables leak into a launcher that it started.
constexpr LauncherVariables kLaunchers[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"MLX_RANK", "MLX_WORLD_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

const LauncherVariables* find_launcher() {
  for (const LauncherVariables& launcher : kLaunchers) {
    if (!control::environment_text(launcher.rank).empty()) return &launcher;
  }
  return nullptr;
}

// Another launcher's job may have inherited mlx.launch's variables.
MlxJob mlx_job() {
  const LauncherVariables* launcher = find_launcher();
  return launcher && std::string_view(launcher->rank) == "MLX_RANK" ? read_mlx_job() : MlxJob{};
}

int launcher_integer(const char* name) {
  return control::parse_whole_number(name, control::environment_text(name), 0, 1 << 30);
}

int launcher_size(const LauncherVariables& launcher, const control::Settings& settings) {
  if (!control::environment_text(launcher.size).empty()) return launcher_integer(launcher.size);
  if (settings.size != 0) return settings.size;
  if (const int size = mlx_job().size) return size;
  if (std::string_view(launcher.rank) == "SLURM_PROCID" &&
      !control::environment_text("SLURM_NTASKS").empty()) {
    return launcher_integer("SLURM_NTASKS");
  }
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("{} is set but {} is not; set it to the number of processes",
                          launcher.rank, launcher.size));
}

std::string without_brackets(const std::string& host) {
  const bool bracketed = host.size() >= 2 && host.front() == '[' && host.back() == ']';
  return bracketed ? host.substr(1, host.size() - 2) : host;
}

HostAndPort launcher_root(const control::Settings& settings) {
  if (!settings.root.empty()) return parse_root(settings.root);
  const std::string host = control::environment_text("MASTER_ADDR");
  const std::string port = control::environment_text("MASTER_PORT");
  if (host.empty() || port.empty()) {
    if (const std::string root = mlx_job().root; !root.empty()) return parse_root(root);
    throw Error(ErrorCode::InvalidArgument,
                "the ranks have no root to meet at; set MESHCCL_ROOT=HOST:PORT, or MASTER_ADDR and "
                "MASTER_PORT, to rank 0's host and a free port (with Open MPI: mpirun -x "
                "MESHCCL_ROOT=HOST:29500)");
  }
  // torchrun's own store has MASTER_PORT.
  const bool torchrun = !control::environment_text("TORCHELASTIC_RUN_ID").empty() ||
                        control::environment_text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  const int next = torchrun ? 1 : 0;
  return {without_brackets(host),
          static_cast<std::uint16_t>(
              control::parse_whole_number("MASTER_PORT", port, 1, 65535 - next) + next)};
}

}  // namespace

HostAndPort parse_root(const std::string& text, const std::string& what) {
  const std::size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const bool bare_ipv6 = host.find(':') != std::string::npos && host.back() != ']';
  if (colon == std::string::npos || colon == 0 || bare_ipv6) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("{} is \"{}\"; write HOST:PORT, or [ADDRESS]:PORT for IPv6", what, text));
  }
  const int port =
      control::parse_whole_number("the port in " + what, text.substr(colon + 1), 1, 65535);
  return {without_brackets(host), static_cast<std::uint16_t>(port)};
}

void check_rank_and_size(int rank, int size) {
  if (size < 1 || size > kMaxRanks) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("a job has 1 to {} ranks, not {}", kMaxRanks, size));
  }
  if (rank < 0 || rank >= size) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("rank {} is outside a job of {}; ranks run from 0 to {}", rank, size,
                            size - 1));
  }
}

bool is_launched(const control::Settings& settings) {
  return find_launcher() != nullptr || settings.size != 0;
}

control::Invitation invitation_from_env(const control::Settings& settings) {
  if (!is_launched(settings)) {
    throw Error(
        ErrorCode::InvalidArgument,
        "the environment describes no job; start this program with torchrun, mpirun, srun "
        "or `meshccl run -n N --`, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or "
        "set MESHCCL_ROOT and MESHCCL_SIZE");
  }
  const LauncherVariables* launcher = find_launcher();
  const int rank = launcher != nullptr ? launcher_integer(launcher->rank) : control::kAnyRank;
  const int size = launcher != nullptr ? launcher_size(*launcher, settings) : settings.size;
  check_rank_and_size(std::max(rank, 0), size);
  return invitation_at(size > 1 ? launcher_root(settings) : HostAndPort{}, rank, size,
                       settings.token);
}

control::Invitation invitation_at(const HostAndPort& root, int rank, int size,
                                  const std::string& token) {
  return {rank, size, control::derive_secret({}, "token " + token), root.host, root.port};
}

}  // namespace meshccl::join
