// Questions about this process's memory.
#pragma once

namespace meshccl::os {

/// True only if reading that byte is sure to fault. It does not touch the byte itself.
bool is_unreadable(const void* address);

}  // namespace meshccl::os
