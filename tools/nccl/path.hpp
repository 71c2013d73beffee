#pragma once

#include <string>

namespace meshccl::tools {

/// The absolute path of the drop-in libnccl.so.2 that came with this program. Throws if it is gone.
std::string nccl_path();

}  // namespace meshccl::tools
