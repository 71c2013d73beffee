// The unit that links carry. A link reads only `length`.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace meshccl::transport {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

/// Raised with every change to the frames or to the handshake.
inline constexpr std::uint32_t kWireVersion = 3;
inline constexpr std::size_t kMaxPayloadBytes = 256 << 10;
/// The last bytes of a header hold the fields of its kind of frame; see docs/frames.md.
inline constexpr std::size_t kFieldBytes = 32;

struct FrameHeader {
  std::uint32_t length = 0;  ///< Of the payload; at most kMaxPayloadBytes.
  std::uint8_t kind = 0;
  std::uint8_t flags = 0;
  std::uint8_t source = 0;
  std::uint8_t destination = 0;

  std::uint32_t sequence = 0;
  std::uint32_t ack = 0;  ///< The next sequence number expected on `ack_channel`, the other way.
  std::uint16_t channel = 0;
  std::uint16_t ack_channel = 0;
  std::uint16_t hops = 0;  ///< Relays passed so far.
  std::uint16_t unused = 0;
  /// For each of the first relays, which of its own links to take.
  std::array<std::uint16_t, 4> route{};

  std::array<std::byte, kFieldBytes> fields{};
};
static_assert(sizeof(FrameHeader) == 64);

}  // namespace meshccl::transport
