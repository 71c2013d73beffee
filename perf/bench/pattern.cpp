#include "perf/bench/pattern.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "topology/random.hpp"

namespace meshccl::bench {
namespace {

constexpr std::size_t kPeriod = 4093;

// The stored bits of a float's mantissa; 0 for the other types.
int mantissa_bits(DataType type) {
  using enum DataType;
  switch (type) {
    case Float8e5m2:
      return 2;
    case Float8e4m3:
      return 3;
    case Bfloat16:
      return 7;
    case Float16:
      return 10;
    case Float32:
      return 23;
    case Float64:
      return 52;
    default:
      return 0;
  }
}

// Rounds to nearest even. The values here never overflow.
std::uint64_t encode_float(double value, DataType type) {
  if (type == DataType::Float64 || value == 0) return std::bit_cast<std::uint64_t>(value);
  const int width = 8 * static_cast<int>(size_of(type)), mantissa = mantissa_bits(type);
  const int lowest = 2 - (1 << (width - mantissa - 2));
  const int exponent = std::max(std::ilogb(value), lowest);
  const auto significand =
      static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa - exponent)));
  return (std::uint64_t{value < 0} << (width - 1)) +
         (static_cast<std::uint64_t>(exponent - lowest) << mantissa) + significand;
}

// For floats of one or two bytes. Infinities and NaNs come out as very large numbers.
double decode_float(const std::byte* element, DataType type) {
  const int width = 8 * static_cast<int>(size_of(type)), mantissa = mantissa_bits(type);
  int bits = 0;
  std::memcpy(&bits, element, size_of(type));
  const int magnitude = bits % (1 << (width - 1));
  const int above_lowest = std::max((magnitude >> mantissa) - 1, 0);
  const int lowest = 2 - (1 << (width - mantissa - 2));
  const double value =
      std::ldexp(magnitude - (above_lowest << mantissa), lowest + above_lowest - mantissa);
  return magnitude == bits ? value : -value;
}

// Chooses whole numbers so small that no partial result is rounded, or wraps before a division.
class ExactReduction {
 public:
  ExactReduction(DataType type, std::uint64_t seed, ReduceOp op, int ranks)
      : type_(type), seed_(seed), op_(type == DataType::Bool ? logical(op) : op), ranks_(ranks) {
    using enum DataType;
    const int width = 8 * static_cast<int>(size_of(type));
    limit_ = is_float() ? std::int64_t{2} << std::min(mantissa_bits(type), 40)
                        : (std::int64_t{1} << std::min(width - 1, 40)) - 1;
    if (op == ReduceOp::PreMulSum) limit_ /= 2;
    is_signed_ = type != Uint8 && type != Uint16 && type != Uint32 && type != Uint64;
  }

  std::uint64_t input_bits(int rank, std::size_t index) const { return encode(input(rank, index)); }

  std::uint64_t result_bits(std::size_t index) const {
    std::int64_t result = scaled_input(0, index);
    for (int rank = 1; rank < ranks_; ++rank) result = combine(result, scaled_input(rank, index));
    if (op_ != ReduceOp::Avg) return encode(result);
    return is_float() ? encode_float(static_cast<double>(result) / ranks_, type_)
                      : encode(result / ranks_);
  }

  // The mean of k inputs is off by up to half the last place of the largest input, and makes up
  // k / n of the result. At worst every k from 2 to n occurs, and the expected mean is rounded too.
  double tolerance() const {
    if (op_ != ReduceOp::Avg || !is_float() || size_of(type_) > 2 || ranks_ <= 2) return 0;
    // No mean lies above the largest input, so one that is a power of two sets no last place.
    const int exponent = std::ilogb(static_cast<double>(largest_addend()) * 0.999);
    return std::ldexp(0.5, exponent - mantissa_bits(type_)) * (ranks_ + 3) / 2;
  }

 private:
  std::int64_t largest_addend() const { return std::max<std::int64_t>(1, limit_ / ranks_); }

  static ReduceOp logical(ReduceOp op) {
    if (op == ReduceOp::Sum || op == ReduceOp::Max) return ReduceOp::BitOr;
    return op == ReduceOp::Prod || op == ReduceOp::Min ? ReduceOp::BitAnd : op;
  }

  bool is_float() const { return mantissa_bits(type_) != 0; }

  std::uint64_t encode(std::int64_t value) const {
    if (is_float()) return encode_float(static_cast<double>(value), type_);
    return type_ == DataType::Bool ? value & 1 : value;
  }

  std::int64_t within(std::uint64_t random, std::int64_t limit) const {
    const auto size = static_cast<std::int64_t>((random >> 1) % (limit + 1));
    return is_signed_ && random % 2 != 0 ? -size : size;
  }

  // Where all ranks together would saturate the result, the first few in `turn` take part.
  std::int64_t input(int rank, std::size_t index) const {
    const std::uint64_t position = mix(seed_, index), random = mix(position, rank);
    const auto turn = static_cast<std::int64_t>((position % ranks_ + rank) % ranks_);
    const auto bits = static_cast<std::int64_t>(random);
    switch (op_) {
      case ReduceOp::Prod:
        if (!is_float()) return bits | 1;
        return (random % 2 == 0 ? 1 : -1) * (turn < 2 ? 1 + (bits >> 1 & 1) : 1);
      case ReduceOp::Max:
      case ReduceOp::Min:
        return within(random, limit_);
      case ReduceOp::BitAnd:
        return turn < 2 ? bits : -1;
      case ReduceOp::BitOr:
        return turn < 2 ? bits : 0;
      case ReduceOp::BitXor:
        return bits;
      default:
        return turn < limit_ ? within(random, largest_addend()) : 0;
    }
  }

  std::int64_t scaled_input(int rank, std::size_t index) const {
    return input(rank, index) * static_cast<std::int64_t>(reduction_for(op_, rank).scalar);
  }

  std::int64_t combine(std::int64_t a, std::int64_t b) const {
    switch (op_) {
      case ReduceOp::Prod:
        return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * b);
      case ReduceOp::Max:
        return std::max(a, b);
      case ReduceOp::Min:
        return std::min(a, b);
      case ReduceOp::BitAnd:
        return a & b;
      case ReduceOp::BitOr:
        return a | b;
      case ReduceOp::BitXor:
        return a ^ b;
      default:
        return a + b;
    }
  }

  DataType type_;
  std::uint64_t seed_;
  ReduceOp op_;
  int ranks_;
  std::int64_t limit_ = 0;
  bool is_signed_ = false;
};

}  // namespace

std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  return SeededRandom(seed * 0x100000001b3 + value).next();
}

Reduction reduction_for(ReduceOp op, int rank) {
  return {op, op == ReduceOp::PreMulSum && rank % 2 == 0 ? 2.0 : 1.0};
}

template <class BitsAt>
Pattern::Pattern(DataType type, std::size_t count, BitsAt bits_at)
    : type_(type),
      element_size_(size_of(type)),
      bytes_(count * element_size_),
      period_(std::min(count, kPeriod) * element_size_) {
  static_assert(std::endian::native == std::endian::little);
  for (std::size_t index = 0; index < std::min(count, kPeriod); ++index) {
    const std::uint64_t bits = bits_at(index);
    std::memcpy(&period_[index * element_size_], &bits, element_size_);
  }
}

Pattern Pattern::random(DataType type, std::size_t count, std::uint64_t seed) {
  const std::uint64_t mask = type == DataType::Bool ? 1 : ~std::uint64_t{0};
  return {type, count, [&](std::size_t index) { return mix(seed, index) & mask; }};
}

Pattern Pattern::contribution(DataType type, std::size_t count, std::uint64_t seed, ReduceOp op,
                              int rank, int ranks) {
  const ExactReduction reduction(type, seed, op, ranks);
  return {type, count, [&](std::size_t index) { return reduction.input_bits(rank, index); }};
}

Pattern Pattern::reduced(DataType type, std::size_t count, std::uint64_t seed, ReduceOp op,
                         int ranks) {
  const ExactReduction reduction(type, seed, op, ranks);
  Pattern pattern(type, count, [&](std::size_t index) { return reduction.result_bits(index); });
  pattern.tolerance_ = reduction.tolerance();
  return pattern;
}

void Pattern::fill(std::byte* data) const {
  for (std::size_t at = 0; at < bytes_; at += period_.size()) {
    std::memcpy(data + at, period_.data(), std::min(period_.size(), bytes_ - at));
  }
}

void Pattern::poison(std::byte* data) const {
  Pattern inverse = *this;
  for (std::byte& byte : inverse.period_) byte = ~byte;
  inverse.fill(data);
}

bool Pattern::is_near(const std::byte* found, const std::byte* wanted) const {
  if (tolerance_ == 0) return std::memcmp(found, wanted, element_size_) == 0;
  return std::abs(decode_float(found, type_) - decode_float(wanted, type_)) <= tolerance_;
}

std::size_t Pattern::count_wrong(const std::byte* data) const {
  std::size_t wrong = 0;
  for (std::size_t at = 0; at < bytes_; at += period_.size()) {
    const std::size_t length = std::min(period_.size(), bytes_ - at);
    if (std::memcmp(data + at, period_.data(), length) == 0) continue;
    for (std::size_t i = 0; i < length; i += element_size_) {
      wrong += is_near(data + at + i, &period_[i]) ? 0 : 1;
    }
  }
  return wrong;
}

}  // namespace meshccl::bench
