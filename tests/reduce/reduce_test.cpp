#include "lib/reduce/reduce.hpp"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "lib/reduce/fold.hpp"
#include "tests/support/catch.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace meshccl::reduce {
namespace {

using enum DataType;
using enum ReduceOp;
using Bytes = std::vector<std::uint8_t>;

constexpr int kTypeCount = static_cast<int>(Uint16) + 1;
constexpr int kOpCount = static_cast<int>(PreMulSum) + 1;

/// Random bytes, half of them from those that make zeroes, infinities, NaNs and subnormals.
Bytes awkward_bytes(std::size_t count, DataType type, std::mt19937& random) {
  constexpr std::uint8_t kEdges[] = {0, 0, 0, 0x80, 0x80, 0x7f, 0xff, 0x7c, 0xfc, 0xf0, 1, 0x3f};
  Bytes bytes(count);
  const std::size_t size = size_of(type);
  for (std::size_t i = 0; i < count; ++i) {
    const auto draw = random();
    const bool edge = (i / size * 2654435761U >> 13) % 2 == 0;
    bytes[i] = edge ? kEdges[draw % std::size(kEdges)] : static_cast<std::uint8_t>(draw);
    if (edge && i % size + 2 < size && draw % 16 != 0) bytes[i] = 0;
  }
  return bytes;
}

/// Reduces one value per input, repeated so that both the vector and the scalar code see it.
template <class T>
T reduced(DataType type, ReduceOp op, std::initializer_list<T> values, double divisor = 1) {
  constexpr std::size_t kCount = 161;
  std::vector<std::vector<T>> arrays;
  std::vector<const void*> inputs;
  for (const T value : values) inputs.push_back(arrays.emplace_back(kCount, value).data());
  std::vector<T> out(kCount);
  reduce(out.data(), inputs, kCount, type, op, divisor);
  const void *const all = out.data(), *const shifted = &out[1];
  REQUIRE(std::memcmp(all, shifted, (kCount - 1) * sizeof(T)) == 0);
  return out[0];
}

template <class T>
T scaled(DataType type, T value, double factor) {
  std::vector<T> data(161, value);
  scale(data.data(), data.data(), data.size(), type, factor);
  REQUIRE(data.front() == data.back());
  return data[0];
}

/// A narrow float, from its definition and sharing no code with the library.
struct Definition {
  DataType type;
  int mantissa, bias;
  unsigned sign, largest, nan;
  bool infinite;

  double magnitude(unsigned code) const {
    const int exponent = static_cast<int>(code >> mantissa);
    const unsigned fraction = code % (1U << mantissa) + (exponent == 0 ? 0 : 1U << mantissa);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - mantissa);
  }

  double value(unsigned code) const {
    const unsigned rest = code % sign;
    if (rest > largest + infinite) return NAN;
    return std::copysign(rest > largest ? HUGE_VAL : magnitude(rest), code < sign ? 1 : -1);
  }

  unsigned nearest(double value) const {
    if (std::isnan(value)) return nan;
    const double target = std::abs(value);
    unsigned low = 0, high = largest + infinite;
    while (high - low > 1) (magnitude((low + high) / 2) <= target ? low : high) = (low + high) / 2;
    const double middle = (magnitude(low) + magnitude(high)) / 2;
    const unsigned code = target < middle || (target == middle && low % 2 == 0) ? low : high;
    return code + (std::signbit(value) ? sign : 0);
  }
};

constexpr Definition kDefinitions[] = {
    {Float16, 10, 15, 0x8000, 0x7bff, 0x7e00, true},
    {Bfloat16, 7, 127, 0x8000, 0x7f7f, 0x7fc0, true},
    {Float8e4m3, 3, 7, 0x80, 0x7e, 0x7f, false},
    {Float8e5m2, 2, 15, 0x80, 0x7b, 0x7f, true},
};

}  // namespace

TEST_CASE("every type and operator equals the scalar reference bit for bit") {
  std::mt19937 random(1);
  for (int index = 0; index < kTypeCount * kOpCount; ++index) {
    const auto type = static_cast<DataType>(index / kOpCount);
    const auto op = static_cast<ReduceOp>(index % kOpCount);
    if (!can_reduce(type, op)) continue;
    for (const std::size_t count : {0, 1, 2, 7, 8, 33, 127, 1021}) {
      const std::size_t input_count = count == 33 ? 256 : 2 + random() % 4, skew = random() % 8;
      const std::size_t bytes = skew + count * size_of(type) + 8;
      std::vector<Bytes> arrays;
      std::vector<const void*> inputs;
      while (inputs.size() < input_count) {
        inputs.push_back(&arrays.emplace_back(awkward_bytes(bytes, type, random))[skew]);
      }
      const double divisor = op == Avg ? static_cast<double>(input_count) : 1;
      Bytes& in_place = arrays[random() % input_count];
      Bytes expected = in_place, apart = in_place;
      fold_scalar({&expected[skew], inputs.data(), input_count, count, type, op,
                   op == Avg ? Fold::Finish::Divide : Fold::Finish::Nothing, divisor});
      reduce(&apart[skew], inputs, count, type, op, divisor);
      reduce(&in_place[skew], inputs, count, type, op, divisor);
      CAPTURE(type, op, count);
      REQUIRE((apart == expected && in_place == expected));
    }
  }
}

TEST_CASE("narrow floats follow their definitions, for every code") {
  std::mt19937 random(2);
  for (const Definition& format : kDefinitions) {
    // Every pair of 8-bit codes; every 16-bit code, with a partner near enough to round against.
    constexpr std::size_t kCount = 1 << 16;
    const std::size_t size = size_of(format.type);
    Bytes a(kCount * size), b = a, fast = a, reference = a;
    std::vector<float> x(kCount), y(kCount);
    for (unsigned i = 0; i < kCount; ++i) {
      const unsigned other = size == 1 ? i >> 8 : (i ^ (random() & 0x9fff));
      std::memcpy(&a[i * size], &i, size);
      std::memcpy(&b[i * size], &other, size);
      x[i] = static_cast<float>(format.value(i % (2 * format.sign)));
      y[i] = static_cast<float>(format.value(other));
    }
    const void* const inputs[] = {a.data(), b.data()};
    for (const ReduceOp op : {Sum, Prod}) {
      reduce(fast.data(), inputs, kCount, format.type, op);
      fold_scalar({reference.data(), inputs, 2, kCount, format.type, op});
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < kCount; ++i) {
        const unsigned expected = format.nearest(op == Sum ? x[i] + y[i] : x[i] * y[i]);
        wrong += std::memcmp(&fast[i * size], &expected, size) != 0;
      }
      CAPTURE(format.type, op);
      CHECK(wrong == 0);
      CHECK((fast == reference));
    }
  }
}

TEST_CASE("narrow floats are rounded once, after all the inputs") {
  // 256 + 1 + 1 in bf16, and 2048 + 1 + 1 in fp16: rounding each sum would lose both ones.
  CHECK(reduced<std::uint16_t>(Bfloat16, Sum, {0x4380, 0x3f80, 0x3f80}) == 0x4381);
  CHECK(reduced<std::uint16_t>(Float16, Sum, {0x6800, 0x3c00, 0x3c00}) == 0x6801);
  CHECK(reduced<std::uint16_t>(Float16, Avg, {0x7bff, 0x7bff}, 2) == 0x7bff);
  CHECK(reduced<float>(Float32, Sum, {1e8F, 1, -1e8F}) == 0);
  CHECK(reduced<float>(Float32, Sum, {1e8F, -1e8F, 1}) == 1);
}

TEST_CASE("an average of narrow floats weighs its inputs, and keeps equal values, for every code") {
  std::mt19937 random(3);
  for (const Definition& format : kDefinitions) {
    constexpr std::size_t kCount = 1 << 16;
    const std::size_t size = size_of(format.type);
    const auto mean = [&](const Bytes& x, const Bytes& y, std::array<std::uint16_t, 2> counts,
                          std::size_t piece) {
      Bytes out(x.size());
      for (std::size_t at = 0; at < out.size(); at += piece * size) {
        average(&out[at], std::array<const void*, 2>{&x[at], &y[at]}, counts, piece, format.type);
      }
      return out;
    };
    Bytes a(kCount * size), b = a, weighed = a, kept = a;
    for (unsigned i = 0; i < kCount; ++i) {
      const unsigned other = size == 1 ? i >> 8 : (i ^ (random() & 0x81ff));
      const double value = format.value(i % (2 * format.sign));
      const unsigned expected = format.nearest((5 * value + 2 * format.value(other)) / 7);
      const unsigned same = format.nearest(value);
      std::memcpy(&a[i * size], &i, size);
      std::memcpy(&b[i * size], &other, size);
      std::memcpy(&weighed[i * size], &expected, size);
      std::memcpy(&kept[i * size], &same, size);
    }
    // Pieces of one element go to the scalar code.
    for (const std::size_t piece : {kCount, std::size_t{1}}) {
      CAPTURE(format.type, piece);
      CHECK((mean(a, b, {5, 2}, piece) == weighed));
      CHECK((mean(a, a, {254, 1}, piece) == kept));
      CHECK((mean(a, a, {3, 3}, piece) == kept));
    }
  }
}

TEST_CASE("NaNs and zeroes do not depend on the order of the inputs") {
  using Bits = std::uint32_t;
  constexpr Bits kNan = 0x7fc00000, kOddNan = 0xff812345, kOne = 0x3f800000, kMinusZero = 1U << 31;
  for (const ReduceOp op : {Sum, Prod, Min, Max}) {
    CHECK(reduced<Bits>(Float32, op, {kOddNan, kOne, 0}) == kNan);
    CHECK(reduced<Bits>(Float32, op, {0, kOne, kOddNan}) == kNan);
  }
  CHECK(reduced<Bits>(Float32, Sum, {0x7f800000, 0xff800000}) == kNan);
  CHECK(reduced<Bits>(Float32, Sum, {kMinusZero, kMinusZero}) == kMinusZero);
  CHECK(reduced<Bits>(Float32, Min, {0, kMinusZero}) == kMinusZero);
  CHECK(reduced<Bits>(Float32, Min, {kMinusZero, 0}) == kMinusZero);
  CHECK(reduced<Bits>(Float32, Max, {0, kMinusZero}) == 0);
  CHECK(reduced<Bits>(Float32, Max, {kMinusZero, 0}) == 0);
  CHECK(reduced<Bits>(Float32, Sum, {kOddNan}) == kOddNan);
  CHECK(reduced<double>(Float64, Max, {-3, -2, -5}) == -2);
}

TEST_CASE("the caller's floating-point mode changes nothing, and is kept") {
  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  const auto subnormal = reduced<std::uint32_t>(Float32, Sum, {1, 2});
  const auto rounded = reduced<float>(Float32, Sum, {1, 1e-20F});
  volatile float tiny = 1e-20F;
  const volatile bool still_upward = 1 + tiny > 1;
  std::fesetenv(&saved);
  CHECK(subnormal == 3);
  CHECK(rounded == 1);
  CHECK(still_upward);
}

TEST_CASE("integers wrap, and their average truncates") {
  CHECK(reduced<std::int8_t>(Int8, Sum, {100, 100}) == -56);
  CHECK(reduced<std::uint16_t>(Uint16, Prod, {65535, 65535}) == 1);
  CHECK(reduced<std::int8_t>(Int8, Min, {5, -7, 3}) == -7);
  CHECK(reduced<std::uint64_t>(Uint64, Max, {1, 1ULL << 63}) == 1ULL << 63);
  CHECK(reduced<std::int32_t>(Int32, Avg, {-3, -4}, 2) == -3);
  CHECK(reduced<std::uint8_t>(Uint8, Avg, {200, 55}, 256) == 0);
  CHECK(reduced<std::uint64_t>(Uint64, Avg, {~0ULL - 3, 1, 2}, 3) == ~0ULL / 3);
  CHECK(reduced<std::int32_t>(Int32, BitAnd, {12, 10}) == 8);
  CHECK(reduced<std::int32_t>(Int32, BitOr, {12, 10}) == 14);
  CHECK(reduced<std::int32_t>(Int32, BitXor, {12, 10}) == 6);
}

TEST_CASE("bool is logic") {
  for (const ReduceOp op : {Sum, Max, BitOr})
    CHECK(reduced<std::uint8_t>(Bool, op, {1, 0, 255}) == 1);
  for (const ReduceOp op : {Prod, Min, BitAnd}) {
    CHECK(reduced<std::uint8_t>(Bool, op, {1, 2}) == 1);
    CHECK(reduced<std::uint8_t>(Bool, op, {1, 0}) == 0);
  }
  CHECK(reduced<std::uint8_t>(Bool, BitXor, {1, 2}) == 0);
}

TEST_CASE("scale multiplies each type") {
  CHECK(scaled<float>(Float32, 3, 0.1) == 3 * 0.1F);
  CHECK(scaled<double>(Float64, 3, 0.1) == 3 * 0.1);
  CHECK(scaled<std::uint16_t>(Bfloat16, 0x4040, -0.5) == 0xbfc0);
  CHECK(scaled<std::uint8_t>(Float8e4m3, 0x38, 1000) == 0x7e);
  CHECK(scaled<std::int64_t>(Int64, (1LL << 60) + 1, -3) == -(3LL << 60) - 3);
  CHECK(scaled<std::int32_t>(Int32, 7, 0.5) == 4);
  CHECK(scaled<std::int8_t>(Int8, 100, 2.5) == 127);
  const std::uint16_t half = 0xb800;
  CHECK(to_double(&half, Float16) == -0.5);
}

TEST_CASE("operators that mean nothing for a type are refused") {
  CHECK_FALSE(can_reduce(Float32, BitOr));
  CHECK_FALSE(can_reduce(Float8e5m2, BitXor));
  CHECK_FALSE(can_reduce(Bool, Avg));
  CHECK_FALSE(can_reduce(static_cast<DataType>(kTypeCount), Sum));
  CHECK_FALSE(can_reduce(Int8, static_cast<ReduceOp>(kOpCount)));
  CHECK(can_reduce(Int16, Avg));
}

}  // namespace meshccl::reduce
