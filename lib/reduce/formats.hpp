// How each element type is widened for arithmetic, and rounded back.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace meshccl::reduce::format {

template <class T>
struct Plain {
  using Stored = T;
  using Wide = T;
  static T widen(T value) { return value; }
  /// Processors differ in the sign and payload of the NaNs that they make.
  static T narrow(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      if (__builtin_isnan(value)) return std::numeric_limits<T>::quiet_NaN();
    }
    return value;
  }
};

struct Boolean {
  using Stored = std::uint8_t;
  using Wide = std::uint8_t;
  static Wide widen(Stored value) { return value != 0; }
  static Stored narrow(Wide value) { return value; }
};

inline constexpr std::uint32_t kFloatInfinity = 0x7f800000, kFloatMagnitude = 0x7fffffff;

/// Drops the low `bits` bits, rounding to nearest even.
constexpr std::uint32_t round_off(std::uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

struct Bfloat16 {
  using Stored = std::uint16_t;
  using Wide = float;
  static constexpr Stored kNan = 0x7fc0;
  static float widen(Stored value) { return std::bit_cast<float>(std::uint32_t{value} << 16); }
  static Stored narrow(float value) {
    if (__builtin_isnan(value)) return kNan;
    return static_cast<Stored>(round_off(std::bit_cast<std::uint32_t>(value), 16));
  }
};

/// A float with fewer exponent bits than fp32. `Overflow` is the code for any magnitude too large:
/// infinity, or the largest number where there is none. Every code above it is a NaN.
template <class T, int Mantissa, T Overflow, T Nan>
struct Minifloat {
  using Stored = T;
  using Wide = float;
  static constexpr std::uint32_t kOverflow = Overflow, kNan = Nan;
  static constexpr int kSignBit = 8 * sizeof(T) - 1, kDropped = 23 - Mantissa;
  static constexpr bool kHasInfinity = Overflow % (1 << Mantissa) == 0;
  /// The difference between fp32's exponent bias and this one's, as fp32 bits.
  static constexpr std::uint32_t kRebias = (128U - (1U << (kSignBit - Mantissa - 1))) << 23;
  static constexpr std::uint32_t kLeastNormal = kRebias + (1U << 23);
  /// An fp32 whose last place is this format's least subnormal: adding it rounds to that place.
  static constexpr std::uint32_t kSubnormalMagic = kLeastNormal + (std::uint32_t{kDropped} << 23);

  static float widen(Stored value) {
    const std::uint32_t code = value & ((1U << kSignBit) - 1);
    std::uint32_t bits = (code << kDropped) + kRebias;
    if (code > kOverflow) return std::numeric_limits<float>::quiet_NaN();
    if (kHasInfinity && code == kOverflow) bits = kFloatInfinity;
    if (code < 1U << Mantissa) {
      bits = std::bit_cast<std::uint32_t>(std::bit_cast<float>(kSubnormalMagic + code) -
                                          std::bit_cast<float>(kSubnormalMagic));
    }
    return std::bit_cast<float>(bits | std::uint32_t{value} >> kSignBit << 31);
  }

  static Stored narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value), magnitude = bits & kFloatMagnitude;
    if (magnitude > kFloatInfinity) return Nan;
    std::uint32_t code = 0;
    if (magnitude < kLeastNormal) {
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(kSubnormalMagic);
      code = std::bit_cast<std::uint32_t>(sum) - kSubnormalMagic;
    } else {
      code = std::min(round_off(magnitude - kRebias, kDropped), kOverflow);
    }
    return static_cast<Stored>(code | bits >> 31 << kSignBit);
  }
};

using Float16 = Minifloat<std::uint16_t, 10, 0x7c00, 0x7e00>;
using Float8e4m3 = Minifloat<std::uint8_t, 3, 0x7e, 0x7f>;
using Float8e5m2 = Minifloat<std::uint8_t, 2, 0x7c, 0x7f>;

}  // namespace meshccl::reduce::format
