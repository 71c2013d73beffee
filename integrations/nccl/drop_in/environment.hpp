// NCCL's environment variables.
#pragma once

#include <meshccl/join.hpp>

namespace meshccl::drop_in {

/// NCCL 2.28.9. Callers ask a later version for memory windows, which need NCCL's own kernels.
inline constexpr int kNcclVersion = 22809;

/// The first time, shows the version if NCCL_DEBUG asks, and names the settings that do nothing.
void introduce_once();
/// An id as NCCL_COMM_ID and NCCL_SOCKET_IFNAME ask for it.
UniqueId make_id();
/// With NCCL_COMM_ID, the ranks meet there whatever id they were given.
UniqueId id_to_use(const UniqueId& given);

}  // namespace meshccl::drop_in
