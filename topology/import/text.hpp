// Text files as editors, spreadsheets and web pages leave them.
#pragma once

#include <string>
#include <string_view>

namespace meshccl {

/// UTF-8 with "\n" line ends and plain spaces, from UTF-8, UTF-16 or Windows-1252. Throws, naming
/// `source`, for what is not text.
std::string decode_text(std::string_view bytes, const std::string& source);
/// The decoded contents of a file of at most 16 MiB.
std::string read_text_file(const std::string& path);

/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);
std::string_view trim_blanks(std::string_view text);
/// These two know ASCII letters only. <cctype> follows the calling program's locale, and in a
/// Turkish one the lower case of 'I' is not 'i'.
std::string fold_case(std::string_view text);
bool is_letter(char c);

}  // namespace meshccl
