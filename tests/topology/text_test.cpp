#include "topology/import/text.hpp"

#include "tests/support/catch.hpp"
#include "topology/import/cells.hpp"

using namespace meshccl;

namespace {

std::string utf16_bytes(std::u16string_view units, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : units) {
    const char high = static_cast<char>(unit >> 8);
    const char low = static_cast<char>(unit & 0xFF);
    bytes += {big_endian ? high : low, big_endian ? low : high};
  }
  return bytes;
}

TEST_CASE("a bar that Markdown escapes stays in its cell") {
  const CellTable table = split_cells("| a | b |\n|---|---|\n| x\\|y\\| | \\|z\\ |\n", "f");
  CHECK(table.rows.back().cells == std::vector<std::string>{"x|y|", "|z\\"});
}

}  // namespace

TEST_CASE("UTF-16 is read in both byte orders, with and without its mark") {
  for (const bool big_endian : {false, true}) {
    for (const std::u16string mark : {u"", u"\uFEFF"}) {
      const std::string bytes = utf16_bytes(mark + u"café,節点\U0001F50C\r\nb\u00A0c", big_endian);
      CHECK(decode_text(bytes, "f") == "café,節点\U0001F50C\nb c");
      CHECK(decode_text(bytes + 'x', "f") == "café,節点\U0001F50C\nb c");
    }
    const std::u16string halves = {u'a', 0xD83D, u'b', 0xDD0C, 0xD83D};
    CHECK(decode_text(utf16_bytes(halves, big_endian), "f") == "a\uFFFDb\uFFFD\uFFFD");
  }
}

TEST_CASE("what is not UTF-8 is read as Windows-1252") {
  CHECK(decode_text("caf\xE9 \x80 \x93x\x94\xA0\x96", "f") == "café € “x” –");
  CHECK(decode_text("\x81\xE9\x9D", "f") == "?é?");
  CHECK(decode_text("caf\xC3", "f") == "cafÃ");
  CHECK(decode_text("\xF5\x80\x80\x80", "f") == "õ€€€");
  CHECK(decode_text("\xF4\x91\x80\x80", "f") == "ô‘€€");
}

TEST_CASE("UTF-8 keeps its characters, and loses marks and odd spaces") {
  CHECK(decode_text("", "f").empty());
  CHECK(decode_text("\uFEFFcafé\u3000節点\u200B\r\r\n\U0010FFFD\x1A", "f") ==
        "café 節点\n\n\U0010FFFD");
  CHECK_THROWS_WITH(decode_text(std::string("PK\3\4\0\0", 6), "f"), has_text("not a text file"));
}
