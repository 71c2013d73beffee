#include "integrations/nccl/drop_in/operators.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <meshccl/error.hpp>

namespace meshccl::drop_in {
namespace {

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// A float in IEEE 754's layout, with a sign bit above the two fields.
double narrow_float(unsigned bits, int exponent_bits, int fraction_bits, bool has_infinity) {
  const int top = (1 << exponent_bits) - 1, full = (1 << fraction_bits) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  const int fraction = static_cast<int>(bits) & full;
  const double sign = (bits >> (exponent_bits + fraction_bits)) != 0 ? -1 : 1;
  if (exponent == top && has_infinity) return fraction == 0 ? sign * INFINITY : NAN;
  if (exponent == top && fraction == full) return NAN;
  return sign * std::ldexp(exponent == 0 ? fraction : full + 1 + fraction,
                           std::max(exponent, 1) - top / 2 - fraction_bits);
}

/// Products of integers wrap, so an unsigned scalar may be read as a signed one.
double host_scalar(const void* scalar, DataType type) {
  switch (type) {
    case DataType::Int8:
    case DataType::Uint8:
      return load<std::int8_t>(scalar);
    case DataType::Int32:
    case DataType::Uint32:
      return load<std::int32_t>(scalar);
    case DataType::Float16:
      return narrow_float(load<std::uint16_t>(scalar), 5, 10, true);
    case DataType::Bfloat16:
      return narrow_float(load<std::uint16_t>(scalar), 8, 7, true);
    case DataType::Float8e4m3:
      return narrow_float(load<std::uint8_t>(scalar), 4, 3, false);
    case DataType::Float8e5m2:
      return narrow_float(load<std::uint8_t>(scalar), 5, 2, true);
    case DataType::Float32:
      return load<float>(scalar);
    case DataType::Float64:
      return load<double>(scalar);
    default:
      break;
  }
  constexpr std::int64_t kExact = std::int64_t{1} << 53;
  const auto whole = load<std::int64_t>(scalar);
  if (whole >= -kExact && whole <= kExact) return static_cast<double>(whole);
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("the scalar {} is beyond 2^53, the most that meshccl multiplies by "
                          "exactly; scale the input first",
                          whole));
}

Error unknown_operator(ncclRedOp_t handle) {
  return {ErrorCode::InvalidArgument,
          fmt::format("operator {} was not created for this communicator, or has been destroyed",
                      static_cast<int>(handle))};
}

}  // namespace

DataType data_type_from(ncclDataType_t type) {
  if (static_cast<unsigned>(type) < ncclNumTypes) return static_cast<DataType>(type);
  throw Error(ErrorCode::InvalidArgument, fmt::format("there is no data type {}; they are 0 to {}",
                                                      static_cast<int>(type), ncclNumTypes - 1));
}

ncclRedOp_t Operators::create(const void* scalar, DataType type, ncclScalarResidence_t residence) {
  Operator op{ReduceOp::PreMulSum};
  if (residence == ncclScalarDevice) {
    op.device_scalar = scalar;
  } else if (residence == ncclScalarHostImmediate) {
    op.reduction.scalar = host_scalar(scalar, type);
  } else {
    throw Error(ErrorCode::InvalidArgument,
                "the scalar's residence must be ncclScalarDevice or ncclScalarHostImmediate");
  }
  // One count serves the process, so that one communicator's handle means nothing to another.
  static std::atomic<std::uint64_t> count = 0;
  const std::lock_guard lock(mutex_);
  for (;;) {
    const auto handle =
        static_cast<ncclRedOp_t>(ncclNumOps + count++ % (ncclMaxRedOp - ncclNumOps));
    if (created_.emplace(handle, Created{op, type}).second) return handle;
  }
}

void Operators::destroy(ncclRedOp_t handle) {
  const std::lock_guard lock(mutex_);
  if (created_.erase(handle) == 0) throw unknown_operator(handle);
}

Operator Operators::find(ncclRedOp_t handle, DataType type) const {
  if (static_cast<unsigned>(handle) < ncclNumOps) return {static_cast<ReduceOp>(handle)};
  const std::lock_guard lock(mutex_);
  const auto found = created_.find(handle);
  if (found == created_.end()) throw unknown_operator(handle);
  if (found->second.type != type) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("operator {} was created for data type {}, not {}", static_cast<int>(handle),
                    static_cast<int>(found->second.type), static_cast<int>(type)));
  }
  return found->second.op;
}

}  // namespace meshccl::drop_in
