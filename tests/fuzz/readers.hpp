// What the fuzzers of file readers share. Any bytes are either read or refused with an Error.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <meshccl/error.hpp>
#include <optional>

#include "topology/file.hpp"
#include "topology/import/text.hpp"
#include "topology/network.hpp"

namespace meshccl::fuzz {

template <class Reader>
auto read_or_refuse(const std::uint8_t* data, std::size_t size, const Reader& read)
    -> std::optional<decltype(read(std::string()))> {
  try {
    return read(decode_text({reinterpret_cast<const char*>(data), size}, "input"));
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Also checks that the wiring which `read` returns can be saved and read back.
template <class Reader>
void read_wiring_or_refuse(const std::uint8_t* data, std::size_t size, const Reader& read) {
  const std::optional<Topology> topology = read_or_refuse(data, size, [&](const std::string& text) {
    Topology wiring = read(text);
    check_topology(wiring);
    // Larger networks are only slower to build.
    if (wiring.ranks() <= 16) build_network(wiring);
    return wiring;
  });
  if (topology && parse_topology(format_topology(*topology), "saved") != *topology) std::abort();
}

}  // namespace meshccl::fuzz
