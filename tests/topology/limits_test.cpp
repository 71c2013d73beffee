#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "topology/file.hpp"
#include "topology/import/import.hpp"
#include "topology/import/text.hpp"
#include "topology/network.hpp"
#include "topology/shapes.hpp"

namespace meshccl {
namespace {

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += fmt::format(fmt::runtime(text), i, i + 1);
  return all;
}

TEST_CASE("a topology file past a limit is refused") {
  const std::string link = "[[link]]\nends = ['a', 'b']\nspeed = '1G'\n";
  const std::string node = "[[node]]\nname = 'a'\n[[node.bus]]\nname = 'b0'\nspeed = '1G'\n";
  const std::string bus = "[[node.bus]]\nname = 'b{1}'\nspeed = '1G'\nparent = 'b{0}'\n";
  const std::pair<std::string, const char*> cases[] = {
      {link + repeated("a.", 50000) + "a = 1", "line 4: the limit is 32 parts in a key"},
      {"x = \"\"\"a\"\"\"\"\n[" + repeated("'a'.", 99) + "a]", "line 2: the limit is 32 parts"},
      {"x = " + repeated("[", 99), "32 levels of brackets"},
      {"x = [" + std::string(1'000'001, ','), "1000000 values"},
      {repeated("a{0}.b = 1\n", 20001), "20000 dots"},
      {repeated("[a]\n", 90001), "90000 tables"},
      {link + node + repeated(bus, 40), "deeper than the limit of 32"},
      {link + node + repeated(bus, 1100), "the limit is 1024 buses"},
      {"[[node]]\nname = '" + std::string(256, 'n') + "'", "the limit of 255 bytes"},
      {repeated("[[switch]]\nname = 's{0}'\n", 1300), "256 hosts and 1024 switches"},
  };
  for (const auto& one : cases) {
    CHECK_THROWS_WITH(parse_topology(one.first, "f"), has_text(one.second));
  }
  const std::string dots = repeated(".[", 99);
  CHECK(parse_topology("# " + dots + "\nnote = \"\\\"" + dots + "\"\n" + link, "f").ranks() == 2);
}

TEST_CASE("a table or a hostfile past a limit is refused") {
  const std::pair<std::string, const char*> cases[] = {
      {std::string(100'001, '\n'), "100000 lines"},
      {"a,b\n" + std::string(40000, 'x'), "row 2: the limit of a cable table is 32768 bytes"},
      {repeated("a,b" + std::string(30000, ',') + '\n', 40), "1000000 cells"},
      {repeated(std::string(30000, 'x') + '\n', 80), "with no columns is 2 MiB"},
      {repeated("a,b\n", 65536), "row 65536: the limit is 65535 cables"},
      {"a,p0,b,p0\na,p1,b,p1\n" + repeated("some more text here\n", 1001), "1000 rows"},
      {"{\"hosts\": " + repeated("[", 99), "32 levels of brackets"},
      {"[\"a\"" + std::string(1'000'001, ','), "1000000 values"},
  };
  for (const auto& one : cases) {
    CHECK_THROWS_WITH(import_topology(one.first, "f"), has_text(one.second));
  }
}

TEST_CASE("a file that passes the limit only once it is UTF-8 is refused") {
  const char euro_in_windows_1252 = '\x80';
  CHECK_THROWS_WITH(decode_text(std::string(6 << 20, euro_in_windows_1252), "f"),
                    has_text("the limit of 16 MiB"));
}

TEST_CASE("a path through too many switches is refused") {
  Topology chain = make_shape("line:67");
  for (int i = 1; i < 66; ++i) chain.nodes[i].seats.clear();
  chain.nodes.back().seats = {{1}};
  CHECK_THROWS_WITH(build_network(chain), has_text("more than 64 switches"));
}

}  // namespace
}  // namespace meshccl
