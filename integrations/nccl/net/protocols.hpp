// Keeps NCCL from using its LL128 protocol with the plugin.
//
// An LL128 receiver on the GPU polls the last 8 bytes of each 128, and takes them as proof that the
// rest is there. The plugin fills buffers with the processor's copies, whose stores may be seen in
// any order on a DGX Spark. So the GPU could read data that has not arrived.
#pragma once

#include <string>

namespace meshccl::nccl {

/// Whether this value of NCCL_PROTO leaves LL128 on for any collective.
bool allows_ll128(const std::string& protocols);

/// Sets NCCL_PROTO if it is unset, and throws if it allows LL128. NCCL reads it after it has
/// initialised the plugin, for each communicator.
void forbid_ll128();

}  // namespace meshccl::nccl
