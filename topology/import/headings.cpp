#include "topology/import/headings.hpp"

#include <algorithm>
#include <map>

#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl {
namespace {

constexpr std::string_view kSourceWords = " source src from local ";
constexpr std::string_view kTargetWords =
    " destination dest dst to remote peer target neighbor neighbour ";
constexpr std::string_view kPortWords = " port interface iface intf nic cage qsfp netdev ";
// One column under such a word numbers the cables or describes them, but one for each end names the
// ports.
constexpr std::string_view kLoosePortWords = " cable link connector lane plug device ";
constexpr std::string_view kSpeedWords = " speed bandwidth bw rate capacity gbps gbit ";
constexpr std::string_view kFillerWords = " name id and connects connected goes no number ";
// Each list is used only if those before it find no two ends, since a "Device" or a "Rank" that
// stands beside a "Node" is something else.
constexpr std::string_view kNodeWords[] = {
    " node host hostname machine server system end ", " device ",
    " endpoint side spark mac box rank unit switch other first second near far "};

struct Heading {
  int side = -1;  // 0 or 1 if its words say which end it is.
  std::size_t nodes = 0, ports = 0, loose = 0;
  bool known = true;  // It has no other words.
  bool ends_in_b = false;
  std::string words;  // Those of more than one letter.
};

Heading classify_heading(const std::string& cell, std::size_t node_lists) {
  Heading heading;
  for (const std::string& word : letter_runs(cell)) {
    heading.ends_in_b = word == "b";
    if (word.size() == 1) continue;
    heading.words += word + ' ';
    if (is_listed(word, kTargetWords)) {
      heading.side = 1;
    } else if (is_listed(word, kSourceWords)) {
      heading.side = std::max(heading.side, 0);
    } else if (is_listed(word, kPortWords)) {
      ++heading.ports;
    } else if (std::any_of(kNodeWords, kNodeWords + node_lists,
                           [&](std::string_view list) { return is_listed(word, list); })) {
      ++heading.nodes;
    } else if (is_listed(word, kLoosePortWords)) {
      ++heading.loose;
    } else if (!is_listed(word, kFillerWords)) {
      heading.known = false;
    }
  }
  return heading;
}

// Returns false if that end already has such a column.
bool place_column(std::array<int, 2>& pair, const Heading& heading, int column) {
  const bool second =
      heading.side == 1 || (heading.side < 0 && (pair[0] >= 0 || heading.ends_in_b));
  if (pair[second] >= 0) return false;
  pair[second] = column;
  return true;
}

std::optional<CableColumns> find_columns(const std::vector<std::string>& cells,
                                         std::size_t node_lists) {
  CableColumns columns;
  std::array<int, 2> loose{kNoColumn, kNoColumn};
  std::map<std::string, int> node_headings;
  bool spare_ports = false;
  int bare_ports = 0;
  for (int i = 0; i < static_cast<int>(cells.size()); ++i) {
    const Heading heading = classify_heading(cells[i], node_lists);
    if (count_listed(letter_runs(cells[i]), kSpeedWords) > 0 && !has_digit(cells[i].substr(0, 1))) {
      if (columns.speed >= 0) continue;
      columns.speed = i;
      columns.unit = unit_in_heading(cells[i]);
    } else if (!heading.known) {
      continue;
    } else if (heading.ports > 0) {
      spare_ports = !place_column(columns.ports, heading, i) || spare_ports;
      if (is_listed(cells[i], kPortWords) && ++bare_ports == 2) columns.certain = true;
    } else if (heading.loose > 0 && heading.nodes == 0) {
      // One that comes before every node, and names no end, is the cable's number.
      if (heading.side >= 0 || columns.nodes[0] >= 0) place_column(loose, heading, i);
    } else if (heading.nodes > 0 || heading.side >= 0) {
      // "Peer 1, Peer 2" gives each node a row, with several cables in it.
      const bool placed = place_column(columns.nodes, heading, i);
      if (++node_headings[heading.words] > 1 && !placed) return std::nullopt;
    }
    columns.certain = columns.certain || heading.side == 0 || columns.speed >= 0;
  }
  if (columns.ports == CableColumns().ports && loose[0] >= 0 && loose[1] >= 0) {
    columns.ports = loose;
  }
  // Under "Source port" or "Node and port" with no node's column beside it stands a whole end.
  if (columns.nodes[1] < 0 && columns.ports[1] >= 0 && !spare_ports && node_lists == 3) {
    const bool sided = classify_heading(cells[columns.ports[1]], node_lists).side == 1;
    if (columns.nodes[0] >= 0 && !sided) return std::nullopt;
    if (columns.nodes[0] < 0) std::swap(columns.nodes[0], columns.ports[0]);
    std::swap(columns.nodes[1], columns.ports[1]);
  }
  if (columns.nodes[0] < 0 || columns.nodes[1] < 0) return std::nullopt;
  return columns;
}

}  // namespace

std::optional<CableColumns> read_headings(const std::vector<std::string>& cells) {
  for (std::size_t lists = 1; lists <= std::size(kNodeWords); ++lists) {
    if (std::optional<CableColumns> columns = find_columns(cells, lists)) return columns;
  }
  return std::nullopt;
}

bool is_line_of_headings(std::string_view line) {
  std::size_t known = 0;
  std::size_t unknown = 0;
  for (const std::string& word : letter_runs(line)) {
    if (word.size() == 1 || is_listed(word, kSpeedWords)) continue;
    ++(classify_heading(word, std::size(kNodeWords)).known ? known : unknown);
  }
  return known >= 2 && known > unknown + 1 && !has_digit(line);
}

std::string unit_in_heading(const std::string& heading) {
  const std::string folded = fold_case(heading);
  for (const std::string_view unit : {"gbit/s", "gb/s", "gbps", "gbit", "mbit/s", "mb/s", "mbps"}) {
    const std::size_t at = folded.find(unit);
    if (at != std::string::npos) return heading.substr(at, unit.size());
  }
  return folded.find("(g)") == std::string::npos ? "" : "G";
}

}  // namespace meshccl
