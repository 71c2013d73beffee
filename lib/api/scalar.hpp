// The scalar of a premultiplied sum, which NCCL's callers give as one element of the call's type.
#pragma once

#include <cstring>
#include <meshccl/error.hpp>

#include "lib/reduce/reduce.hpp"

namespace meshccl {

/// Throws for a 64-bit integer that a double would round.
inline double read_scalar(const void* element, DataType type) {
  if (type != DataType::Int64 && type != DataType::Uint64) return reduce::to_double(element, type);
  // Products wrap, so a large unsigned value acts as the negative one with the same bits.
  std::int64_t whole = 0;
  std::memcpy(&whole, element, sizeof whole);
  const auto value = static_cast<double>(whole);
  if (value < 0x1p63 && static_cast<std::int64_t>(value) == whole) return value;
  throw Error(
      ErrorCode::InvalidArgument,
      "the scalar " + std::to_string(whole) +
          " has more than 53 significant bits, and would be rounded; scale the input first");
}

}  // namespace meshccl
