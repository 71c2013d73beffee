// Detection without a job to run, for `meshccl topo` and `meshccl doctor`.
#pragma once

#include "lib/discovery/wiring.hpp"

namespace meshccl::join {

struct Examination {
  Rank rank = 0;
  control::Settings settings;
  bool launched = false;  ///< False if this host was looked at alone.
  discovery::Survey survey;
  discovery::Wiring wiring;  ///< As found, whatever MESHCCL_TOPOLOGY says.
};

/// Collective over the job in the environment, if there is one. With `dial`, it also tries the
/// connections that the links would need.
Examination examine(bool dial = false);

}  // namespace meshccl::join
