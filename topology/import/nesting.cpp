#include "topology/import/nesting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

namespace meshccl {
namespace {

constexpr std::size_t kMaxNesting = 32;
// A saved wiring with the most cables has about 800,000.
constexpr std::size_t kMaxValues = 1'000'000;
// toml++ searches a list of all tables for each dotted key, and for each header that it meets
// again.
constexpr std::size_t kMaxDots = 20'000;
constexpr std::size_t kMaxTables = 90'000;

// The length of the string or comment that starts `text`, or 0.
std::size_t quoted_length(std::string_view text, Syntax syntax) {
  const auto through = [&](std::string_view close, std::size_t from) {
    return std::min(text.find(close, from), text.size() - close.size()) + close.size();
  };
  const bool toml = syntax == Syntax::Toml;
  if (text.starts_with(toml ? "#" : "//")) return std::min(text.find('\n'), text.size());
  if (!toml && text.starts_with("/*")) return through("*/", 2);
  const char quote = text[0];
  if (quote != '"' && (!toml || quote != '\'')) return 0;
  const bool is_long = toml && text.starts_with(std::string(3, quote));
  const std::string_view close = text.substr(0, is_long ? 3 : 1);
  std::size_t at = close.size();
  while (at < text.size() && !text.substr(at).starts_with(close)) {
    at += quote == '"' && text[at] == '\\' ? 2 : 1;
  }
  // A long string may end in more quotes than the three that close it.
  return std::min(is_long ? text.find_first_not_of(quote, at) : at + 1, text.size());
}

}  // namespace

void check_nesting(std::string_view text, Syntax syntax, const std::string& source) {
  std::size_t at = 0;
  const auto count = [&](std::size_t& counter, std::size_t limit, const char* what) {
    if (++counter <= limit) return;
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{}, line {}: the limit is {} {}", source,
                            1 + std::count(text.begin(), text.begin() + at, '\n'), limit, what));
  };
  std::size_t depth = 0, key_parts = 1, values = 0, dots = 0, tables = 0;
  char previous = '\n';
  for (; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' || c == '\'' || c == '#' || c == '/') {
      at += std::max<std::size_t>(quoted_length(text.substr(at), syntax), 1) - 1;
    } else if (c == '.' && syntax == Syntax::Toml) {
      count(key_parts, kMaxNesting, "parts in a key");
      count(dots, kMaxDots, "dots in keys and numbers");
    } else if (c == '[' || c == '{') {
      if (syntax == Syntax::Toml && (c == '{' || previous == '\n')) {
        count(tables, kMaxTables, "tables");
      }
      count(depth, kMaxNesting, "levels of brackets");
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
    if (c == ',' || c == '=' || c == '[' || c == '{') count(values, kMaxValues, "values");
    if (c == ',' || c == '=' || c == '\n') key_parts = 1;
    if (c != ' ' && c != '\t') previous = c;
  }
}

}  // namespace meshccl
