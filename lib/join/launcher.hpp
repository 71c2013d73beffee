// Who this process is, from the variables of torchrun, Open MPI, Hydra, Slurm or mlx.launch.
#pragma once

#include "lib/control/meeting.hpp"
#include "lib/control/settings.hpp"

namespace meshccl::join {

/// Whether the environment describes a job at all.
bool is_launched(const control::Settings& settings);
/// Throws if it is incomplete or wrong.
control::Invitation invitation_from_env(const control::Settings& settings);
/// Throws unless a job may have that rank and size.
void check_rank_and_size(int rank, int size);

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;
};
/// Reads "host:port" or "[address]:port". An error calls the text `what`.
HostAndPort parse_root(const std::string& text, const std::string& what = "MESHCCL_ROOT");
/// To a root that a rank is yet to start.
control::Invitation invitation_at(const HostAndPort& root, int rank, int size,
                                  const std::string& token);

}  // namespace meshccl::join
