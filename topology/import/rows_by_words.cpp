// Lists, and tables that were pasted with only spaces:
//
//   line = [bullet | number] [label ":"] end [connector] end [speed [remark]]
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "topology/import/cable_end.hpp"
#include "topology/import/cable_rows.hpp"
#include "topology/import/headings.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl {
namespace {

using LineWords = std::vector<std::string>;

// Every arrow is rewritten as this word.
constexpr std::string_view kArrow = "↔";

// The length of the arrow that starts `text`, or 0. Plain dashes are none, as names have them.
std::size_t arrow_length(std::string_view text) {
  constexpr std::string_view kStrokes[] = {"-", "=", "<", ">", "–"};
  constexpr std::string_view kArrows[] = {"→", "←", "↔", "⟷", "⟶", "⇄", "⇆", "⇔", "⇒",
                                          "⟺", "➔", "➜", "➡", "─", "—", "►", "◄", "\uFE0F"};
  std::size_t length = 0;
  bool is_arrow = false;
  const auto take = [&](std::string_view part) {
    if (!text.substr(length).starts_with(part)) return false;
    length += part.size();
    return true;
  };
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80 && first != '-' && first != '=' && first != '<') return 0;
  constexpr std::size_t kLongest = 120;
  while (length < kLongest) {
    if (std::any_of(std::begin(kArrows), std::end(kArrows), take)) {
      is_arrow = true;
    } else if (!std::any_of(std::begin(kStrokes), std::end(kStrokes), take)) {
      break;
    }
  }
  const bool has_head = length > 1 && text.substr(0, length).find_first_of("<>") < length;
  return is_arrow || has_head ? length : 0;
}

void append_words(std::string_view text, LineWords& words) {
  std::string spaced;
  while (!text.empty()) {
    const std::size_t arrow = arrow_length(text);
    spaced += arrow > 0 ? " ↔ " : text.substr(0, 1);
    text.remove_prefix(std::max<std::size_t>(arrow, 1));
  }
  for (const std::string_view word : split_words(spaced, " \n")) words.emplace_back(word);
}

LineWords words_of_row(const CellRow& row, char separator) {
  LineWords words;
  for (const std::string& cell : row.cells) {
    if (separator == ' ' && cell.find(' ') != std::string::npos) {
      words.push_back(cell);  // It stood in quotes.
      continue;
    }
    LineWords own;
    append_words(without_emphasis(cell), own);
    // A cell that holds a whole cable needs only a speed from the others.
    const auto arrow = std::find(own.begin(), own.end(), kArrow);
    if (separator != ',' && separator != ' ' && arrow != own.begin() && own.end() - arrow > 1) {
      const auto speed = std::find_if(row.cells.begin(), row.cells.end(), is_speed);
      if (speed != row.cells.end()) own.push_back(*speed);
      return own;
    }
    words.insert(words.end(), own.begin(), own.end());
  }
  return words;
}

bool is_connector(const std::string& word) {
  return word == kArrow || word.find_first_not_of("-=") == std::string::npos ||
         is_listed(word, " to – > ");
}

bool is_address(std::string_view word) {
  return std::count(word.begin(), word.end(), '.') == 3 &&
         word.find_first_not_of("0123456789./x") == std::string_view::npos;
}

void drop_front(LineWords& words, std::ptrdiff_t count) {
  words.erase(words.begin(), words.begin() + count);
}

// Drops a bullet, a list's number, a label such as "Cable 1:", and a verb such as "Connect".
void drop_lead_in(LineWords& words) {
  if (words.size() < 2) return;
  const bool counts = is_number(bare_word(words[0])) && bare_word(words[0]) != words[0];
  if ((counts && !names_port(words[1])) || is_listed(words[0], " - * + • · – ↔ > ")) {
    drop_front(words, 1);
  }
  const auto ends_label = [](const std::string& word) {
    return word.ends_with(':') || word == "=";
  };
  const auto label = std::find_if(words.begin(), words.end(), ends_label);
  if (label - words.begin() < 3 && words.end() - label > 2 && !names_port(label[1]) &&
      std::none_of(label + 1, words.end(), ends_label) &&
      (std::any_of(label + 1, words.end(), is_connector) ||
       count_listed(letter_runs(words[0]), " cable link ") > 0)) {
    drop_front(words, label + 1 - words.begin());
  } else if (words.size() > 3 && is_listed(words[0], " cable link ") && is_number(words[1]) &&
             !names_port(words[2])) {
    drop_front(words, 2);
  }
  if (words.size() > 3 && is_listed(words[0], " connect plug from ")) drop_front(words, 1);
}

// Takes "100G" or "12.5 GB/s" off `words`, with any remark after it. A port's name may hold a speed
// too, but then so does the other's.
void take_speed(LineWords& words, const std::string& unit, CableRow& row) {
  std::string speed;
  std::size_t begin = 0;
  for (std::size_t i = 1; i < words.size(); ++i) {
    std::string text(bare_word(words[i]));
    const bool has_unit = is_number(text) && i + 1 < words.size();
    if (has_unit) text += ' ' + std::string(bare_word(words[i + 1]));
    const bool is_last = i + (has_unit ? 2 : 1) == words.size();
    if (!has_unit && is_last && is_number(text)) text += unit;
    if (!is_speed(text)) continue;
    if (!speed.empty() && !is_last) return;
    speed = text;
    begin = i;
  }
  if (speed.empty()) return;
  row.speed = speed;
  const auto rest = words.begin() + static_cast<std::ptrdiff_t>(begin);
  if (std::find(rest, words.end(), kArrow) != words.end()) return;
  words.erase(rest, words.end());
  if (words.size() > 2 && is_listed(words.back(), " at @ - – ↔ ")) words.pop_back();
}

// Drops addresses, lengths, and a last bracket that the first end has no match for.
void drop_remarks(LineWords& words) {
  words.erase(std::find(words.begin(), words.end(), "#"), words.end());
  if (words.size() < 3) return;
  const bool named_by_address = is_address(words[0].substr(0, words[0].find(':')));
  std::erase_if(words, [&](const std::string& word) {
    const std::string_view bare = bare_word(word);
    const bool keeps_brackets = word.starts_with('(') != word.ends_with(')');
    return !keeps_brackets && (is_length(bare) || (!named_by_address && is_address(bare)));
  });
  const auto opens = [](const std::string& word) { return word.starts_with('('); };
  const auto last = std::find_if(words.rbegin(), words.rend(), opens);
  if (std::count_if(words.begin(), words.end(), opens) % 2 == 1 && words.back().ends_with(')') &&
      !names_port(bare_word(*last)) && std::find(words.rbegin(), last, kArrow) == last) {
    words.erase(last.base() - 1, words.end());
  }
  if (words.empty()) return;
  std::string& end = words.back();
  end.erase(std::max<std::size_t>(1, end.find_last_not_of(",;.") + 1));
}

class WordCutter {
 public:
  explicit WordCutter(const CellTable& table) {
    for (const CellRow& row : table.rows) {
      lines_.push_back({{row.line, join_words(row.cells)}, words_of_row(row, table.separator)});
      lines_.back().row.may_be_title = row.above_rule;
    }
  }

  std::vector<CableRow> cut() {
    take_header();
    for (Line& line : lines_) {
      drop_lead_in(line.words);
      take_speed(line.words, unit_, line.row);
      drop_remarks(line.words);
    }
    const bool numbered = has_numbers();
    for (Line& line : lines_) {
      if (numbered && !line.words.empty() && is_number(line.words[0])) drop_front(line.words, 1);
      if (!line.words.empty()) first_words_.insert(fold_case(line.words[0]));
    }
    std::vector<CableRow> rows;
    rows.reserve(lines_.size());
    for (Line& line : lines_) {
      cut_line(line.words, line.row);
      rows.push_back(std::move(line.row));
    }
    return rows;
  }

 private:
  struct Line {
    CableRow row;
    LineWords words;
  };

  // Drops the header, its repeats, and the titles above it. "node-a port-a node-b port-b" is made
  // of the same words, but there the other lines are too.
  void take_header() {
    constexpr std::size_t kMostTitles = 50;
    std::size_t found = lines_.size();
    for (std::size_t i = 0; i < std::min(lines_.size(), kMostTitles); ++i) {
      const std::string& text = lines_[i].row.text;
      if (!is_line_of_headings(text)) continue;
      if (found < i && text == lines_[found].row.text) continue;
      const bool opens_table = count_listed(letter_runs(text), " source src destination ") > 0;
      if (found < i && !opens_table) return;
      found = i;
      if (opens_table) break;
    }
    if (found + 1 >= lines_.size()) return;
    const CableRow header = lines_[found].row;
    unit_ = unit_in_heading(header.text);
    headed_by_number_ = is_listed(lines_[found].words[0], " cable link no no. id ");
    std::erase_if(lines_, [&](const Line& line) {
      return line.row.line < header.line || line.row.text == header.text;
    });
  }

  // Numbers that leave an even count of words for the two ends are those of the cables.
  bool has_numbers() const {
    int votes = 0;
    for (const Line& line : lines_) {
      const LineWords& words = line.words;
      if (words.size() < 3) continue;
      const std::size_t count =
          words.size() - std::count_if(words.begin(), words.end(), is_connector);
      const bool numbered = is_number(words[0]) && !is_number(words[1]) && !names_port(words[1]) &&
                            !is_connector(words[1]) && (headed_by_number_ || count % 2 == 1);
      votes += numbered ? 1 : -1;
    }
    return votes >= 0;
  }

  // Returns the index of the far end's first word, with the connector taken out, or 0 if the line
  // has several connectors.
  static std::optional<std::size_t> take_connector(LineWords& words) {
    const auto is_arrow = [](const std::string& word) { return word == kArrow; };
    const auto arrows = std::count_if(words.begin(), words.end(), is_arrow);
    const auto count =
        arrows > 0 ? arrows : std::count_if(words.begin(), words.end(), is_connector);
    // In "a - b -" the dashes stand for ports that are not known.
    if (count == 0 || (arrows == 0 && count == 2 && words.size() == 4)) return std::nullopt;
    if (count > 1) return 0;
    auto far = words.erase(arrows > 0 ? std::find_if(words.begin(), words.end(), is_arrow)
                                      : std::find_if(words.begin(), words.end(), is_connector));
    while (far - words.begin() > 1 && is_listed(far[-1], " connects connected goes is ")) {
      far = words.erase(far - 1);
    }
    return far - words.begin();
  }

  // With no connector, the far end starts at a word that is or resembles a node, or where both
  // parts are ends with a marked port, or half way. Returns 0 if that leaves a choice.
  std::size_t find_far_end(const LineWords& words) const {
    const auto marked = [&](std::size_t begin, std::size_t end) {
      return split_marked_end(join_words(std::span(words).subspan(begin, end - begin))).has_value();
    };
    const std::size_t size = words.size();
    std::vector<std::size_t> cuts;
    for (std::size_t k = 1; k < size; ++k) {
      if (first_words_.contains(fold_case(words[k])) || are_alike(words[k], words[0]) ||
          names_switch(words[k])) {
        cuts.push_back(k);
      }
    }
    const bool even = size % 2 == 0;
    if (even && std::count(cuts.begin(), cuts.end(), size / 2) > 0) return size / 2;
    if (!cuts.empty()) return cuts.size() == 1 ? cuts[0] : 0;
    for (std::size_t k = 1; k < size; ++k) {
      const bool starts_node = !names_port(bare_word(words[k])) && !is_number(bare_word(words[k]));
      if (starts_node && marked(0, k) && marked(k, size)) cuts.push_back(k);
    }
    if (cuts.size() == 1) return cuts[0];
    return even && marked(0, size / 2) == marked(size / 2, size) ? size / 2 : 0;
  }

  void cut_line(LineWords& words, CableRow& row) const {
    // No cable takes more words than this, and the search for the far end is quadratic.
    constexpr std::size_t kMostWords = 32;
    std::size_t far = 0;
    if (words.size() <= kMostWords) {
      const std::optional<std::size_t> connector = take_connector(words);
      far = connector ? *connector : find_far_end(words);
    }
    if (far == 0 || far == words.size()) {
      row.fault = fmt::format(
          "cannot tell where the second node starts in \"{}\"; write one cable a line, like "
          "\"a port 0 -> b port 1\", or put # before a remark",
          row.text);
      return;
    }
    const std::span<const std::string> all(words);
    for (const int side : {0, 1}) {
      const auto end = side == 0 ? all.first(far) : all.subspan(far);
      const bool quoted = end[0].find(' ') != std::string::npos;
      row.ends[side] =
          quoted ? RowEnd{end[0], join_words(end.subspan(1))} : RowEnd{join_words(end)};
    }
  }

  std::vector<Line> lines_;
  std::set<std::string> first_words_;
  std::string unit_;
  bool headed_by_number_ = false;
};

}  // namespace

std::vector<CableRow> cut_by_words(const CellTable& table) { return WordCutter(table).cut(); }

bool has_arrow(std::string_view text) {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (arrow_length(text) > 0) return true;
  }
  return false;
}

std::string without_emphasis(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("**")) {
      ++i;
    } else if (text[i] != '`') {
      plain += text[i];
    }
  }
  return plain;
}

}  // namespace meshccl
