// A job on several hosts, seen from the shell that starts it.
#pragma once

#include "tools/launch/hosts.hpp"
#include "tools/launch/variables.hpp"

namespace meshccl::launch {

struct RemoteJob {
  std::vector<Placement> hosts;
  std::vector<std::string> command;
  Environment exported;       ///< The user's variables, which override the launcher's own.
  std::string first_address;  ///< Tried first as the root's, unless it is empty.
  std::string rsh;            ///< Replaces ssh, unless it is empty.
  FailurePolicy policy;
  StandIns stand_ins;
  bool shows_labels = true;
};

/// Starts no rank until every host has let it in. Returns the status of the first failure, or 0.
int run_remote_job(const RemoteJob& job);

}  // namespace meshccl::launch
