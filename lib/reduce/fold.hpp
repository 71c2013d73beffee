// One reduction, and the two implementations that must agree on it bit for bit.
#pragma once

#include <meshccl/types.hpp>

namespace meshccl::reduce {

struct Fold {
  /// What is done with `operand` between the last input and the rounding.
  enum class Finish : std::uint8_t { Nothing, Divide, Multiply };

  void* out;
  const void* const* inputs;
  std::size_t input_count, count;
  DataType type;
  ReduceOp op;
  Finish finish = Finish::Nothing;
  double operand = 1;
  /// If set, each input is first multiplied by its weight. Only narrow floats have weights.
  const float* weights = nullptr;
};

/// The reference, one element at a time, from element `first` on.
void fold_scalar(const Fold& fold, std::size_t first = 0);

/// Whether this processor runs fold_vectors.
bool has_vector_unit();
/// Does as many leading elements as fill whole vectors, and returns how many. Integers must have
/// Finish::Nothing.
std::size_t fold_vectors(const Fold& fold);

}  // namespace meshccl::reduce
