// Writes seeded random wirings in every form of cable table, whole and with one line damaged.
#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "tests/support/catch.hpp"
#include "topology/import/import.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"
#include "topology/random.hpp"
#include "topology/shapes.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

// In `row`, {0} is the cable's number, {1} and {2} are its ends, and {3} is the speed, which is
// empty or follows `before_speed`. In `end`, {0} is the node and {1} the port.
struct TableForm {
  const char* header;
  const char* row;
  const char* end;
  const char* before_speed;
};

constexpr TableForm kTableForms[] = {
    {"", "{1},{2}{3}", "{0},{1}", ","},
    {"", "{0};{1};{2}{3}", "{0};{1}", ";"},
    {"Source node\tSource cable\tDestination node\tDestination cable\tSpeed\n", "{1}\t{2}{3}",
     "{0}\t{1}", "\t"},
    {"Cable,Port A,Node A,Port B,Node B,Speed\n", "{0},{1},{2}{3}", "{1},{0}", ","},
    {"| Cable | From | To | Speed |\n|---|---|---|---|\n", "| {0} | {1} | {2}{3} |", "{0} {1}",
     " | "},
    {"End A | End B | Link\n:--|:--|:--\n", "{1} | {2}{3}", "**{0}** (`{1}`)", " | "},
    {"From\tTo\tSpeed\n", "{1}\t{2}{3}", "{0}", "\t"},
    {"", "{1}, {2}{3}", "{0}:{1}", ", "},
    {"Source Node Source Port Destination Node Destination Port\n", "{1} {2}{3}", "{0} {1}", " "},
    {"Cable  From  To\n", "{0}  {1}  {2}{3}", "{0} {1}", "  "},
    {"", "{1} {2}{3}", "{0}:{1}", " "},
    {"", "{0}. {1} to {2}{3}", "{0} ({1})", " at "},
    {"", "- {1} <-> {2}{3}", "{0} {1}", ", "},
    {"", "Cable {0}: {1} → {2}{3}", "{0}:{1}", " "},
    {"", "* {1} -- {2}{3}", "{0}", " "},
};

constexpr const char* kNodeForms[] = {"{1}", "spark-{0}", "Node {0}", "gx10-{0}.lan",
                                      "Mac Studio {0}"};
constexpr const char* kPortForms[] = {"p{}",      "port {}",      "Port{}",
                                      "LC-LC {}", "enp1s0f{}np0", "QSFP cage {}"};
constexpr const char* kTreeNames[] = {"ash", "elm", "oak", "yew", "fir", "birch", "pine"};
constexpr const char* kTitles[] = {"", "Our cluster\n\n", "# Cabling\n", "Rack 4, as of June:\n"};

template <class Item, std::size_t Count>
const Item& any_of_these(SeededRandom& random, const Item (&items)[Count]) {
  return items[random.below(Count)];
}

struct WrittenTable {
  std::string top;
  std::vector<std::string> lines;
  Topology expected;

  std::string text() const {
    std::string all = top;
    for (const std::string& line : lines) all += line + '\n';
    return all;
  }
};

WrittenTable write_table(const TableForm& form, SeededRandom& random) {
  const Topology wiring =
      make_shape(fmt::format("random:{}:{}", 3 + random.below(5), random.below(1000)));
  const char* node_form = any_of_these(random, kNodeForms);
  const char* port_form = any_of_these(random, kPortForms);
  const bool has_speeds = random.below(2) == 0;
  WrittenTable table{std::string(any_of_these(random, kTitles)) + form.header};
  std::vector<int> used(wiring.nodes.size());
  std::vector<int> index(wiring.nodes.size(), -1);
  for (Cable cable : wiring.cables) {
    std::array<std::string, 2> ends;
    for (const int side : {0, 1}) {
      const int node = cable.ends[side].node;
      const std::string name = fmt::format(fmt::runtime(node_form), node + 1, kTreeNames[node]);
      const std::string port = fmt::format(fmt::runtime(port_form), used[node]++);
      ends[side] = fmt::format(fmt::runtime(form.end), name, port);
      if (index[node] < 0) {
        index[node] = table.expected.ranks();
        table.expected.nodes.push_back({name, {{index[node]}}});
      }
      cable.ends[side] = {index[node], ends[side] == name ? "" : port};
    }
    if (!has_speeds) cable.speed = (names_lane(cable.ends[0].port) ? 50 : 100) * kGigabit;
    table.expected.cables.push_back(cable);
    table.lines.push_back(
        fmt::format(fmt::runtime(form.row), table.lines.size() + 1, ends[0], ends[1],
                    has_speeds ? form.before_speed + format_speed(cable.speed) : ""));
  }
  return table;
}

// Cuts the line short, drops or doubles a word or a cell, adds a stray word, loses the separators,
// or runs the line into the next.
void damage_line(std::vector<std::string>& lines, std::size_t index, SeededRandom& random) {
  std::string& line = lines[index];
  const std::vector<std::string_view> words = split_words(line, " ,;|\t");
  const std::string_view word = words[1 + random.below(static_cast<int>(words.size()) - 1)];
  const std::size_t at = word.data() - line.data();
  switch (random.below(7)) {
    case 0:
      line.erase(at + word.size());
      break;
    case 1:
      line.erase(at, word.size());
      break;
    case 2:
      line.erase(at - 1, word.size() + 1);
      break;
    case 3:
      line.insert(at - 1, line.substr(at - 1, word.size() + 1));
      break;
    case 4:
      line.insert(at, std::string("junk") + line[at - 1]);
      break;
    case 5:
      std::replace_if(
          line.begin(), line.end(),
          [](char c) { return c == ',' || c == ';' || c == '|' || c == '\t'; }, ' ');
      break;
    default:
      if (index + 1 == lines.size()) break;
      line += line[at - 1] + lines[index + 1];
      lines[index + 1].clear();
  }
}

// Which nodes each cable joins, and how fast, whatever they and their ports are called.
std::string graph_of(const Topology& topology) {
  std::string text;
  for (const Cable& cable : topology.cables) {
    text +=
        fmt::format("{}-{}@{} ", cable.ends[0].node, cable.ends[1].node, format_speed(cable.speed));
  }
  return text;
}

bool note_names_row(const std::string& note, std::size_t row) {
  const std::string folded = fold_case(note);
  const std::vector<std::string_view> words = split_words(folded, " ,.:");
  bool in_list = false;
  for (const std::string_view word : words) {
    if (in_list && word == std::to_string(row)) return true;
    in_list = word == "row" || word == "rows" || (in_list && is_number(word));
  }
  return false;
}

TEST_CASE("a table reads back, and a damaged line never gives another wiring in silence") {
  for (const TableForm& form : kTableForms) {
    int refused = 0;
    for (int seed = 0; seed < 150; ++seed) {
      SeededRandom random(seed * std::size(kTableForms) + (&form - kTableForms));
      WrittenTable table = write_table(form, random);
      const std::string whole = table.text();
      CAPTURE(seed, whole);
      Topology read;
      CHECK_NOTHROW(read = parse_cable_table(whole, "f"));
      CHECK((read.nodes == table.expected.nodes && read.cables == table.expected.cables));

      const std::size_t index = random.below(static_cast<int>(table.lines.size()));
      const std::size_t row = std::count(table.top.begin(), table.top.end(), '\n') + index + 1;
      damage_line(table.lines, index, random);
      const std::string damaged = table.text();
      try {
        read = parse_cable_table(damaged, "f");
      } catch (const Error& error) {
        ++refused;
        CHECK_THAT(error.what(), has_text("row "));
        continue;
      }
      CAPTURE(damaged, row, read.note);
      if (!note_names_row(read.note, row)) CHECK(graph_of(read) == graph_of(table.expected));
    }
    CHECK(refused > 0);
  }
}

}  // namespace
}  // namespace meshccl
