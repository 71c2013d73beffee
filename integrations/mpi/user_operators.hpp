// Reductions whose operator is a function of the program's.
#pragma once

#include <optional>

#include "integrations/mpi/abi.hpp"

namespace meshccl::mpi {

struct Kernel {
  DataType type;
  ReduceOp op;
};

/// The kernel of ours that `function` stands for, if it is a sum, maximum or minimum of fp16 or
/// bf16. MPI gives no names, so this calls the function on a few values and looks at the results.
std::optional<Kernel> recognise(UserFunction* function, const Type& type);

/// Gathers the ranks' data a slice at a time, and applies `function` in the same order everywhere.
void all_reduce_with(UserFunction* function, const Type& type, const void* input, void* output,
                     std::size_t count, Communicator& communicator);

}  // namespace meshccl::mpi
