// For the doctor: whether the job's links could be dialled. A firewall that remembers connections
// lets the probes through, since both ends send them, and then drops TCP.
#pragma once

#include "lib/control/meeting.hpp"
#include "lib/discovery/wiring.hpp"

namespace meshccl::join {

/// Collective. Fills in Survey::blocked.
void check_dialling(control::Meeting& meeting, const control::Settings& settings,
                    const discovery::Wiring& wiring, discovery::Survey& survey);

}  // namespace meshccl::join
