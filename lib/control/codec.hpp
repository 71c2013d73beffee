// The encoding of set-up messages. A struct takes part through a function
// `template <class Codec> void fields(Codec& codec, Struct& value)` that lists its members.
// Integers are variable-length, since the root may sit behind a slow network.
#pragma once

#include <array>
#include <cstdint>
#include <meshccl/error.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace meshccl::control {

class Encoder {
 public:
  template <class... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }
  void raw(const std::uint8_t* data, std::size_t size) { bytes_.append(data, data + size); }
  std::string take() { return std::move(bytes_); }

 private:
  void put_unsigned(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }
  void put(const std::string& text) {
    put_unsigned(text.size());
    bytes_ += text;
  }
  template <std::size_t N>
  void put(const std::array<std::uint8_t, N>& block) {
    raw(block.data(), N);
  }
  template <class T>
  void put(const std::vector<T>& list) {
    put_unsigned(list.size());
    for (const T& item : list) put(item);
  }
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      fields(*this, const_cast<T&>(value));  // One list serves both ways; this way only reads.
    } else if constexpr (std::is_signed_v<T>) {
      const auto doubled = static_cast<std::uint64_t>(value) << 1U;
      put_unsigned(value < 0 ? ~doubled : doubled);
    } else {
      put_unsigned(static_cast<std::uint64_t>(value));
    }
  }

  std::string bytes_;
};

/// Throws on bytes that no Encoder made. An enum must have an unsigned type, and may get any value.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}
  template <class... T>
  void operator()(T&... values) {
    (get(values), ...);
  }
  void raw(std::uint8_t* data, std::size_t size) {
    for (const char byte : take(size)) *data++ = static_cast<std::uint8_t>(byte);
  }
  static void require(bool condition) {
    if (!condition) throw Error(ErrorCode::Remote, "a peer sent a malformed set-up message");
  }

 private:
  std::string_view take(std::uint64_t size) {
    require(size <= rest_.size());
    const std::string_view front = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return front;
  }
  std::uint64_t get_unsigned() {
    std::uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      require(shift < 64);
      const auto byte = static_cast<std::uint8_t>(take(1).front());
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
  }
  void get(std::string& text) { text = take(get_unsigned()); }
  template <std::size_t N>
  void get(std::array<std::uint8_t, N>& block) {
    raw(block.data(), N);
  }
  template <class T>
  void get(std::vector<T>& list) {
    // Grows as it reads, so that a false count cannot claim memory.
    list.clear();
    for (std::uint64_t count = get_unsigned(); count > 0; --count) get(list.emplace_back());
  }
  template <class T>
  void get(T& value) {
    if constexpr (std::is_class_v<T>) {
      fields(*this, value);
    } else if constexpr (std::is_signed_v<T>) {
      const std::uint64_t folded = get_unsigned();
      const auto wide =
          static_cast<std::int64_t>((folded & 1U) != 0 ? ~(folded >> 1U) : folded >> 1U);
      require(std::in_range<T>(wide));
      value = static_cast<T>(wide);
    } else {
      const std::uint64_t wide = get_unsigned();
      require(sizeof(T) == 8 || wide >> (8 * sizeof(T) % 64) == 0);
      value = static_cast<T>(wide);
    }
  }

  std::string_view rest_;
};

template <class... T>
std::string encode(const T&... values) {
  Encoder encoder;
  encoder(values...);
  return encoder.take();
}

/// Ignores what follows the value.
template <class T>
T decode(std::string_view bytes) {
  T value{};
  Decoder decoder(bytes);
  decoder(value);
  return value;
}

}  // namespace meshccl::control
