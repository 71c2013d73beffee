#include "topology/import/text.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <meshccl/error.hpp>
#include <utility>

namespace meshccl {
namespace {

// This is twenty times the table of a full mesh of kMaxRanks nodes.
constexpr std::size_t kMaxTextBytes = 16 << 20;

struct Encoding {
  const char* name;
  std::size_t unit_bytes;
  /// Stands for a unit that is no character in this encoding. If it is empty, the text ends there.
  std::string_view replacement;
};

// Returns the text in UTF-8, and whether every unit of `bytes` was a character.
std::pair<std::string, bool> to_utf8(std::string_view bytes, const Encoding& from) {
  const iconv_t converter = iconv_open("UTF-8", from.name);
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw Error(ErrorCode::System,
                fmt::format("this system's iconv lacks {}; save the file as UTF-8", from.name));
  }
  std::string text(3 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  std::size_t in_left = bytes.size() - bytes.size() % from.unit_bytes;
  std::size_t out_left = text.size();
  bool valid = true;
  while (in_left > 0 && iconv(converter, &in, &in_left, &out, &out_left) == SIZE_MAX) {
    valid = false;
    if (from.replacement.empty()) break;
    in += from.unit_bytes;
    in_left -= from.unit_bytes;
    out += from.replacement.copy(out, out_left);
    out_left -= from.replacement.size();
  }
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return {std::move(text), valid};
}

// Windows tools save UTF-16, which shows in the first two bytes, or Windows-1252, which is hardly
// ever valid UTF-8.
std::string as_utf8(std::string_view bytes) {
  const bool half_zero = bytes.size() > 1 && (bytes[0] == 0) != (bytes[1] == 0);
  if (half_zero || bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    const bool big_endian = bytes[0] == 0 || bytes.starts_with("\xFE\xFF");
    return to_utf8(bytes, {big_endian ? "UTF-16BE" : "UTF-16LE", 2, "\uFFFD"}).first;
  }
  auto [text, valid] = to_utf8(bytes, {"UTF-8", 1, ""});
  // glibc lets sequences past U+10FFFF through, which no other reader of UTF-8 would accept.
  const auto past_unicode = [](unsigned char lead, unsigned char next) {
    return lead > 0xF4 || (lead == 0xF4 && next >= 0x90);
  };
  if (valid && std::adjacent_find(text.begin(), text.end(), past_unicode) == text.end()) {
    return std::move(text);
  }
  return to_utf8(bytes, {"WINDOWS-1252", 1, "?"}).first;
}

// Gives every line one kind of end and every space one form, and drops invisible marks.
std::string with_plain_spacing(std::string text) {
  static constexpr std::pair<std::string_view, std::string_view> kPlainForms[] = {
      {"\r\n", "\n"},  {"\r", "\n"},   {"\u00A0", " "}, {"\u2009", " "}, {"\u202F", " "},
      {"\u3000", " "}, {"\uFEFF", ""}, {"\u200B", ""},  {"\x1A", ""}};
  std::array<bool, 256> begins_form{};
  for (const auto& form : kPlainForms)
    begins_form[static_cast<unsigned char>(form.first[0])] = true;
  // No form grows, so the text is rewritten where it lies.
  char* out = text.data();
  for (std::string_view rest = text; !rest.empty();) {
    // Many signs begin as a form does. Their last byte rules them out without a call to memcmp.
    const auto is_next = [&](const auto& form) {
      const std::size_t size = form.first.size();
      return size <= rest.size() && rest[size - 1] == form.first.back() &&
             rest.starts_with(form.first);
    };
    const auto* found = std::end(kPlainForms);
    if (begins_form[static_cast<unsigned char>(rest[0])]) {
      found = std::find_if(std::begin(kPlainForms), found, is_next);
    }
    if (found == std::end(kPlainForms)) {
      *out++ = rest[0];
      rest.remove_prefix(1);
    } else {
      for (const char plain : found->second) *out++ = plain;
      rest.remove_prefix(found->first.size());
    }
  }
  text.resize(out - text.data());
  return text;
}

// Drops what comes with text that was copied: a terminal's colours, and Markdown's fences.
std::string without_wrapping(std::string_view rest) {
  std::string text;
  for (;;) {
    const auto is_special = [](char c) { return c == '\x1B' || c == '`'; };
    const std::string_view plain(rest.begin(), std::find_if(rest.begin(), rest.end(), is_special));
    text += plain;
    rest.remove_prefix(plain.size());
    if (rest.empty()) return text;
    std::size_t skip = 0;
    if (rest.starts_with("\x1B[")) {
      // The last byte of a colour is ASCII. Any other begins a character, which must stay whole.
      const std::size_t last = rest.find_first_not_of("0123456789;", 2);
      if (last < rest.size()) skip = last + (static_cast<unsigned char>(rest[last]) < 0x80 ? 1 : 0);
    }
    if (rest.starts_with("```") && (text.empty() || text.back() == '\n')) {
      skip = std::min(rest.find('\n'), rest.size());
    }
    if (skip == 0) text += rest[skip++];
    rest.remove_prefix(skip);
  }
}

}  // namespace

std::string decode_text(std::string_view bytes, const std::string& source) {
  std::string text = as_utf8(bytes);
  if (text.size() > kMaxTextBytes) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} is larger than the limit of 16 MiB once it is UTF-8", source));
  }
  if (text.find('\0') != std::string::npos) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} is not a text file; save a spreadsheet as CSV", source));
  }
  return without_wrapping(with_plain_spacing(std::move(text)));
}

std::string read_text_file(const std::string& path) {
  const auto refuse = [&](const char* cause) {
    return Error(ErrorCode::InvalidArgument, fmt::format("cannot read {}: {}", path, cause));
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) throw refuse(std::strerror(errno));
  std::string bytes;
  std::array<char, 16384> block{};
  while (const std::size_t got = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), got);
    if (bytes.size() > kMaxTextBytes) throw refuse("it is larger than the limit of 16 MiB");
  }
  if (std::ferror(file.get()) != 0) throw refuse(std::strerror(errno));
  return decode_text(bytes, path);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view trim_blanks(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\n") - first + 1);
}

std::string fold_case(std::string_view text) {
  std::string folded(text);
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return folded;
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace meshccl
