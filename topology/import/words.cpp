#include "topology/import/words.hpp"

#include <algorithm>
#include <meshccl/error.hpp>

#include "topology/import/text.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

bool is_listed(std::string_view word, std::string_view list) {
  if (word.empty() || word.size() >= list.size()) return false;
  return list.find(' ' + fold_case(word) + ' ') != std::string_view::npos;
}

std::vector<std::string> letter_runs(std::string_view name) {
  std::vector<std::string> runs;
  char previous = 0;
  for (const char c : name) {
    if (is_letter(c)) {
      const bool is_capital_after_small = previous >= 'a' && c <= 'Z';
      if (!is_letter(previous) || is_capital_after_small) runs.emplace_back();
      runs.back() += fold_case({&c, 1});
    }
    previous = c;
  }
  return runs;
}

std::size_t count_listed(const std::vector<std::string>& words, std::string_view list) {
  return std::count_if(words.begin(), words.end(),
                       [&](const std::string& word) { return is_listed(word, list); });
}

std::vector<std::string_view> split_words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t at = text.find_first_not_of(separators); at != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    words.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return words;
}

std::string join_words(std::span<const std::string> words) {
  std::string text;
  for (const std::string& word : words) {
    if (!text.empty()) text += ' ';
    text += word;
  }
  return text;
}

std::string_view bare_word(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of(" ([@"), word.size()));
  return word.substr(0, word.find_last_not_of(" )],;:.") + 1);
}

bool has_digit(std::string_view text) { return std::any_of(text.begin(), text.end(), is_digit); }

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789.,") == std::string_view::npos;
}

bool is_speed(std::string_view text) {
  const std::size_t unit = text.find_first_not_of("0123456789., ");
  if (unit == 0 || unit == std::string_view::npos) return false;
  if (std::string_view("kKmMgGtT").find(text[unit]) == std::string_view::npos) return false;
  try {
    return parse_speed(text) >= kGigabit;
  } catch (const Error&) {
    return false;
  }
}

bool is_length(std::string_view text) {
  return text.ends_with('m') && is_number(trim_blanks(text.substr(0, text.size() - 1)));
}

bool names_switch(std::string_view name) {
  return count_listed(letter_runs(name), " switch sw leaf spine tor ") > 0;
}

bool names_port(std::string_view word) {
  const std::string_view stem =
      word.substr(0, std::find_if_not(word.begin(), word.end(), is_letter) - word.begin());
  // These are words by themselves, and the others only begin the names of devices.
  return is_listed(stem,
                   " port cage qsfp sfp osfp nic cx connectx lc lane thunderbolt tb left right "
                   "cable slot interface iface ") ||
         (has_digit(word) &&
          is_listed(stem, " p f eth en enp eno ens enx rocep mlx ib ibp rdma swp ethernet "));
}

bool names_lane(std::string_view port) { return count_listed(letter_runs(port), " lc lane ") > 0; }

bool are_alike(std::string_view a, std::string_view b) {
  const auto stem = [](std::string_view name) {
    const std::size_t digits = name.find_last_not_of("0123456789") + 1;
    return fold_case(name.substr(0, std::min(digits, name.size() - 1)));
  };
  return fold_case(a) == fold_case(b) || (a.size() > 1 && b.size() > 1 && stem(a) == stem(b));
}

}  // namespace meshccl
