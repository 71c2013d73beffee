// The variables that `meshccl run` gives a job, beyond each rank's own.
#pragma once

#include "tools/launch/process.hpp"

namespace meshccl::launch {

/// Reads the words of -x. A bare NAME takes its value from this process.
Environment exported_variables(const std::vector<std::string>& words);
/// This process's MESHCCL_ settings, without those that describe one job or one lab host.
Environment inherited_settings();
std::string fresh_token();

/// What makes the NCCL drop-in join one job of `size` processes.
Environment nccl_job_variables(const std::string& address, int port, int size);

/// The libraries that stand in for others in a job.
struct StandIns {
  bool nccl = false, mlx = false;
};
/// Makes a process load this host's copies of them. Throws if one is not installed.
void load_stand_ins(const StandIns& stand_ins, Environment& environment);

/// Those of `changes` replace those of `environment`.
void overlay(Environment& environment, const Environment& changes);
/// The value that a process would see; empty if none.
std::string value_in(const Environment& environment, const std::string& name);

}  // namespace meshccl::launch
