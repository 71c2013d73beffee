// Cable tables: decides which rows are cables and what their ends mean. A row that does not fit
// with the others is refused, or at the least named in the wiring's note.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <meshccl/error.hpp>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "topology/disjoint_sets.hpp"
#include "topology/import/cable_end.hpp"
#include "topology/import/cable_rows.hpp"
#include "topology/import/import.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

constexpr Speed kLaneSpeed = 50'000'000'000;
// Words are far slower to cut than cells. This is twenty times the list of a full mesh of 64 nodes.
constexpr std::size_t kMaxListBytes = 2 << 20;

struct ReadRow : CableRow {
  std::array<WrittenEnd, 2> read = {};
  std::array<bool, 2> marked = {};  // The port has its own cell, or is marked in the end's text.

  bool is_cut() const { return fault.empty(); }
  int marks() const { return static_cast<int>(marked[0]) + static_cast<int>(marked[1]); }
  bool at_switch(int side) const { return ends[side].is_switch || names_switch(read[side].node); }
};

// Whether `longer` is `shorter` with other punctuation, or with a letter or some words added.
bool is_slip_for(const std::string& longer, const std::string& shorter) {
  const std::vector<std::string_view> fewer = split_words(shorter, " ");
  std::size_t matched = 0;
  for (const std::string_view word : split_words(longer, " ")) {
    if (matched < fewer.size() && word == fewer[matched]) ++matched;
  }
  if (matched == fewer.size()) return true;
  const auto squeezed = [](std::string name) {
    std::erase_if(name, [](char c) { return c == ' ' || c == '-' || c == '_'; });
    return name;
  };
  std::string a = squeezed(longer);
  const std::string b = squeezed(shorter);
  if (a.size() == b.size() + 1 && b.size() > 1) {
    const auto extra = std::mismatch(b.begin(), b.end(), a.begin()).second;
    if (is_letter(*extra)) a.erase(extra);
  }
  return a == b;
}

std::size_t count_ports(std::string_view text) {
  const std::vector<std::string_view> words = split_words(text, " ,;:|()`");
  std::size_t count = 0;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool numbered = has_digit(words[i]) || (i + 1 < words.size() && is_number(words[i + 1]));
    if (names_port(words[i]) && numbered) ++count;
  }
  return count;
}

class TableReader {
 public:
  TableReader(const std::string& source, const DefaultSpeeds& speeds)
      : source_(source), list_(source), speeds_(speeds) {}

  Topology read(std::string_view text) {
    cut_rows(text);
    choose_name_rule();
    count_mentions();
    drop_titles();
    count_mentions();
    join_halves();
    for (const ReadRow& row : rows_) {
      if (row.is_cut()) {
        add_cable(row);
      } else {
        skip_remark(row);
      }
    }
    note_assumed_speeds();
    look_for_slips();
    return list_.finish();
  }

 private:
  void cut_rows(std::string_view text) {
    const CellTable table = split_cells(text, source_);
    if (table.rows.size() > kMaxCables + 1) {
      list_.refuse(table.rows[kMaxCables].line, fmt::format("the limit is {} cables", kMaxCables));
    }
    std::optional<std::vector<CableRow>> rows = cut_by_columns(table, list_);
    by_words_ = !rows;
    if (by_words_ && text.size() > kMaxListBytes) {
      list_.refuse(table.rows.empty() ? 1 : table.rows.back().line,
                   "the limit of a table with no columns is 2 MiB; put commas between the cells");
    }
    if (!rows) rows = cut_by_words(table);
    rows_.reserve(rows->size());
    for (CableRow& cut : *rows) {
      ReadRow& row = rows_.emplace_back(ReadRow{std::move(cut)});
      for (int side = 0; side < 2 && row.is_cut(); ++side) {
        const RowEnd& end = row.ends[side];
        const auto read = end.port ? WrittenEnd{end.text, *end.port} : split_marked_end(end.text);
        row.read[side] = read.value_or(WrittenEnd{end.text});
        row.marked[side] = !row.read[side].port.empty();
        if (!read) unmarked_.emplace_back(&row, side);
        if (is_listed(row.read[side].port, " - ? n/a ")) row.read[side].port.clear();
        if (row.read[side].node.empty()) row.fault = "an end has no node; write it like \"a:p0\"";
      }
    }
  }

  // Applies the rule, and returns how far the rows then are from being one wiring of several hosts.
  std::size_t faults_under(NameRule rule) {
    for (const auto& [row, side] : unmarked_) {
      row->read[side] = split_unmarked_end(row->ends[side].text, rule);
    }
    std::unordered_map<std::string, int> nodes;
    DisjointSets parts(2 * rows_.size());
    std::size_t loops = 0, joins = 0, hosts = 0;
    for (const ReadRow& row : rows_) {
      if (!row.is_cut()) continue;
      std::array<int, 2> ids{};
      for (const int side : {0, 1}) {
        const auto entry = nodes.emplace(fold_case(row.read[side].node), nodes.size());
        ids[side] = entry.first->second;
        if (entry.second && !row.at_switch(side)) ++hosts;
      }
      if (ids[0] == ids[1]) ++loops;
      if (parts.join(ids[0], ids[1])) ++joins;
    }
    return loops + (hosts < 2 ? 1 : 0) + nodes.size() - joins - (nodes.empty() ? 0 : 1);
  }

  // A port takes one cable. So ends that are whole names recur and ends with ports do not, and
  // beyond a single cable only one of those readings can be connected.
  void choose_name_rule() {
    using enum NameRule;
    if (unmarked_.empty()) return;
    NameRule best = Whole;
    std::size_t fewest = SIZE_MAX;
    for (const NameRule rule :
         {by_words_ ? OneWord : Whole, by_words_ ? TwoWords : OneWord,
          by_words_ ? ThreeWords : TwoWords, by_words_ ? Whole : ThreeWords, UpToGluedPort}) {
      const std::size_t faults = faults_under(rule);
      if (faults == 0) return;
      if (faults < fewest) best = rule;
      fewest = std::min(fewest, faults);
    }
    faults_under(best);
  }

  void count_mentions() {
    mentions_.clear();
    port_labels_.clear();
    ported_ends_ = portless_ends_ = 0;
    for (const ReadRow& row : rows_) {
      for (int side = 0; side < 2 && row.is_cut(); ++side) {
        ++mentions_[fold_case(row.read[side].node)];
        port_labels_.insert(fold_case(row.read[side].port));
        if (!row.ends[side].port) ++(row.read[side].port.empty() ? portless_ends_ : ported_ends_);
      }
    }
  }

  int mentions(std::string_view node) const {
    const auto found = mentions_.find(fold_case(node));
    return found == mentions_.end() ? 0 : found->second;
  }

  // The indexes of the words of `text` at which a node's name starts.
  std::vector<std::size_t> nodes_named_in(std::string_view text) const {
    const std::vector<std::string_view> words = split_words(text, " \t,;:|()[]<>");
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < words.size(); ++i) {
      std::string name;
      for (std::size_t k = i; k < std::min(words.size(), i + 3); ++k) {
        name.append(k == i ? "" : " ").append(words[k]);
        if (mentions(name) == 0 || is_number(name)) continue;
        found.push_back(i);
        break;
      }
    }
    return found;
  }

  // A title, a total or a header in another language can be cut like a cable. But it shares no node
  // with another row, and it lacks the ports or the digits that cables have.
  void drop_titles() {
    int most_marks = 0;
    bool digits = false;
    for (const ReadRow& row : rows_) {
      most_marks = std::max(most_marks, row.is_cut() ? row.marks() : 0);
      digits = digits || has_digit(row.text);
    }
    auto left = std::count_if(rows_.begin(), rows_.end(), std::mem_fn(&ReadRow::is_cut));
    bool leading = true;
    for (ReadRow& row : rows_) {
      if (!row.is_cut()) continue;
      const bool alone = mentions(row.read[0].node) == 1 && mentions(row.read[1].node) == 1;
      const bool wordy = leading && !has_digit(row.text) && (digits || &row == rows_.data());
      const bool announces = leading && by_words_ && row.text.ends_with(':');
      const bool sparse = row.marks() < most_marks && !is_speed(row.speed);
      leading = left > 1 && (announces || (alone && (row.may_be_title || wordy || sparse)));
      if (!leading) continue;
      row.fault =
          fmt::format("\"{}\" is not a cable like the others; put # before a remark", row.text);
      --left;
    }
  }

  void skip_remark(const ReadRow& row) {
    if (row.may_be_title) return;
    const std::vector<std::size_t> named = nodes_named_in(row.text);
    const bool is_sentence =
        std::string_view(".:!").find(row.text.back()) != std::string_view::npos;
    const std::string first = row.text.substr(0, row.text.find(' '));
    const auto resembles = [&](const auto& node) { return are_alike(node.first, first); };
    const bool is_short = std::count(row.text.begin(), row.text.end(), ' ') < 3;
    const bool starts_cable = ((by_words_ || is_short) && !named.empty() && named[0] == 0) ||
                              (has_digit(first) && !is_number(first) &&
                               std::any_of(mentions_.begin(), mentions_.end(), resembles));
    const bool among_cables =
        !first_rows_.empty() && !named.empty() && has_digit(row.text) && by_words_;
    const bool half_filled =
        !by_words_ && (mentions(row.ends[0].text) > 0 || mentions(row.ends[1].text) > 0);
    if (half_filled || (mentions_.empty() && has_arrow(row.text)) ||
        (!is_sentence &&
         (named.size() > 1 || count_ports(row.text) > 1 || starts_cable || among_cables))) {
      list_.refuse(row.line, row.fault);
    }
    list_.skip_row(row.line);
  }

  // A table of "node, port, peer" lists each cable from both of its ends, or else from one.
  void join_halves() {
    std::map<std::pair<std::string, std::string>, std::deque<ReadRow*>> waiting;
    for (const ReadRow& row : rows_) {
      if (row.is_cut() && !row.at_switch(1) && (!row.marked[0] || !row.read[1].port.empty()))
        return;
    }
    std::set<int> second_halves;
    for (ReadRow& row : rows_) {
      if (!row.is_cut() || row.at_switch(1)) continue;
      const std::string near = fold_case(row.read[0].node), far = fold_case(row.read[1].node);
      std::deque<ReadRow*>& others = waiting[{far, near}];
      if (others.empty() || others.front()->speed != row.speed) {
        waiting[{near, far}].push_back(&row);
        continue;
      }
      others.front()->read[1].port = row.read[0].port;
      others.pop_front();
      second_halves.insert(row.line);
    }
    portless_ends_ = ported_ends_ = 0;
    if (second_halves.empty()) return;
    for (const auto& entry : waiting) {
      if (entry.second.empty()) continue;
      list_.refuse(
          entry.second.front()->line,
          "other cables are listed from both ends, and this one is not; add its other end");
    }
    std::erase_if(rows_, [&](const ReadRow& row) { return second_halves.contains(row.line); });
    list_.add_note("Each cable is listed from both of its ends, and counts once.");
  }

  void check_end(const ReadRow& row, int side) {
    const auto& [node, port] = row.read[side];
    const auto refuse = [&](const std::string& cause) {
      list_.refuse(row.line, cause + "; a row is node, port, node, port, speed");
    };
    if (is_speed(node) || (is_speed(port) && !is_speed(row.read[1 - side].port))) {
      refuse("a speed stands where a node or a port should");
    }
    // Nodes and ports may share their numbers or letters, but hardly their longer names.
    const auto is_distinct = [&](const std::string& name) {
      return (row.irregular && mentions(name) < 2) || (name.size() > 1 && !is_number(name));
    };
    if (is_distinct(node) && port_labels_.contains(fold_case(node)) &&
        (mentions(node) == 1 || names_port(node))) {
      refuse(fmt::format("\"{}\" is used both as a node and as a port", node));
    }
    const bool names_peer = fold_case(port) == fold_case(row.read[1 - side].node);
    if (mentions(port) > 0 && is_distinct(port) && !names_peer && !names_port(port)) {
      refuse(fmt::format("\"{}\" is used both as a node and as a port", port));
    }
    const bool is_new = mentions(node) == 1 && rows_.size() > 1;
    if (row.irregular && is_new) {
      list_.add_note(fmt::format("Row {} has more or fewer cells than most, and only it names {}.",
                                 row.line, node));
    }
    if (!row.ends[side].port) check_one_cell_end(row, side, is_new);
  }

  void check_one_cell_end(const ReadRow& row, int side, bool is_new) {
    const auto& [node, port] = row.read[side];
    const std::string_view text = row.ends[side].text;
    // The letter in "port a" is not the node "a".
    const std::size_t last_letter = port.size() > 1 && port[port.size() - 2] == ' ' ? 1 : 0;
    const std::string_view telling = std::string_view(port).substr(0, port.size() - last_letter);
    if (port.size() > 1 &&
        (!nodes_named_in(telling).empty() ||
         holds_another_end(text.substr(std::min(text.find(port, node.size()), text.size()))))) {
      list_.refuse(row.line,
                   fmt::format("\"{}\" names more than one node; write one cable a row", text));
    }
    if (is_new && names_port(bare_word(node)) && !names_port(row.read[1 - side].node)) {
      list_.refuse(row.line,
                   fmt::format("\"{}\" names a port, but no node; put the node first", text));
    }
    const bool is_odd = port.empty() ? ported_ends_ > portless_ends_
                                     : portless_ends_ > ported_ends_ && !row.marked[side];
    if (!is_odd || row.at_switch(side)) return;
    const std::string doubt = fmt::format("\"{}\" {} a port, unlike most ends", text,
                                          port.empty() ? "lacks" : "seems to have");
    // Colons leave no doubt about which words are the node's.
    if (is_new && row.text.find(':') == std::string::npos) {
      list_.refuse(row.line, doubt + "; write all ends alike");
    }
    list_.add_note(fmt::format("In row {}, {}.", row.line, doubt));
  }

  Speed speed_of(const ReadRow& row) {
    if (row.speed.empty() || row.speed == "-") {
      without_speed_.push_back(row.line);
      if (speeds_.given != 0) return speeds_.given;
      const bool lane = names_lane(row.read[0].port) || names_lane(row.read[1].port);
      (lane ? assumed_lane_ : assumed_cable_) = true;
      return lane ? kLaneSpeed : speeds_.usual;
    }
    if (is_length(row.speed)) {
      list_.refuse(row.line, fmt::format("\"{}\" looks like a length, where the speed should be; "
                                         "add a header row, or write Mb/s",
                                         row.speed));
    }
    any_speed_ = true;
    try {
      return parse_speed(row.speed);
    } catch (const Error& error) {
      list_.refuse(row.line, error.what());
    }
  }

  void add_cable(const ReadRow& row) {
    ListedCable cable{CableList::row_name(row.line), {}, {}};
    for (const int side : {0, 1}) {
      check_end(row, side);
      cable.nodes[side] = row.read[side].node;
      cable.ports[side] = row.read[side].port;
      if (!first_rows_.emplace(fold_case(cable.nodes[side]), &row).second) continue;
      if (row.at_switch(side)) list_.add_note(cable.nodes[side] + " is taken as a switch.");
      list_.add_node(cable.nodes[side], cable.where, row.at_switch(side));
    }
    // A remark may name a node or two, but not with their ports, and then other rows have one too.
    const std::size_t others = nodes_named_in(row.unused).size();
    if (count_ports(row.unused) > 1 || others > (row.irregular ? 1 : 2) ||
        mentions(row.label) > 0) {
      list_.refuse(row.line, "it names more than two nodes; write one cable a row");
    }
    if (!row.unused.empty() && row.irregular) {
      list_.add_note(fmt::format("The last cells of row {} are not read.", row.line));
    }
    cable.speed = speed_of(row);
    list_.add_cable(cable);
  }

  void note_assumed_speeds() {
    if (assumed_lane_) list_.add_note("Breakout lanes with no speed are taken as 50G each.");
    if (assumed_cable_) {
      list_.add_note(fmt::format("Cables with no speed are taken as {}; FILE@SPEED sets that.",
                                 format_speed(speeds_.usual)));
    }
    if (any_speed_ && !without_speed_.empty()) {
      list_.add_note("No speed is given in " + CableList::row_names(without_speed_) + '.');
    }
  }

  void look_for_slips() {
    for (const auto& [name, row] : first_rows_) {
      if (mentions(name) > 1) continue;
      for (const auto& [other, other_row] : first_rows_) {
        if (other == name || (!is_slip_for(name, other) && !is_slip_for(other, name))) continue;
        const std::string doubt =
            fmt::format("\"{}\" in row {} is so like \"{}\" in row {} that they may be one node",
                        name, row->line, other, other_row->line);
        // Among words, a longer name is more likely a stray word than another node.
        if (by_words_ && (name + other).find(' ') != std::string::npos) {
          list_.refuse(row->line, doubt + "; spell them the same, or put commas between the cells");
        }
        list_.add_note(doubt + '.');
        break;
      }
    }
  }

  const std::string& source_;
  CableList list_;
  DefaultSpeeds speeds_;
  std::vector<ReadRow> rows_;
  bool by_words_ = false;
  std::vector<std::pair<ReadRow*, int>> unmarked_;  // The ends that a NameRule applies to.

  // Names are keys in lower case.
  std::unordered_map<std::string, int> mentions_;
  std::unordered_set<std::string> port_labels_;
  std::map<std::string, const ReadRow*> first_rows_;
  std::size_t ported_ends_ = 0, portless_ends_ = 0;  // Of those that are written in one cell.

  std::vector<int> without_speed_;
  bool any_speed_ = false, assumed_lane_ = false, assumed_cable_ = false;
};

}  // namespace

Topology parse_cable_table(std::string_view text, const std::string& source,
                           const DefaultSpeeds& speeds) {
  return TableReader(source, speeds).read(text);
}

}  // namespace meshccl
