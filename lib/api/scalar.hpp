// The scalar of a premultiplied sum, which NCCL's callers give as one element of the call's type.
#pragma once

#include <cmath>
#include <meshccl/error.hpp>

#include "lib/reduce/reduce.hpp"

namespace meshccl {

/// Throws for a 64-bit integer that a double might round.
inline double read_scalar(const void* element, DataType type) {
  const double value = reduce::to_double(element, type);
  if ((type == DataType::Int64 || type == DataType::Uint64) && std::abs(value) >= 0x1p53) {
    throw Error(ErrorCode::InvalidArgument,
                "an integer scalar must be below 2^53 in magnitude; scale the input first");
  }
  return value;
}

}  // namespace meshccl
