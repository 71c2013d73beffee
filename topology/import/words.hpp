// What a word of a cable table is, by its look alone.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace meshccl {

/// Whether `list`, in which each word has a space on both sides, has `word` in any letter case.
bool is_listed(std::string_view word, std::string_view list);
/// The runs of letters in a name, in lower case; "srcPort" has two.
std::vector<std::string> letter_runs(std::string_view name);
std::size_t count_listed(const std::vector<std::string>& words, std::string_view list);
/// The parts of `text` between any of `separators`. They point into `text`.
std::vector<std::string_view> split_words(std::string_view text, std::string_view separators);
std::string join_words(std::span<const std::string> words);
/// Drops the brackets and the punctuation around a word.
std::string_view bare_word(std::string_view word);

bool has_digit(std::string_view text);
bool is_number(std::string_view text);
/// Anything below 1G is not taken for a speed, because "2m" is a cable's length.
bool is_speed(std::string_view text);
bool is_length(std::string_view text);
bool names_switch(std::string_view name);
/// Whether a port's name can start with this word: "port", "p0", "QSFP1", "enp1s0f0np0", "left".
bool names_port(std::string_view word);
/// Whether a port's name is that of one lane of a breakout cable, such as "LC-LC 3".
bool names_lane(std::string_view port);
/// Whether two names differ only in their number or last letter, as the hosts of a cluster do.
bool are_alike(std::string_view a, std::string_view b);

}  // namespace meshccl
