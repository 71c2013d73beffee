#pragma once

#include <meshccl/join.hpp>

#include "lib/control/meeting.hpp"

namespace meshccl::join {

/// Throws if UniqueId::create did not make `id`.
control::Invitation invitation_from_id(const UniqueId& id, int rank, int size);
/// Rank 0 makes an id and the others read it from the store.
control::Invitation invitation_from_store(Store& store, int rank, int size);

}  // namespace meshccl::join
