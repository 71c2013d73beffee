// The limits of TOML and JSON files. They are checked before a parser sees the text, because the
// parsers recurse on a long dotted key, and take a hundred bytes of memory for each value.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace meshccl {

enum class Syntax : std::uint8_t { Toml, Json };

/// Throws, naming `source` and the line, past the limits that docs/topology.md lists.
void check_nesting(std::string_view text, Syntax syntax, const std::string& source);

}  // namespace meshccl
