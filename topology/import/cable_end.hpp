// The grammar of one end of a cable, as it is written in one cell or in half a line:
//
//   end = NODE ":" PORT | NODE PORT | NODE "(" PORT ")" | PORT ("of" | "on") NODE | NODE
//
// Either name may have several words, and a remark in brackets after it. A port is marked when it
// follows a colon or starts with a word such as "port" or "p0". Where it is not, the text alone
// cannot tell "ash 1" from "Node 1", and the table as a whole chooses a NameRule.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace meshccl {

struct WrittenEnd {
  std::string node;
  std::string port = {};
};

/// How much of an end that has no marked port is the node's name.
enum class NameRule : std::uint8_t {
  OneWord,
  TwoWords,
  ThreeWords,
  Whole,
  UpToGluedPort,  ///< The port is joined on by punctuation, as in "ash-p0" or "ash/1".
};

/// Returns nothing if no port is marked.
std::optional<WrittenEnd> split_marked_end(std::string_view text);
WrittenEnd split_unmarked_end(std::string_view text, NameRule rule);
/// Whether an end's text, from its port on, goes on to another node and its port, as "p0 elm p1"
/// does.
bool holds_another_end(std::string_view port);

}  // namespace meshccl
