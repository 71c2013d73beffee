// What mlx.launch tells a rank about its job. Each of its backends says it differently.
#pragma once

#include <string>

namespace meshccl::join {

struct MlxJob {
  int size = 0;      ///< 0 if no list of hosts is given.
  std::string root;  ///< An address of rank 0, as HOST:PORT; empty if none is given.
};

/// Throws if a file that a variable names cannot be read.
MlxJob read_mlx_job();

}  // namespace meshccl::join
