// Tables that have separators: finds the header, or else the columns by what they hold.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "topology/import/cable_end.hpp"
#include "topology/import/cable_rows.hpp"
#include "topology/import/headings.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl {
namespace {

// The layout shows in this many rows, and no more are looked at to find it.
constexpr std::size_t kLayoutRows = 200;

const std::string& cell_at(const CellRow& row, int column) {
  static const std::string kEmpty;
  return column >= 0 && column < static_cast<int>(row.cells.size()) ? row.cells[column] : kEmpty;
}

std::string node_in(const std::string& cell) {
  return split_marked_end(cell).value_or(WrittenEnd{cell}).node;
}

class ColumnCutter {
 public:
  ColumnCutter(const CellTable& table, CableList& list) : separator_(table.separator), list_(list) {
    for (const CellRow& row : table.rows) rows_.push_back(&row);
  }

  std::optional<std::vector<CableRow>> cut() {
    drop_other_tables();
    const bool has_header = take_header();
    find_usual_width();
    if (!has_header) {
      if (holds_a_list()) return std::nullopt;
      guess_columns();
    }
    if (columns_.speed < 0) find_speed_column();
    std::vector<CableRow> rows;
    rows.reserve(rows_.size());
    for (const CellRow* row : rows_) rows.push_back(cut_row(*row));
    return rows;
  }

 private:
  std::span<const CellRow* const> first_rows() const {
    return {rows_.data(), std::min(rows_.size(), kLayoutRows)};
  }

  template <class Test>
  bool in_most_rows(const Test& test) const {
    int votes = 0;
    for (const CellRow* row : first_rows()) {
      if (row->cells.size() > 1 && !row->above_rule) votes += test(*row) ? 1 : -1;
    }
    return votes > 0;
  }

  // A Markdown page may also have a table of addresses, say.
  void drop_other_tables() {
    const auto heads_cables = [](const CellRow* row) {
      return row->above_rule && read_headings(row->cells);
    };
    const auto first = std::find_if(rows_.begin(), rows_.end(), heads_cables);
    if (first == rows_.end()) return;
    const CellRow& header = **first;
    bool other = false;
    std::erase_if(rows_, [&](const CellRow* row) {
      if (!row->above_rule) return other;
      other = row->cells != header.cells;
      if (other && heads_cables(row)) {
        list_.refuse(row->line, "a second table of cables starts here; keep one in the file");
      }
      if (other) list_.skip_row(row->line);
      return other;
    });
  }

  // "Node 1, Port 1, Node 2, Port 2" heads some tables and is a cable in others.
  bool is_a_cable(const CellRow& row, const CableColumns& columns) const {
    if (columns.certain || (row.above_rule && !has_digit(join_words(row.cells)) &&
                            is_listed(cell_at(row, columns.nodes[1]), " switch ")))
      return false;
    const std::string near = node_in(cell_at(row, columns.nodes[0]));
    const std::string far = fold_case(node_in(cell_at(row, columns.nodes[1])));
    const auto shares_a_cell = [&](const CellRow& other) {
      return std::any_of(row.cells.begin(), row.cells.end(), [&](const std::string& cell) {
        return has_digit(cell) && std::count(other.cells.begin(), other.cells.end(), cell) > 0;
      });
    };
    const auto resembles = [&](const CellRow* other) {
      if (other->cells == row.cells) return false;
      const bool is_above = other->line < row.line &&
                            other->cells.size() >= std::min<std::size_t>(row.cells.size(), 4);
      if (!row.above_rule && (is_above || shares_a_cell(*other))) return true;
      const std::string others = node_in(cell_at(*other, columns.nodes[0]));
      return (are_alike(near, others) && !row.above_rule) || far == fold_case(others) ||
             far == fold_case(node_in(cell_at(*other, columns.nodes[1])));
    };
    const auto rows = first_rows();
    return rows.size() == 1 || std::any_of(rows.begin(), rows.end(), resembles);
  }

  // Drops the header, its repeats, and the titles above it.
  bool take_header() {
    for (const CellRow* header : first_rows()) {
      // No header has this many columns, and comparing it with each row would be slow.
      if (header->cells.size() > kLayoutRows) continue;
      const std::optional<CableColumns> columns = read_headings(header->cells);
      if (!columns || is_a_cable(*header, *columns)) continue;
      columns_ = *columns;
      header_ = header;
      std::erase_if(rows_, [&](const CellRow* row) {
        return row->cells == header->cells ||
               (row->line < header->line && row->cells.size() < header->cells.size());
      });
      return true;
    }
    return false;
  }

  void find_usual_width() {
    std::map<std::size_t, int> rows_by_width;
    for (const CellRow* row : first_rows()) {
      if (row->cells.size() > 1 && !row->cells.back().ends_with(':'))
        ++rows_by_width[row->cells.size()];
    }
    for (const auto& entry : rows_by_width) {
      if (width_ == 0 || entry.second >= rows_by_width[width_]) width_ = entry.first;
      widest_ = entry.first;
    }
  }

  bool holds_a_list() const {
    return in_most_rows([&](const CellRow& row) {
      const std::string start =
          join_words({row.cells.data(), std::min<std::size_t>(4, row.cells.size())});
      const bool says_to = row.cells.size() < 4 && start.find(" to ") != std::string::npos;
      return has_arrow(start) || says_to;
    });
  }

  bool holds_marked_ends(int column) const {
    return in_most_rows([&](const CellRow& row) {
      const std::optional<WrittenEnd> end = split_marked_end(cell_at(row, column));
      return end && (!names_port(end->node) || has_digit(end->node));
    });
  }

  // Numbers that leave an even count of cells for the two ends are those of the cables.
  bool is_numbered() const {
    return in_most_rows([](const CellRow& row) {
      const auto speed = std::find_if(row.cells.begin(), row.cells.end(), is_speed);
      return is_number(row.cells[0]) && !is_number(row.cells[1]) && !names_port(row.cells[1]) &&
             (speed - row.cells.begin()) % 2 == 1;
    });
  }

  bool ports_come_first(int first) const {
    return in_most_rows([&](const CellRow& row) {
      const std::string& second = cell_at(row, first + 1);
      return names_port(cell_at(row, first)) && names_port(cell_at(row, first + 2)) &&
             !names_port(second) && !is_number(second) && second.size() > 1;
    });
  }

  void guess_columns() {
    const int first = is_numbered() ? 1 : 0;
    const auto speed_is_third = [&](const CellRow& row) {
      return is_speed(cell_at(row, first + 2));
    };
    if (holds_marked_ends(1) && holds_marked_ends(2) && !holds_marked_ends(0)) {
      columns_.nodes = {1, 2};
    } else if (widest_ < first + 4U || width_ == first + 2U || in_most_rows(speed_is_third) ||
               (holds_marked_ends(first) && holds_marked_ends(first + 1))) {
      columns_.nodes = {first, first + 1};
      columns_.speed = first + 2;
    } else {
      columns_ = {{first, first + 2}, {first + 1, first + 3}, first + 4};
      if (ports_come_first(first)) std::swap(columns_.nodes, columns_.ports);
      const auto may_be_speed = [&](const CellRow* row) {
        return has_digit(cell_at(*row, first + 4).substr(0, 1));
      };
      const auto has_fifth = [&](const CellRow& row) { return !cell_at(row, first + 4).empty(); };
      // A column that every row fills with words holds remarks.
      if (std::none_of(rows_.begin(), rows_.end(), may_be_speed) && in_most_rows(has_fifth)) {
        columns_.speed = kNoColumn;
      }
    }
  }

  // Under a heading such as "Link" or "Type", speeds are known by their look.
  void find_speed_column() {
    for (const CellRow* row : rows_) {
      for (int i = 0; i < static_cast<int>(row->cells.size()); ++i) {
        if (i == columns_.ports[0] || i == columns_.ports[1] || !is_speed(row->cells[i])) continue;
        columns_.speed = i;
        return;
      }
    }
  }

  CableRow cut_row(const CellRow& cells) const {
    CableRow row{cells.line, join_words(cells.cells)};
    for (const int side : {0, 1}) {
      RowEnd& end = row.ends[side];
      end.text = cell_at(cells, columns_.nodes[side]);
      if (columns_.ports[side] >= 0) {
        end.port = cell_at(cells, columns_.ports[side]);
      } else if (separator_ == '|') {
        end.text = without_emphasis(end.text);
      }
      end.is_switch = header_ != nullptr && names_switch(cell_at(*header_, columns_.nodes[side]));
      if (end.text.empty() && row.fault.empty()) {
        row.fault = fmt::format("it has no {} node; a row is node, port, node, port",
                                side == 0 ? "source" : "destination");
      }
    }
    row.speed = cell_at(cells, columns_.speed);
    if (is_number(row.speed)) row.speed += columns_.unit;
    row.irregular = cells.cells.size() != width_;
    row.may_be_title = cells.above_rule || (header_ != nullptr && cells.line < header_->line);
    const std::size_t used =
        header_ != nullptr ? header_->cells.size()
                           : 1 + std::max({columns_.speed, columns_.nodes[1], columns_.ports[1]});
    if (cells.cells.size() > used) row.unused = join_words(std::span(cells.cells).subspan(used));
    row.irregular = row.irregular || (header_ != nullptr && !row.unused.empty());
    if (header_ == nullptr && columns_.nodes[0] == 1 && columns_.ports[0] != 0 &&
        !is_number(cells.cells[0])) {
      row.label = cells.cells[0];
    }
    return row;
  }

  char separator_;
  CableList& list_;
  std::vector<const CellRow*> rows_;
  const CellRow* header_ = nullptr;
  CableColumns columns_;
  std::size_t width_ = 0;  // The count of cells that most rows have.
  std::size_t widest_ = 0;
};

}  // namespace

std::optional<std::vector<CableRow>> cut_by_columns(const CellTable& table, CableList& list) {
  if (table.separator == ' ') return std::nullopt;
  return ColumnCutter(table, list).cut();
}

}  // namespace meshccl
