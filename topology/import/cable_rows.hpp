// The first step in reading a cable table: each row is cut into two ends and a speed, by its
// columns or by its words. Which rows are cables, and what their ends mean, is decided afterwards.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "topology/import/cable_list.hpp"
#include "topology/import/cells.hpp"

namespace meshccl {

struct RowEnd {
  std::string text;                      ///< The node, and its port if that has no cell of its own.
  std::optional<std::string> port = {};  ///< The port's own cell.
  bool is_switch = false;                ///< Its heading says so.
};

struct CableRow {
  int line = 0;
  std::string text;  ///< The whole row.
  std::array<RowEnd, 2> ends = {};
  std::string speed = {};
  std::string fault = {};   ///< Why it could not be cut, if it could not.
  std::string unused = {};  ///< The cells after the last column.
  std::string label = {};   ///< A first cell that was taken for the cable's name.
  bool irregular = false;   ///< It has more or fewer cells than most rows.
  bool may_be_title = false;
};

/// Returns nothing if the cells are not columns of ends, but hold a list such as "a p0 -> b p1".
std::optional<std::vector<CableRow>> cut_by_columns(const CellTable& table, CableList& list);
std::vector<CableRow> cut_by_words(const CellTable& table);

/// Whether the text has an arrow, such as "->" or "↔".
bool has_arrow(std::string_view text);
/// Drops Markdown's backticks and bold marks.
std::string without_emphasis(std::string_view text);

}  // namespace meshccl
