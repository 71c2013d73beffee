// The Highway kernels: AVX2 where the processor turns out to have it, and NEON.
//
// Only Highway's headers are used. Its own dispatcher lives in libhwy, which in 1.0.3 spends 5 ms
// calibrating a timer in every process that loads it. Wider targets gain nothing on data that
// comes from memory.
#include "lib/reduce/fold.hpp"

#if defined(__x86_64__) || defined(__aarch64__)

#include <cstring>

#include "lib/reduce/formats.hpp"

#define HWY_COMPILE_ONLY_STATIC
#if defined(__x86_64__)
#include <cpuid.h>
#define HWY_BASELINE_TARGETS HWY_AVX2
#endif
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace meshccl::reduce::simd {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
using Words = Vector<std::uint32_t>;
constexpr Tag<std::uint32_t> kWords;
constexpr Tag<float> kFloats;
constexpr std::size_t kFloatLanes = hn::MaxLanes(kFloats);

HWY_INLINE Words words(std::uint32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words bits_of(Vector<float> value) { return hn::BitCast(kWords, value); }

/// As bytes, since the address may be unaligned for the lane type.
template <class D>
HWY_INLINE hn::Vec<D> load_bytes(D d, const std::uint8_t* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<std::uint8_t, D>(), from));
}

template <class V>
HWY_INLINE void store_bytes(V value, std::uint8_t* to) {
  const hn::Repartition<std::uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, value), bytes, to);
}

template <class T>
HWY_INLINE Vector<T> with_one_nan(Vector<T> value) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  return hn::IfThenElse(hn::Eq(value, value), value, hn::Set(Tag<T>(), kNan));
}

/// format::round_off, before its shift.
template <int Bits>
HWY_INLINE Words add_rounding(Words value) {
  const Words odd = hn::And(hn::ShiftRight<Bits>(value), words(1));
  return hn::Add(hn::Add(value, words((1U << (Bits - 1)) - 1)), odd);
}

// A codec turns kBytes of memory into kParts vectors of Wide, in any order of lanes, and back.

template <class T>
struct PlainCodec {
  using Wide = T;
  static constexpr std::size_t kParts = 1, kBytes = kFloatLanes * 4;
  static HWY_INLINE void load(const std::uint8_t* from, Vector<T>* parts) {
    parts[0] = load_bytes(Tag<T>(), from);
  }
  static HWY_INLINE void store(const Vector<T>* parts, std::uint8_t* to) {
    if constexpr (std::is_floating_point_v<T>) {
      store_bytes(with_one_nan<T>(parts[0]), to);
    } else {
      store_bytes(parts[0], to);
    }
  }
};

struct BoolCodec : PlainCodec<std::uint8_t> {
  static HWY_INLINE void load(const std::uint8_t* from, Vector<Wide>* parts) {
    parts[0] = hn::Min(load_bytes(Tag<Wide>(), from), hn::Set(Tag<Wide>(), 1));
  }
};

/// Even and odd elements go to separate vectors, which takes no shuffle.
struct Bfloat16Codec {
  using Wide = float;
  static constexpr std::size_t kParts = 2, kBytes = kFloatLanes * 4;
  static HWY_INLINE void load(const std::uint8_t* from, Vector<float>* parts) {
    const Words pairs = load_bytes(kWords, from);
    parts[0] = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    parts[1] = hn::BitCast(kFloats, hn::And(pairs, words(0xffff0000)));
  }
  static HWY_INLINE void store(const Vector<float>* parts, std::uint8_t* to) {
    const Words even = add_rounding<16>(bits_of(with_one_nan<float>(parts[0])));
    const Words odd = add_rounding<16>(bits_of(with_one_nan<float>(parts[1])));
    store_bytes(hn::Or(hn::ShiftRight<16>(even), hn::And(odd, words(0xffff0000))), to);
  }
};

constexpr hn::Rebind<hwy::float16_t, Tag<float>> kHalves;

struct Float16Codec {
  using Wide = float;
  static constexpr std::size_t kParts = 1, kBytes = kFloatLanes * 2;
  static HWY_INLINE void load(const std::uint8_t* from, Vector<float>* parts) {
    parts[0] = hn::PromoteTo(kFloats, load_bytes(kHalves, from));
  }
  static HWY_INLINE void store(const Vector<float>* parts, std::uint8_t* to) {
    store_bytes(hn::DemoteTo(kHalves, with_one_nan<float>(parts[0])), to);
  }
};

template <class Format>
struct Float8Codec {
  using Wide = float;
  static constexpr std::size_t kParts = 1, kBytes = kFloatLanes;
  static constexpr hn::Rebind<std::uint8_t, Tag<float>> kCodes{};

  /// By way of fp16, which holds every value of both formats.
  static HWY_INLINE void load(const std::uint8_t* from, Vector<float>* parts) {
    const hn::Rebind<std::uint16_t, Tag<float>> d;
    const auto top = hn::ShiftLeft<8>(hn::PromoteTo(d, hn::LoadU(kCodes, from)));
    if constexpr (Format::kHasInfinity) {
      parts[0] = hn::PromoteTo(kFloats, hn::BitCast(kHalves, top));
    } else {
      // With a zero put in front of its exponent, e4m3 reads as 1/256 of its value.
      const auto magnitude = hn::And(top, hn::Set(d, 0x7f00));
      const auto nan = hn::VecFromMask(d, hn::Eq(magnitude, hn::Set(d, 0x7f00)));
      const auto half = hn::Or(hn::Or(hn::Xor(top, magnitude), hn::ShiftRight<1>(magnitude)), nan);
      parts[0] = hn::Mul(hn::PromoteTo(kFloats, hn::BitCast(kHalves, half)), hn::Set(kFloats, 256));
    }
  }

  static HWY_INLINE void store(const Vector<float>* parts, std::uint8_t* to) {
    const Vector<float> value = parts[0], magnitude = hn::Abs(value);
    const Words magic = words(Format::kSubnormalMagic);
    const Words subnormal =
        hn::Sub(bits_of(hn::Add(magnitude, hn::BitCast(kFloats, magic))), magic);
    const Words rebiased = hn::Sub(bits_of(magnitude), words(Format::kRebias));
    const Words normal = hn::ShiftRight<Format::kDropped>(add_rounding<Format::kDropped>(rebiased));
    const auto tiny = hn::Lt(magnitude, hn::BitCast(kFloats, words(Format::kLeastNormal)));
    Words code = hn::IfThenElse(hn::RebindMask(kWords, tiny), subnormal,
                                hn::Min(normal, words(Format::kOverflow)));
    code = hn::Or(code, hn::And(hn::ShiftRight<24>(bits_of(value)), words(0x80)));
    code = hn::IfThenElse(hn::RebindMask(kWords, hn::Eq(value, value)), code, words(Format::kNan));
    hn::StoreU(hn::DemoteTo(kCodes, hn::BitCast(Tag<std::int32_t>(), code)), kCodes, to);
  }
};

/// Processors' own Min and Max differ on NaNs and zeroes. Or keeps a NaN, and prefers -0.
template <class T>
HWY_INLINE Vector<T> float_min(Vector<T> a, Vector<T> b) {
  return hn::Or(hn::IfThenElse(hn::Lt(a, b), a, b), hn::IfThenElse(hn::Lt(b, a), b, a));
}

/// There is no 8-bit multiplication: do the even and the odd bytes as 16-bit numbers.
HWY_INLINE Vector<std::uint8_t> multiply_bytes(Vector<std::uint8_t> a, Vector<std::uint8_t> b) {
  const Tag<std::uint16_t> d;
  const auto x = hn::BitCast(d, a), y = hn::BitCast(d, b), low = hn::Set(d, 0xff);
  const auto odd = hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low, y));
  return hn::BitCast(Tag<std::uint8_t>(), hn::Or(hn::And(hn::Mul(x, y), low), odd));
}

template <ReduceOp Op, class T>
HWY_INLINE Vector<T> combine(Vector<T> a, Vector<T> b) {
  using enum ReduceOp;
  constexpr bool kFloat = std::is_floating_point_v<T>;
  if constexpr (Op == Sum) return hn::Add(a, b);
  if constexpr (Op == Prod && sizeof(T) == 1) return multiply_bytes(a, b);
  if constexpr (Op == Prod && sizeof(T) > 1) return hn::Mul(a, b);
  if constexpr (Op == Min && kFloat) return float_min<T>(a, b);
  if constexpr (Op == Max && kFloat) return hn::Neg(float_min<T>(hn::Neg(a), hn::Neg(b)));
  if constexpr (Op == Min && !kFloat) return hn::Min(a, b);
  if constexpr (Op == Max && !kFloat) return hn::Max(a, b);
  if constexpr (Op == BitAnd) return hn::And(a, b);
  if constexpr (Op == BitOr) return hn::Or(a, b);
  if constexpr (Op == BitXor) return hn::Xor(a, b);
}

template <class Codec, ReduceOp Op, std::size_t Blocks>
HWY_INLINE void load_blocks(const Fold& fold, std::size_t input, std::size_t at,
                            Vector<typename Codec::Wide>* parts) {
  const auto* from = static_cast<const std::uint8_t*>(fold.inputs[input]) + at;
#pragma GCC unroll 8
  for (std::size_t b = 0; b < Blocks; ++b)
    Codec::load(from + b * Codec::kBytes, parts + b * Codec::kParts);
  if constexpr (Op == ReduceOp::Sum &&
                !std::is_base_of_v<PlainCodec<typename Codec::Wide>, Codec>) {
    if (fold.weights == nullptr) return;
    const Vector<float> weight = hn::Set(kFloats, fold.weights[input]);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Blocks * Codec::kParts; ++i) parts[i] = hn::Mul(parts[i], weight);
  }
}

/// Folds `Blocks` blocks at byte `at`. Every input is read before anything is written.
template <class Codec, ReduceOp Op, std::size_t Blocks>
HWY_INLINE void fold_blocks(const Fold& fold, std::size_t at) {
  using T = typename Codec::Wide;
  constexpr std::size_t kParts = Codec::kParts, kBytes = Codec::kBytes;
  Vector<T> sums[Blocks * kParts], next[Blocks * kParts];
  load_blocks<Codec, Op, Blocks>(fold, 0, at, sums);
  for (std::size_t k = 1; k < fold.input_count; ++k) {
    load_blocks<Codec, Op, Blocks>(fold, k, at, next);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Blocks * kParts; ++i) sums[i] = combine<Op, T>(sums[i], next[i]);
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (fold.finish != Fold::Finish::Nothing) {
      const Vector<T> operand = hn::Set(Tag<T>(), static_cast<T>(fold.operand));
#pragma GCC unroll 8
      for (Vector<T>& sum : sums) {
        sum = fold.finish == Fold::Finish::Divide ? hn::Div(sum, operand) : hn::Mul(sum, operand);
      }
    }
  }
  auto* const out = static_cast<std::uint8_t*>(fold.out) + at;
#pragma GCC unroll 8
  for (std::size_t b = 0; b < Blocks; ++b) Codec::store(sums + b * kParts, out + b * kBytes);
}

/// Returns the bytes done. The copy of `fold` is one that no store can alias.
template <class Codec, ReduceOp Op>
HWY_NOINLINE std::size_t fold_bytes(const Fold& given) {
  const Fold fold = given;
  constexpr std::size_t kBlocks = 4 / Codec::kParts, kStride = kBlocks * Codec::kBytes;
  const std::size_t bytes = fold.count * size_of(fold.type);
  std::size_t at = 0;
  if (Op == ReduceOp::Sum && fold.input_count == 2 && fold.finish == Fold::Finish::Nothing) {
    // The usual fold, with all that is constant made known to the compiler.
    const void* const pair[] = {fold.inputs[0], fold.inputs[1]};
    const Fold two{fold.out, pair, 2};
    for (; at + kStride <= bytes; at += kStride) fold_blocks<Codec, Op, kBlocks>(two, at);
  }
  for (; at + kStride <= bytes; at += kStride) fold_blocks<Codec, Op, kBlocks>(fold, at);
  for (; at + Codec::kBytes <= bytes; at += Codec::kBytes) fold_blocks<Codec, Op, 1>(fold, at);
  return at;
}

template <class Codec>
std::size_t fold_floats(const Fold& fold) {
  using enum ReduceOp;
  if (fold.op == Prod) return fold_bytes<Codec, Prod>(fold);
  if (fold.op == Min) return fold_bytes<Codec, Min>(fold);
  if (fold.op == Max) return fold_bytes<Codec, Max>(fold);
  return fold_bytes<Codec, Sum>(fold);
}

/// Only Min and Max depend on the sign, and the bitwise operators not even on the width.
template <class T>
std::size_t fold_integers(const Fold& fold) {
  using enum ReduceOp;
  using Unsigned = PlainCodec<std::make_unsigned_t<T>>;
  using Bytes = PlainCodec<std::uint8_t>;
  if (fold.op == BitAnd) return fold_bytes<Bytes, BitAnd>(fold);
  if (fold.op == BitOr) return fold_bytes<Bytes, BitOr>(fold);
  if (fold.op == BitXor) return fold_bytes<Bytes, BitXor>(fold);
  if (fold.op == Min) return fold_bytes<PlainCodec<T>, Min>(fold);
  if (fold.op == Max) return fold_bytes<PlainCodec<T>, Max>(fold);
  if (fold.op != Prod) return fold_bytes<Unsigned, Sum>(fold);
  // Neither AVX2 nor NEON multiplies 64-bit lanes.
  if constexpr (sizeof(T) < 8) return fold_bytes<Unsigned, Prod>(fold);
  return 0;
}

std::size_t fold_bools(const Fold& fold) {
  using enum ReduceOp;
  if (fold.op == BitXor) return fold_bytes<BoolCodec, BitXor>(fold);
  const bool all = fold.op == Prod || fold.op == Min || fold.op == BitAnd;
  return all ? fold_bytes<BoolCodec, BitAnd>(fold) : fold_bytes<BoolCodec, BitOr>(fold);
}

std::size_t fold_type(const Fold& fold) {
  switch (fold.type) {
    case DataType::Int8:
      return fold_integers<std::int8_t>(fold);
    case DataType::Uint8:
      return fold_integers<std::uint8_t>(fold);
    case DataType::Int16:
      return fold_integers<std::int16_t>(fold) / 2;
    case DataType::Uint16:
      return fold_integers<std::uint16_t>(fold) / 2;
    case DataType::Int32:
      return fold_integers<std::int32_t>(fold) / 4;
    case DataType::Uint32:
      return fold_integers<std::uint32_t>(fold) / 4;
    case DataType::Int64:
      return fold_integers<std::int64_t>(fold) / 8;
    case DataType::Uint64:
      return fold_integers<std::uint64_t>(fold) / 8;
    case DataType::Float16:
      return fold_floats<Float16Codec>(fold) / 2;
    case DataType::Float32:
      return fold_floats<PlainCodec<float>>(fold) / 4;
    case DataType::Float64:
      return fold_floats<PlainCodec<double>>(fold) / 8;
    case DataType::Bfloat16:
      return fold_floats<Bfloat16Codec>(fold) / 2;
    case DataType::Float8e4m3:
      return fold_floats<Float8Codec<format::Float8e4m3>>(fold);
    case DataType::Float8e5m2:
      return fold_floats<Float8Codec<format::Float8e5m2>>(fold);
    case DataType::Bool:
      return fold_bools(fold);
  }
  return 0;
}

}  // namespace
}  // namespace meshccl::reduce::simd
HWY_AFTER_NAMESPACE();

namespace meshccl::reduce {

bool has_vector_unit() {
#if defined(__x86_64__)
  // All that Highway's AVX2 target lets the compiler use. Clang has no name for F16C here.
  static const bool supported = [] {
    __builtin_cpu_init();
    unsigned a = 0, b = 0, features = 0, d = 0;
    __get_cpuid(1, &a, &b, &features, &d);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           __builtin_cpu_supports("fma") && (features & bit_F16C) != 0;
  }();
  return supported;
#else
  return true;
#endif
}

std::size_t fold_vectors(const Fold& fold) { return simd::fold_type(fold); }

}  // namespace meshccl::reduce

#else

bool meshccl::reduce::has_vector_unit() { return false; }
std::size_t meshccl::reduce::fold_vectors(const Fold& /*fold*/) { return 0; }

#endif
