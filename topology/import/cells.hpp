// Cuts a table into cells, whatever separates them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace meshccl {

struct CellRow {
  int line = 0;
  std::vector<std::string> cells;  ///< They are trimmed, and the last is not empty.
  bool above_rule = false;         ///< Markdown marks it as a header.
};

struct CellTable {
  std::vector<CellRow> rows;  ///< Without blank rows, comments and rules.
  char separator = ' ';       ///< With a space, none was found, and each cell is one word.
};

/// Throws, naming `source`, past the limits that docs/topology.md lists.
CellTable split_cells(std::string_view text, const std::string& source);

}  // namespace meshccl
