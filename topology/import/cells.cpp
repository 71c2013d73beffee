#include "topology/import/cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>
#include <utility>

#include "topology/import/text.hpp"

namespace meshccl {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr int kMaxTableLines = 100'000;
constexpr std::size_t kMaxLineBytes = 32768;
constexpr std::size_t kMaxTableCells = 1'000'000;
// The separator shows in this much of the text.
constexpr std::size_t kSampledBytes = 64 << 10;

// Where the quoted cell at the front of `text` closes; a stray quote opens nothing.
std::size_t closing_quote(std::string_view text, char separator) {
  if (!text.starts_with('"')) return kNowhere;
  std::size_t at = text.find('"', 1);
  while (at != kNowhere && text.substr(at).starts_with("\"\"")) at = text.find('"', at + 2);
  if (at == kNowhere) return kNowhere;
  const std::size_t next = separator == ' ' ? at + 1 : text.find_first_not_of(' ', at + 1);
  return next >= text.size() || text[next] == separator || text[next] == '\n' ? at : kNowhere;
}

std::string without_markup(std::string_view cell) {
  cell = trim_blanks(cell);
  for (const std::string_view mark : {"**", "`"}) {
    if (cell.size() > 2 * mark.size() && cell.starts_with(mark) && cell.ends_with(mark)) {
      cell = cell.substr(mark.size(), cell.size() - 2 * mark.size());
    }
  }
  // The apostrophe that keeps a spreadsheet from running a cell as a formula.
  if (cell.starts_with('\'') && cell.find_first_of("=+-@") == 1) cell.remove_prefix(1);
  return std::string(cell);
}

// Takes one cell off `rest`, and leaves the separator or line end that follows it.
std::string take_cell(std::string_view& rest, char separator) {
  rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
  std::string cell;
  if (const std::size_t close = closing_quote(rest, separator); close != kNowhere) {
    for (std::size_t i = 1; i < close; i += rest[i] == '"' ? 2 : 1) cell += rest[i];
    rest.remove_prefix(close + 1);
  }
  for (;; rest.remove_prefix(1)) {
    const auto ends_cell = [&](char c) { return c == separator || c == '\n'; };
    const std::string_view part(rest.begin(), std::find_if(rest.begin(), rest.end(), ends_cell));
    cell += part;
    rest.remove_prefix(part.size());
    const bool bar_is_escaped = separator == '|' && part.ends_with('\\') && rest.starts_with('|');
    if (!bar_is_escaped) return without_markup(cell);
    cell.back() = '|';
  }
}

bool is_blank_or_rule(const CellRow& row) {
  return std::all_of(row.cells.begin(), row.cells.end(), [](const std::string& cell) {
    return cell.find_first_not_of("-=:+` ") == kNowhere;
  });
}

[[noreturn]] void refuse_table(const std::string& source, int line, const char* what,
                               std::size_t limit) {
  throw Error(
      ErrorCode::InvalidArgument,
      fmt::format("{}, row {}: the limit of a cable table is {} {}", source, line, limit, what));
}

void check_table_size(std::string_view text, const std::string& source) {
  for (int line = 1; !text.empty(); ++line) {
    if (line > kMaxTableLines) refuse_table(source, line, "lines", kMaxTableLines);
    if (take_line(text).size() > kMaxLineBytes) {
      refuse_table(source, line, "bytes a line", kMaxLineBytes);
    }
  }
}

// Rewrites the lines that terminals draw around a table as Markdown's bars.
std::string with_plain_borders(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    std::string line(take_line(text));
    const std::string_view start = trim_blanks(line).substr(0, 3);
    if (start.size() == 3 && std::string_view("┌├└╭╰┏┡┣┗╔╠╞╚─").find(start) != kNowhere)
      line.clear();
    for (const std::string_view bar : {"│", "┃", "║"}) {
      for (std::size_t at = 0; (at = line.find(bar, at)) != kNowhere;) line.replace(at, 3, "|");
    }
    plain += line + '\n';
  }
  return plain;
}

std::vector<CellRow> split_at(std::string_view text, char separator, const std::string& source) {
  std::vector<CellRow> rows;
  std::size_t cells = 0;
  for (int line = 1; !text.empty();) {
    const std::string_view start = text;
    CellRow row{line, {}};
    for (bool more = true; more;) {
      std::string cell = take_cell(text, separator);
      if (separator != ' ' || !cell.empty()) row.cells.push_back(std::move(cell));
      if (cells + row.cells.size() > kMaxTableCells) {
        refuse_table(source, line, "cells or words", kMaxTableCells);
      }
      more = text.starts_with(separator);
      if (!text.empty()) text.remove_prefix(1);
    }
    const std::string_view written = start.substr(0, start.size() - text.size());
    if (written.size() > kMaxLineBytes + 1)
      refuse_table(source, line, "bytes a row", kMaxLineBytes);
    line += static_cast<int>(std::count(written.begin(), written.end(), '\n'));
    cells += row.cells.size();
    if (is_blank_or_rule(row)) {
      const bool is_rule =
          separator == '|' && row.cells.size() > 1 && written.find('-') != kNowhere;
      if (is_rule && !rows.empty() && rows.back().line + 1 == row.line) {
        rows.back().above_rule = true;
      }
      continue;
    }
    // A lone "#" before a separator heads a column of row numbers.
    const std::string& first = row.cells[0];
    const bool comment = first.starts_with('#') && (separator == ' ' || first.size() > 1);
    if (!comment) rows.push_back(std::move(row));
  }
  // A rule under every row is a border, and marks no header.
  const auto is_ruled = [](const CellRow& row) { return row.above_rule; };
  if (std::adjacent_find(rows.begin(), rows.end(), [&](const CellRow& a, const CellRow& b) {
        return is_ruled(a) && is_ruled(b);
      }) != rows.end()) {
    for (CellRow& row : rows) row.above_rule = false;
  }
  return rows;
}

// Margins come from Markdown's outer bars, and from tables that do not start in column A.
void drop_margin(std::vector<CellRow>& rows) {
  const auto filled = [](const std::string& cell) { return !cell.empty(); };
  std::ptrdiff_t margin = PTRDIFF_MAX;
  for (const CellRow& row : rows) {
    if (std::count_if(row.cells.begin(), row.cells.end(), filled) < 2) continue;
    margin = std::min(margin,
                      std::find_if(row.cells.begin(), row.cells.end(), filled) - row.cells.begin());
  }
  for (CellRow& row : rows) {
    const auto first = std::find_if(row.cells.begin(), row.cells.end(), filled);
    row.cells.erase(row.cells.begin(),
                    row.cells.begin() + std::min(margin, first - row.cells.begin()));
    while (row.cells.back().empty()) row.cells.pop_back();
  }
}

char choose_separator(std::string_view text, const std::string& source) {
  char best = ' ';
  std::size_t most_cuts = 0;
  for (const char separator : {'|', '\t', ';', ','}) {
    std::vector<CellRow> rows = split_at(text.substr(0, kSampledBytes), separator, source);
    drop_margin(rows);
    std::size_t cuts = 0;
    std::size_t cut_rows = 0;
    bool wide = false;
    for (const CellRow& row : rows) {
      if (row.above_rule && row.cells.size() > 1) return separator;
      cuts += row.cells.size() - 1;
      // A decimal comma does not make "a p0 b p1 12,5 GB/s" two cells, nor does a remark.
      const auto spaces = [&](int i) {
        return std::count(row.cells[i].begin(), row.cells[i].end(), ' ');
      };
      const bool two_ends = row.cells.size() == 2 && (spaces(0) < 3 || spaces(0) == spaces(1));
      cut_rows += row.cells.size() > 2 || two_ends ? 1 : 0;
      wide = wide || row.cells.size() >= 4;
    }
    const bool beats = cuts > most_cuts || (cuts == most_cuts && best == '|');
    const bool is_common =
        2 * cut_rows > rows.size() || (wide && cut_rows > 1) || (separator == '\t' && cut_rows > 1);
    if (beats && is_common) {
      most_cuts = cuts;
      best = separator;
    }
  }
  return best;
}

}  // namespace

CellTable split_cells(std::string_view text, const std::string& source) {
  check_table_size(text, source);
  std::string plain = with_plain_borders(text);
  const char separator = choose_separator(plain, source);
  if (separator == ' ') std::replace(plain.begin(), plain.end(), '\t', ' ');
  CellTable table{split_at(plain, separator, source), separator};
  drop_margin(table.rows);
  return table;
}

}  // namespace meshccl
