// Element-wise reductions. The results are the same bits on every processor.
#pragma once

#include <meshccl/types.hpp>
#include <span>

namespace meshccl::reduce {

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

/// out[i] = in[i] * factor. `out` may equal `in`. As in PyTorch, floats up to fp32 are multiplied
/// in fp32. Integers wrap under a whole factor; under any other they round to nearest and saturate.
void scale(void* out, const void* in, std::size_t count, DataType type, double factor);

/// The value of one element.
double to_double(const void* element, DataType type);

}  // namespace meshccl::reduce
