#include "topology/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <meshccl/error.hpp>

#include "topology/import/text.hpp"

namespace meshccl {
namespace {

// digits / scale, followed by `unit`.
struct Quantity {
  bool valid = false;
  std::uint64_t digits = 0;
  std::uint64_t scale = 1;
  std::string unit;
  std::string lower_unit;

  // Rounded; past `limit`, limit + 1.
  std::uint64_t times(std::uint64_t factor, std::uint64_t limit) const {
    const auto product = (static_cast<__uint128_t>(digits) * factor + scale / 2) / scale;
    return product > limit ? limit + 1 : static_cast<std::uint64_t>(product);
  }
};

Quantity read_quantity(std::string_view text) {
  constexpr int kMaxDigits = 18;
  Quantity quantity;
  std::size_t at = std::min(text.find_first_not_of(" \t"), text.size());
  int count = 0;
  char point = 0;
  for (; at < text.size() && count < kMaxDigits; ++at) {
    if ((text[at] == '.' || text[at] == ',') && point == 0) {
      point = text[at];
    } else if (text[at] >= '0' && text[at] <= '9') {
      quantity.digits = quantity.digits * 10 + (text[at] - '0');
      if (point != 0) quantity.scale *= 10;
      ++count;
    } else {
      break;
    }
  }
  // "1,000" is one in some countries and a thousand in others.
  quantity.valid = count > 0 && !(point == ',' && quantity.scale == 1000);
  for (; at < text.size(); ++at) {
    const auto letter = static_cast<unsigned char>(text[at]);
    if (text.substr(at, 2) == "\u00a0") {
      ++at;
    } else if (std::isspace(letter) == 0) {
      quantity.unit += text[at];
    }
  }
  quantity.lower_unit = fold_case(quantity.unit);
  return quantity;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

// Removes a leading k, m, g or t, and returns its value.
std::uint64_t take_prefix(Quantity& quantity, std::uint64_t base) {
  std::uint64_t factor = 1;
  for (const char prefix : {'k', 'm', 'g', 't'}) {
    factor *= base;
    if (!quantity.lower_unit.starts_with(prefix)) continue;
    quantity.unit.erase(0, 1);
    quantity.lower_unit.erase(0, 1);
    return factor;
  }
  return 1;
}

std::string exact_decimal(std::uint64_t value, std::uint64_t unit) {
  std::string text = std::to_string(value / unit);
  if (value % unit == 0) return text;
  text += "." + std::to_string(unit + value % unit).substr(1);
  return text.erase(text.find_last_not_of('0') + 1);
}

[[noreturn]] void refuse_quantity(std::string_view text, const char* what, const char* forms) {
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("\"{}\" is not {}; write it like {}", text.substr(0, 60), what, forms));
}

}  // namespace

std::string plain_spelling(std::string_view text) {
  std::string plain = fold_case(text);
  std::erase_if(plain, [](char letter) { return letter == '-' || letter == '_'; });
  return plain;
}

Speed parse_speed(std::string_view text) {
  Quantity quantity = read_quantity(text);
  const bool has_unit = !quantity.unit.empty();
  const std::uint64_t factor = take_prefix(quantity, 1000);
  const bool bytes = is_one_of(quantity.unit, {"B/s", "B/S", "Bps", "B/sec"}) ||
                     is_one_of(quantity.lower_unit, {"byte/s", "bytes/s"});
  const bool bits =
      quantity.unit == "b" ||
      is_one_of(quantity.lower_unit, {"", "b/s", "b/sec", "bps", "bit", "bits", "bit/s", "bits/s",
                                      "bit/sec", "be", "e", "ig", "ige"});
  const Speed speed = quantity.times(bytes ? factor * 8 : factor, kMaxSpeed);
  if (!quantity.valid || !has_unit || !(bits || bytes) || speed == 0 || speed > kMaxSpeed) {
    refuse_quantity(text, "a speed above 0 and up to 1000T", "100G, 250M, 100 Gb/s or 12.5 GB/s");
  }
  return speed;
}

std::string format_speed(Speed speed) {
  if (speed >= kGigabit) return exact_decimal(speed, kGigabit) + "G";
  if (speed >= 1'000'000) return exact_decimal(speed, 1'000'000) + "M";
  return exact_decimal(speed, 1000) + "k";
}

std::uint32_t parse_latency(std::string_view text) {
  const Quantity quantity = read_quantity(text);
  std::uint64_t factor = 0;
  if (quantity.lower_unit == "ns") factor = 1;
  if (is_one_of(quantity.lower_unit, {"us", "\u00b5s", "\u03bcs"})) factor = 1000;
  if (quantity.lower_unit == "ms") factor = 1'000'000;
  const std::uint64_t nanoseconds = quantity.times(factor, UINT32_MAX);
  if (!quantity.valid || factor == 0 || nanoseconds > UINT32_MAX) {
    refuse_quantity(text, "a time of up to 4 seconds", "800ns, 1.5us or 2ms");
  }
  return static_cast<std::uint32_t>(nanoseconds);
}

std::string format_latency(std::uint32_t nanoseconds) {
  return exact_decimal(nanoseconds, 1000) + "us";
}

std::uint64_t parse_size(std::string_view text) {
  constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 50;
  Quantity quantity = read_quantity(text);
  const std::uint64_t bytes = quantity.times(take_prefix(quantity, 1024), kMaxSize);
  if (!quantity.valid || !is_one_of(quantity.lower_unit, {"", "b", "ib"}) || bytes > kMaxSize) {
    refuse_quantity(text, "a size of up to 1024T", "8, 48K, 16M or 1GiB");
  }
  return bytes;
}

}  // namespace meshccl
