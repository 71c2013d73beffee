#include "integrations/mpi/user_operators.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace meshccl::mpi {
namespace {

constexpr std::size_t kSliceBytes = 1 << 20;

using Values = std::array<std::uint16_t, 4>;

/// What a kernel makes of two inputs. They are finite and differ in sign and order.
struct Example {
  Kernel kernel;
  Values input, accumulator, result;
};

// The two formats order their finite values alike. But the first two bf16 values here are NaNs as
// fp16, which an fp16 maximum cannot put in order. So bf16 is tried first.
constexpr Values kLargeBf16 = {0x7d00, 0x7e00, 0xc000, 0x3f80};
constexpr Values kOtherLargeBf16 = {0x7e00, 0x7d00, 0x3f80, 0xc000};
constexpr Values kBf16 = {0x3f80, 0x4000, 0xc000, 0x3f00};       // 1, 2, -2, 0.5
constexpr Values kOtherBf16 = {0x4000, 0x3f80, 0x3f80, 0x3f00};  // 2, 1, 1, 0.5
constexpr Values kFp16 = {0x3c00, 0x4000, 0xc000, 0x3800};       // 1, 2, -2, 0.5
constexpr Values kOtherFp16 = {0x4000, 0x3c00, 0x3c00, 0x3800};  // 2, 1, 1, 0.5

constexpr Example kExamples[] = {
    {{DataType::Bfloat16, ReduceOp::Sum}, kBf16, kOtherBf16, {0x4040, 0x4040, 0xbf80, 0x3f80}},
    {{DataType::Bfloat16, ReduceOp::Max},
     kLargeBf16,
     kOtherLargeBf16,
     {0x7e00, 0x7e00, 0x3f80, 0x3f80}},
    {{DataType::Bfloat16, ReduceOp::Min},
     kLargeBf16,
     kOtherLargeBf16,
     {0x7d00, 0x7d00, 0xc000, 0xc000}},
    {{DataType::Float16, ReduceOp::Sum}, kFp16, kOtherFp16, {0x4200, 0x4200, 0xbc00, 0x3c00}},
    {{DataType::Float16, ReduceOp::Max}, kFp16, kOtherFp16, {0x4000, 0x4000, 0x3c00, 0x3800}},
    {{DataType::Float16, ReduceOp::Min}, kFp16, kOtherFp16, {0x3c00, 0x3c00, 0xc000, 0x3800}},
};

void apply(UserFunction* function, const Type& type, void* input, void* accumulator,
           std::size_t items) {
  int count = static_cast<int>(items);
  const Type* handle = &type;
  function(input, accumulator, &count, &handle);
}

}  // namespace

std::optional<Kernel> recognise(UserFunction* function, const Type& type) {
  if (type.element != DataType::Uint8 || type.elements != sizeof(std::uint16_t)) return {};
  for (Example example : kExamples) {
    apply(function, type, example.input.data(), example.accumulator.data(), example.input.size());
    if (example.accumulator == example.result) return example.kernel;
  }
  return {};
}

void all_reduce_with(UserFunction* function, const Type& type, const void* input, void* output,
                     std::size_t count, Communicator& communicator) {
  // Slices alone would hide counts that differ by a whole slice.
  std::array<std::int64_t, 2> extremes = {std::int64_t(count), -std::int64_t(count)};
  communicator.all_reduce(extremes, extremes, ReduceOp::Max);
  if (extremes[0] != -extremes[1]) {
    throw Error(ErrorCode::InvalidUsage, "the ranks gave from " + std::to_string(-extremes[1]) +
                                             " to " + std::to_string(extremes[0]) +
                                             " items; give every rank the same shape");
  }
  const auto ranks = static_cast<std::size_t>(communicator.size());
  const std::size_t slice = std::max<std::size_t>(1, kSliceBytes / type.bytes());
  std::vector<std::byte> gathered(std::min(slice, count) * type.bytes() * ranks);
  for (std::size_t done = 0; done < count; done += slice) {
    const std::size_t items = std::min(slice, count - done), bytes = items * type.bytes();
    const std::size_t offset = done * type.bytes();
    communicator.all_gather({static_cast<const std::byte*>(input) + offset, bytes, DataType::Uint8},
                            {gathered.data(), bytes * ranks, DataType::Uint8});
    // MPI's function puts its input on the left, so the result grows from the last rank's.
    std::byte* const result = static_cast<std::byte*>(output) + offset;
    std::memcpy(result, &gathered[(ranks - 1) * bytes], bytes);
    for (std::size_t rank = ranks - 1; rank-- > 0;) {
      apply(function, type, &gathered[rank * bytes], result, items);
    }
  }
}

}  // namespace meshccl::mpi
