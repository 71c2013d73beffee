// What a command has to say, apart from the form that it is shown in. All strings but Figure::svg
// are plain text, and may come from a user's file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace meshccl::report {

struct Table {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows = {};
};

/// Shown only in HTML.
struct Figure {
  std::string title;
  std::string svg;
  std::string caption = {};
  bool wide = false;  ///< Two to a row, not three.
};

struct Section {
  std::string title;
  std::vector<std::string> text = {};
  std::vector<Figure> figures = {};
  Table table = {};
  bool detail = false;  ///< Folded away in HTML, and left out of the terminal.
};

struct Report {
  std::string title;
  std::vector<Section> sections = {};
};

std::string to_text(const Report& report);
/// One page that loads nothing else and runs no script.
std::string to_html(const Report& report);
std::string to_csv(const Table& table);

/// A letter, a digit, '-', '_' or '.'.
bool is_plain_letter(unsigned char c);
/// Control characters become spaces, so that a name cannot end a line or drive a terminal.
std::string one_line(std::string_view text);
std::string escape_xml(std::string_view text);
/// In double quotes, as both DOT and YAML read them.
std::string quote_string(std::string_view text);
/// In characters, not bytes.
std::size_t text_width(std::string_view text);

/// Three or four figures, with no exponent.
std::string show_number(double value);
std::string show_bytes(std::uint64_t bytes);
std::string show_seconds(double seconds);

}  // namespace meshccl::report
