#include "lib/join/runtime_setup.hpp"

#include <algorithm>

#include "topology/inventory/cores.hpp"

namespace meshccl::join {

runtime::Setup runtime_setup(Job job) {
  const control::Settings& settings = job.settings;
  std::vector<std::string> ports;
  for (const LinkId id : job.network->links_of[job.rank]) {
    const LinkSpec& link = job.network->links[id];
    if (!link.standby) ports.push_back(link.ports[link.side_of(job.rank)]);
  }
  return {.rank = job.rank,
          .topology = std::move(job.topology),
          .network = job.network,
          .planning = {settings.algorithm, settings.reproducible, job.costs},
          .call_timeout = settings.timeout,
          // A rank that shares its core with many others may not run for long.
          .peer_timeout = settings.peer_timeout * std::max(1, job.ranks_per_core / 3),
          .shares_core = job.ranks_per_core > 1,
          .helper_threads = job.threads - 1,
          .place_helper = [ports] { move_thread_near(ports); },
          .trace_folder = settings.trace,
          .log = job.log,
          .connector = std::move(job.connector),
          .slow_cables = job.slow_cables};
}

}  // namespace meshccl::join
