// Joining a job: meet the other ranks, find the cables, and get ready to connect them.
#pragma once

#include <optional>

#include <memory>
#include <meshccl/join.hpp>

#include "algorithms/planner.hpp"
#include "lib/control/meeting.hpp"
#include "lib/control/settings.hpp"
#include "lib/join/resurvey.hpp"
#include "lib/os/log.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::join {

/// `topology`, `network` and `costs` are the same on every rank. Every rank's connector listens by
/// the time that any rank has its Job, and nothing depends on the root afterwards.
struct Job {
  Rank rank = 0;
  control::Settings settings;
  os::Log log;
  Topology topology;  ///< The management network is in it, as standby cables to a switch.
  std::shared_ptr<const Network> network;
  CostModel costs;
  /// The most ranks of this job that share one processor core, on any machine; at least 1.
  int ranks_per_core = 1;
  int threads = 1;  ///< The most that this rank gives to bulk work.
  std::unique_ptr<transport::Connector> connector;
  /// Set if the management network must carry data although this far faster port has a cable.
  std::string idle_port = {};
  std::vector<int> slow_cables = {};             ///< On rank 0: those that detection has warned of.
  std::optional<Resurvey::Start> resurvey = {};  ///< A job on one host has none.
};

/// Collective over the job. A failure on one rank is an Error on all that have arrived.
Job join_from_env(const Options& options);
Job join_from_id(const UniqueId& id, int rank, int size, const Options& options);
Job join_from_store(Store& store, int rank, int size, const Options& options);

/// The environment's settings, with those that `options` overrides.
control::Settings settings_with(const Options& options);
/// Once the ranks have met, it asks `settle`, which must give all of them the same answer. They
/// join only if that is false.
std::optional<Job> join_unless(const control::Invitation& invitation,
                               const control::Settings& settings, const Options& options,
                               const std::function<bool(control::Meeting&)>& settle);

}  // namespace meshccl::join
