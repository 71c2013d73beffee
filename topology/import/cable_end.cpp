#include "topology/import/cable_end.hpp"

#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl {
namespace {

constexpr std::string_view kBetweenWords = " ()[],";

std::string node_name(std::string_view text) {
  text = trim_blanks(text.substr(0, text.find_first_of("([", 1)));
  if (text.ends_with(" -") || text.ends_with(" /") || text.ends_with("'s")) text.remove_suffix(2);
  return std::string(text.substr(0, text.find_last_not_of(" ,") + 1));
}

// A port's name is over where its bracket closes, or at a remark that follows its number.
std::string port_name(std::string_view text) {
  text = trim_blanks(text);
  const std::size_t stop = text.find_first_of("()[],");
  if (stop != std::string_view::npos &&
      (text[stop] == ')' || text[stop] == ']' || has_digit(text.substr(0, stop)))) {
    text = trim_blanks(text.substr(0, stop));
  }
  return std::string(text);
}

WrittenEnd cut_before(std::string_view text, std::string_view word) {
  const std::size_t at = word.data() - text.data();
  return {node_name(text.substr(0, at)), port_name(text.substr(at))};
}

}  // namespace

std::optional<WrittenEnd> split_marked_end(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::vector<std::string_view> words = split_words(text.substr(0, colon), kBetweenWords);
  const bool port_first = !words.empty() && names_port(words[0]);
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (port_first && i + 1 < words.size() && is_listed(words[i], " of on ")) {
      return WrittenEnd{node_name(text.substr(words[i + 1].data() - text.data())),
                        port_name(text.substr(0, words[i].data() - text.data()))};
    }
    if (!names_port(words[i]) || (port_first && !has_digit(words[i]))) continue;
    // In "ash outer port", the word before "port" is what tells the ports apart.
    const bool named_before = i > 1 && i + 1 == words.size() && !has_digit(words[i - 1]) &&
                              is_listed(words[i], " port cage ");
    return cut_before(text, words[named_before ? i - 1 : i]);
  }
  if (colon == std::string_view::npos) return std::nullopt;
  return WrittenEnd{node_name(text.substr(0, colon)), port_name(text.substr(colon + 1))};
}

WrittenEnd split_unmarked_end(std::string_view text, NameRule rule) {
  if (rule == NameRule::UpToGluedPort) {
    for (std::size_t at = 0; (at = text.find_first_of("-./_", at + 1)) != std::string_view::npos;) {
      if (text[at] != '/' && !names_port(text.substr(at + 1))) continue;
      return {node_name(text.substr(0, at)), port_name(text.substr(at + 1))};
    }
  } else if (rule != NameRule::Whole) {
    const std::vector<std::string_view> words = split_words(text, kBetweenWords);
    const std::size_t count = static_cast<std::size_t>(rule) + 1;
    if (count < words.size()) return cut_before(text, words[count]);
  }
  return {std::string(text)};
}

bool holds_another_end(std::string_view port) {
  bool numbered = false;
  bool named = false;
  bool in_remark = false;
  for (const std::string_view written : split_words(port, " :")) {
    const std::string_view word = bare_word(written);
    const bool skipped = in_remark || (written.starts_with('(') && !names_port(word));
    in_remark = skipped && written.find(')') == std::string_view::npos;
    if (skipped) continue;
    if (named && names_port(word)) return true;
    named = named || (numbered && !names_port(word) && !letter_runs(word).empty());
    numbered = numbered || has_digit(word);
  }
  return false;
}

}  // namespace meshccl
