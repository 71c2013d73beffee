#include <cmath>
#include <cstring>

#include "lib/reduce/fold.hpp"
#include "lib/reduce/formats.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::reduce {
namespace {

template <class Visitor>
auto with_format(DataType type, Visitor visit) {
  switch (type) {
    case DataType::Int8:
      return visit(format::Plain<std::int8_t>());
    case DataType::Uint8:
      return visit(format::Plain<std::uint8_t>());
    case DataType::Int16:
      return visit(format::Plain<std::int16_t>());
    case DataType::Uint16:
      return visit(format::Plain<std::uint16_t>());
    case DataType::Int32:
      return visit(format::Plain<std::int32_t>());
    case DataType::Uint32:
      return visit(format::Plain<std::uint32_t>());
    case DataType::Int64:
      return visit(format::Plain<std::int64_t>());
    case DataType::Uint64:
      return visit(format::Plain<std::uint64_t>());
    case DataType::Float16:
      return visit(format::Float16());
    case DataType::Float32:
      return visit(format::Plain<float>());
    case DataType::Float64:
      return visit(format::Plain<double>());
    case DataType::Bfloat16:
      return visit(format::Bfloat16());
    case DataType::Float8e4m3:
      return visit(format::Float8e4m3());
    case DataType::Float8e5m2:
      return visit(format::Float8e5m2());
    case DataType::Bool:
      break;
  }
  return visit(format::Boolean());
}

template <class Format>
typename Format::Wide element_at(const void* array, std::size_t index) {
  typename Format::Stored value;
  std::memcpy(&value, static_cast<const std::byte*>(array) + index * sizeof value, sizeof value);
  return Format::widen(value);
}

template <ReduceOp Op, class T>
T combine_floats(T a, T b) {
  if (Op == ReduceOp::Sum) return a + b;
  if (Op == ReduceOp::Prod) return a * b;
  if (std::isunordered(a, b)) return std::numeric_limits<T>::quiet_NaN();
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (Op == ReduceOp::Min) ? a : b;
}

template <ReduceOp Op, class T>
T combine_integers(T a, T b) {
  // Unsigned and wide, so that nothing overflows.
  const auto x = static_cast<std::uint64_t>(+a), y = static_cast<std::uint64_t>(+b);
  if (Op == ReduceOp::Sum) return static_cast<T>(x + y);
  if (Op == ReduceOp::Prod) return static_cast<T>(x * y);
  if (Op == ReduceOp::BitAnd) return static_cast<T>(x & y);
  if (Op == ReduceOp::BitOr) return static_cast<T>(x | y);
  if (Op == ReduceOp::BitXor) return static_cast<T>(x ^ y);
  return Op == ReduceOp::Min ? std::min(a, b) : std::max(a, b);
}

template <class T>
T saturate_to(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

template <class T>
T finish_element(T value, Fold::Finish finish, double operand) {
  const bool divide = finish == Fold::Finish::Divide;
  if constexpr (std::is_floating_point_v<T>) {
    return divide ? value / static_cast<T>(operand) : value * static_cast<T>(operand);
  } else {
    const std::int64_t whole = saturate_to<std::int64_t>(operand);
    if (static_cast<double>(whole) == operand) {
      if (!divide) return combine_integers<ReduceOp::Prod>(value, static_cast<T>(whole));
      using Quotient = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
      if (whole > 0) return static_cast<T>(value / static_cast<Quotient>(whole));
    }
    const auto real = static_cast<double>(value);
    return saturate_to<T>(divide ? real / operand : std::nearbyint(real * operand));
  }
}

template <class Format>
typename Format::Wide input_at(const Fold& fold, std::size_t input, std::size_t index) {
  const auto value = element_at<Format>(fold.inputs[input], index);
  if constexpr (sizeof value > sizeof(typename Format::Stored)) {
    if (fold.weights != nullptr) return value * fold.weights[input];
  }
  return value;
}

template <class Format, ReduceOp Op>
[[gnu::noinline]] void fold_elements(const Fold& fold, std::size_t first) {
  for (std::size_t i = first; i < fold.count; ++i) {
    auto value = input_at<Format>(fold, 0, i);
    for (std::size_t k = 1; k < fold.input_count; ++k) {
      const auto next = input_at<Format>(fold, k, i);
      if constexpr (std::is_floating_point_v<decltype(value)>) {
        value = combine_floats<Op>(value, next);
      } else {
        value = combine_integers<Op>(value, next);
      }
    }
    if (fold.finish != Fold::Finish::Nothing) {
      value = finish_element(value, fold.finish, fold.operand);
    }
    const auto result = Format::narrow(value);
    std::memcpy(static_cast<std::byte*>(fold.out) + i * sizeof result, &result, sizeof result);
  }
}

template <class Format>
void fold_format(const Fold& fold, std::size_t first) {
  using enum ReduceOp;
  if constexpr (std::is_integral_v<typename Format::Wide>) {
    if (fold.op == BitAnd) return fold_elements<Format, BitAnd>(fold, first);
    if (fold.op == BitOr) return fold_elements<Format, BitOr>(fold, first);
    if (fold.op == BitXor) return fold_elements<Format, BitXor>(fold, first);
  }
  if (fold.op == Prod) return fold_elements<Format, Prod>(fold, first);
  if (fold.op == Min) return fold_elements<Format, Min>(fold, first);
  if (fold.op == Max) return fold_elements<Format, Max>(fold, first);
  fold_elements<Format, std::is_same_v<Format, format::Boolean> ? BitOr : Sum>(fold, first);
}

}  // namespace

void fold_scalar(const Fold& fold, std::size_t first) {
  with_format(fold.type, [&]<class Format>(Format) { fold_format<Format>(fold, first); });
}

double to_double(const void* element, DataType type) {
  return with_format(type, [&]<class Format>(Format) {
    return static_cast<double>(element_at<Format>(element, 0));
  });
}

}  // namespace meshccl::reduce
