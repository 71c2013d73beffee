// Reports for the terminal and for spreadsheets, and the escaping that all forms share.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "tools/report/report.hpp"

namespace meshccl::report {
namespace {

constexpr std::size_t kTerminalColumns = 100;

std::string wrapped(std::string_view text) {
  std::string out;
  while (text.size() > kTerminalColumns) {
    const std::size_t cut = text.rfind(' ', kTerminalColumns);
    if (cut == std::string_view::npos) break;
    out += fmt::format("{}\n", text.substr(0, cut));
    text.remove_prefix(cut + 1);
  }
  return out + std::string(text) + '\n';
}

std::string aligned(const Table& table) {
  std::vector<std::vector<std::string>> rows = table.rows;
  rows.insert(rows.begin(), table.header);
  std::vector<std::size_t> widths(table.header.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], text_width(row[i]));
  }
  std::string out;
  for (const auto& row : rows) {
    std::string line = "  ";
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += one_line(row[i]) + std::string(widths[i] - text_width(row[i]) + 2, ' ');
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return out;
}

std::string csv_cell(std::string_view text) {
  std::string cell = one_line(text);
  // A spreadsheet would run these as formulas.
  const std::size_t first = cell.find_first_not_of(' ');
  if (first != std::string::npos && cell.find_first_of("=+-@") == first) cell.insert(0, "'");
  if (cell.find_first_of(",;\"|") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace

std::string to_text(const Report& report) {
  std::string out = one_line(report.title) + '\n';
  for (const Section& section : report.sections) {
    if (section.detail || (section.text.empty() && section.table.rows.empty())) continue;
    if (!section.title.empty()) out += '\n' + one_line(section.title) + '\n';
    for (const std::string& paragraph : section.text) out += wrapped(one_line(paragraph));
    if (!section.table.rows.empty()) out += aligned(section.table);
  }
  return out;
}

std::string to_csv(const Table& table) {
  std::string out;
  const auto add = [&](const std::vector<std::string>& row) {
    for (std::size_t i = 0; i < row.size(); ++i) out += (i == 0 ? "" : ",") + csv_cell(row[i]);
    out += '\n';
  };
  add(table.header);
  for (const auto& row : table.rows) add(row);
  return out;
}

bool is_plain_letter(unsigned char c) {
  return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
}

std::string one_line(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    std::size_t control = byte < 0x20 || byte == 0x7F ? 1 : 0;
    // YAML also ends a line at U+0085, U+2028 and U+2029.
    if (byte == 0xC2 && text.size() > 1 && (text[1] & 0xE0) == 0x80) control = 2;
    if (text.starts_with("\u2028") || text.starts_with("\u2029")) control = 3;
    out += control > 0 ? ' ' : text[0];
    text.remove_prefix(std::max<std::size_t>(control, 1));
  }
  return out;
}

std::string escape_xml(std::string_view text) {
  std::string out;
  for (const char c : one_line(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    out += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return out;
}

std::string quote_string(std::string_view text) {
  std::string out = "\"";
  for (const char c : one_line(text)) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out + '"';
}

std::size_t text_width(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

std::string show_number(double value) {
  int decimals = value >= 999.95 ? 0 : 1;
  for (double limit = 9.995; value > 0 && value < limit && decimals < 6; limit /= 10) ++decimals;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string show_bytes(std::uint64_t bytes) {
  constexpr std::array<const char*, 5> kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  while (unit + 1 < kUnits.size() && bytes >> (10 * (unit + 1)) != 0) ++unit;
  return fmt::format("{:.4g} {}", static_cast<double>(bytes) / (1ULL << (10 * unit)), kUnits[unit]);
}

std::string show_seconds(double seconds) {
  if (seconds < 1e-3) return show_number(seconds * 1e6) + " us";
  return seconds < 1 ? show_number(seconds * 1e3) + " ms" : show_number(seconds) + " s";
}

}  // namespace meshccl::report
