// Speeds, times and sizes as people type them. A parser throws an Error that shows valid forms.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "topology/topology.hpp"

namespace meshccl {

inline constexpr Speed kGigabit = 1'000'000'000;
inline constexpr Speed kMaxSpeed = 1'000'000 * kGigabit;

/// A typed name as it is compared: in lower case, without '-' and '_'.
std::string plain_spelling(std::string_view text);

/// "100G", "250M", "100 Gb/s", "100Gbps", "100GbE", "12.5 GB/s". A bare number is refused.
Speed parse_speed(std::string_view text);
/// "100G", "12.5G", "250M". Exact: parse_speed reads it back.
std::string format_speed(Speed speed);

/// "1.5us", "800 ns", "2ms", in nanoseconds.
std::uint32_t parse_latency(std::string_view text);
std::string format_latency(std::uint32_t nanoseconds);

/// Bytes: "8", "48K", "16 MiB", "1G". Prefixes are binary, as in nccl-tests.
std::uint64_t parse_size(std::string_view text);

}  // namespace meshccl
