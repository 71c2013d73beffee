#include "lib/reduce/reduce.hpp"

#include <array>

#include "lib/os/copy.hpp"
#include "lib/reduce/fold.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace meshccl::reduce {
namespace {

/// A host program may flush subnormals to zero (torch.set_flush_denormal, -ffast-math), and on some
/// threads only. Ranks would then get different bits, so the default mode holds while this lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read()) {
    if ((saved_ & kUnusual) != 0) write(saved_ & ~kUnusual);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if ((saved_ & kUnusual) != 0) write(saved_);
  }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kUnusual = 0xe040;  // MXCSR: FTZ, rounding, DAZ.
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kUnusual = 0x5c80000;  // FPCR: AHP, FZ, rounding, FZ16.
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t kUnusual = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif
  std::uint64_t saved_;
};

constexpr bool is_float_type(DataType type) {
  return type >= DataType::Float16 && type <= DataType::Float8e5m2;
}

/// Fewer elements than this are not worth the second dispatch.
constexpr std::size_t kLeastVectorCount = 8;

thread_local std::uint64_t bytes_added = 0;

inline void fold_fastest(const Fold& fold) {
  const bool vectors = fold.count >= kLeastVectorCount && has_vector_unit() &&
                       (is_float_type(fold.type) || fold.finish == Fold::Finish::Nothing);
  if (!vectors) return fold_scalar(fold);
  bytes_added += (fold.input_count - 1) * fold.count * size_of(fold.type);
  const std::size_t done = fold_vectors(fold);
  if (done < fold.count) fold_scalar(fold, done);
}

}  // namespace

std::uint64_t reduced_bytes() { return bytes_added; }

bool can_reduce(DataType type, ReduceOp op) {
  using enum ReduceOp;
  if (size_of(type) == 0 || op > PreMulSum) return false;
  if (op == BitAnd || op == BitOr || op == BitXor) return !is_float_type(type);
  return type != DataType::Bool || (op != Avg && op != PreMulSum);
}

void reduce(void* out, std::span<const void* const> inputs, std::size_t count, DataType type,
            ReduceOp op, double divisor) {
  if (inputs.size() == 1 && divisor == 1) {
    if (out != inputs[0]) os::copy_payload(out, inputs[0], count * size_of(type));
    return;
  }
  const DefaultFloatMode mode;
  Fold fold{out, inputs.data(), inputs.size(), count, type, op, Fold::Finish::Nothing, divisor};
  if (divisor != 1) fold.finish = Fold::Finish::Divide;
  fold_fastest(fold);
}

void average(void* out, std::span<const void* const> inputs, std::span<const std::uint16_t> counts,
             std::size_t count, DataType type) {
  // The weights add up to at most 1, so that bf16 cannot overflow fp32. Every product is exact,
  // even that of the least subnormal.
  constexpr int kMostValues = 256;
  std::array<float, kMostValues> weights;
  double total = 0;
  for (std::size_t k = 0; k < counts.size(); ++k) {
    total += weights[k] = static_cast<float>(counts[k]) / kMostValues;
  }
  const DefaultFloatMode mode;
  fold_fastest({out, inputs.data(), inputs.size(), count, type, ReduceOp::Sum, Fold::Finish::Divide,
                total, weights.data()});
}

void scale(void* out, const void* in, std::size_t count, DataType type, double factor) {
  const DefaultFloatMode mode;
  fold_fastest({out, &in, 1, count, type, ReduceOp::Sum, Fold::Finish::Multiply, factor});
}

}  // namespace meshccl::reduce
