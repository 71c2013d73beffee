// Element-wise reductions. The results are the same bits on every processor.
#pragma once

#include <meshccl/types.hpp>
#include <span>

namespace meshccl::reduce {

/// The bytes that this thread has added to others, small and scalar reductions aside.
std::uint64_t reduced_bytes();

/// Whether `op` is defined for `type`.
bool can_reduce(DataType type, ReduceOp op);

/// out[i] = (((inputs[0][i] op inputs[1][i]) op ...) / divisor), for 1 to 256 inputs. Floats
/// narrower than fp32 accumulate in fp32 and are rounded once, to nearest even. Avg and PreMulSum
/// fold as Sum. Integers wrap, and their division truncates. `out` may equal any one input.
/// Pointers may be unaligned. One input with no divisor is copied as it is.
///
/// Every NaN comes out as the one positive quiet NaN; Min and Max pass it on, and put -0 below +0.
/// Subnormals are kept whatever mode the caller's thread is in. Float8e4m3, which has no infinity,
/// saturates. For Bool, any byte but 0 is true, Sum and Max are "or", and Prod and Min are "and".
void reduce(void* out, std::span<const void* const> inputs, std::size_t count, DataType type,
            ReduceOp op, double divisor = 1.0);

/// Whether it is a float of fewer bits than fp32.
constexpr bool is_narrow_float(DataType type) {
  using enum DataType;
  return type == Float16 || type == Bfloat16 || type == Float8e4m3 || type == Float8e5m2;
}

/// For narrow floats: out[i] is the mean of the inputs, where input k is itself the mean of
/// `counts[k]` values. The counts add up to at most 256. Unlike a partial sum, a partial mean
/// neither overflows nor underflows, and the mean of equal values is exactly that value. The rest
/// is as in reduce().
void average(void* out, std::span<const void* const> inputs, std::span<const std::uint16_t> counts,
             std::size_t count, DataType type);

/// out[i] = in[i] * factor. `out` may equal `in`. As in PyTorch, floats up to fp32 are multiplied
/// in fp32. Integers wrap under a whole factor; under any other they round to nearest and saturate.
void scale(void* out, const void* in, std::size_t count, DataType type, double factor);

/// The value of one element.
double to_double(const void* element, DataType type);

}  // namespace meshccl::reduce
