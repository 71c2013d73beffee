// What the headings of a cable table say of its columns.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace meshccl {

inline constexpr int kNoColumn = -1;

struct CableColumns {
  std::array<int, 2> nodes{kNoColumn, kNoColumn};
  std::array<int, 2> ports{kNoColumn, kNoColumn};
  int speed = kNoColumn;
  std::string unit = {};  ///< The heading's, for speeds that are bare numbers.
  bool certain = false;   ///< It has a word that no cable's row would have, such as "Source".
};

/// Returns nothing unless the cells could head the two ends of a cable.
std::optional<CableColumns> read_headings(const std::vector<std::string>& cells);
/// Whether a line that has no separators is mostly the words of headings.
bool is_line_of_headings(std::string_view line);
/// The unit in a heading such as "Speed (GB/s)"; empty if it has none.
std::string unit_in_heading(const std::string& heading);

}  // namespace meshccl
