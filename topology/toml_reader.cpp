#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>
#include <set>

#include "topology/file.hpp"
#include "topology/import/nesting.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

class TomlReader {
 public:
  explicit TomlReader(const std::string& source) : source_(source) {}

  Topology read(const toml::table& root) {
    if (const toml::node* version = root.get("version")) {
      if (version->value_exact<std::int64_t>() != kTopologyFormatVersion) {
        fail(*version, fmt::format("this meshccl reads format version {} only; upgrade it",
                                   kTopologyFormatVersion));
      }
    }
    allow_keys(root, "version name note node switch link");
    topology_.name = optional_text(root, "name");
    topology_.note = optional_text(root, "note");
    const std::vector<const toml::table*> links = tables(root, "link");
    if (links.size() > kMaxCables) {
      fail(*links[kMaxCables], fmt::format("the limit is {} cables", kMaxCables));
    }
    for (const toml::table* table : tables(root, "node")) declare(*table, false);
    for (const toml::table* table : tables(root, "switch")) declare(*table, true);
    for (const toml::table* link : links) {
      for (const toml::node& end : pair_of(required(*link, "ends"))) {
        mention(split_end(end).first, end);
      }
    }
    add_nodes();
    for (const toml::table* link : links) add_cable(*link);
    return std::move(topology_);
  }

 private:
  struct Mention {
    toml::source_position first;
    const toml::table* table = nullptr;
    bool is_switch = false;
    int index = 0;
  };

  [[noreturn]] void fail(const toml::node& where, const std::string& why) const {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{}, line {}: {}", source_, where.source().begin.line, why));
  }

  void allow_keys(const toml::table& table, std::string_view keys) const {
    const std::string padded = fmt::format(" {} ", keys);
    for (const auto& [key, value] : table) {
      if (padded.find(fmt::format(" {} ", key.str())) != std::string::npos) continue;
      fail(value, fmt::format("unknown key \"{}\"; the keys here are: {}", key.str(), keys));
    }
  }

  const toml::node& required(const toml::table& table, std::string_view key) const {
    if (!table.contains(key)) fail(table, fmt::format("this table needs \"{}\"", key));
    return *table.get(key);
  }

  std::string text(const toml::node& node) const {
    if (!node.is_string()) fail(node, "expected text in quotes, such as \"a\" or \"100G\"");
    const std::string& value = node.as_string()->get();
    const std::size_t first = value.find_first_not_of(' ');
    if (first == std::string::npos) return {};
    return value.substr(first, value.find_last_not_of(' ') + 1 - first);
  }

  std::string optional_text(const toml::table& table, std::string_view key) const {
    return table.contains(key) ? text(*table.get(key)) : std::string();
  }

  template <class Value>
  Value quantity(const toml::node* node, Value (*parse)(std::string_view)) const {
    if (node == nullptr) return 0;
    const std::string written = text(*node);
    try {
      return parse(written);
    } catch (const Error& error) {
      fail(*node, error.what());
    }
  }

  const toml::array& pair_of(const toml::node& node) const {
    if (!node.is_array() || node.as_array()->size() != 2) {
      fail(node, R"(expected one name for each of the two ends, such as ["a", "b"])");
    }
    return *node.as_array();
  }

  std::vector<const toml::table*> tables(const toml::table& parent, std::string_view key) const {
    std::vector<const toml::table*> found;
    const toml::node* list = parent.get(key);
    if (list == nullptr) return found;
    if (!list->is_array_of_tables()) {
      fail(*list, fmt::format("write each {0} as a table in double brackets: [[{0}]]", key));
    }
    for (const toml::node& node : *list->as_array()) found.push_back(node.as_table());
    return found;
  }

  Mention& mention(const std::string& name, const toml::node& where) {
    if (name.empty()) fail(where, "a node needs a name");
    Mention& entry = mentions_.try_emplace(name, Mention{where.source().begin}).first->second;
    if (mentions_.size() > kMaxRanks + kMaxSwitches) {
      fail(where, fmt::format("the limit is {} hosts and {} switches", kMaxRanks, kMaxSwitches));
    }
    if (where.source().begin < entry.first) entry.first = where.source().begin;
    return entry;
  }

  void declare(const toml::table& table, bool is_switch) {
    allow_keys(table, is_switch ? "name" : "name ranks cap local_speed bus rank_buses");
    const toml::node& name = required(table, "name");
    Mention& entry = mention(text(name), name);
    if (entry.table != nullptr) fail(name, fmt::format("{} is declared twice", text(name)));
    entry.table = &table;
    entry.is_switch = is_switch;
  }

  // "node" or "node:port". A declared node's name may itself hold a colon.
  std::pair<std::string, std::string> split_end(const toml::node& end) const {
    const std::string whole = text(end);
    if (whole.size() > 2 * kMaxNameBytes + 1) {
      fail(end, fmt::format("a name is longer than the limit of {} bytes", kMaxNameBytes));
    }
    std::size_t colon = whole.find(':');
    for (std::size_t at = colon; at != std::string::npos;) {
      at = whole.find(':', at + 1);
      if (mentions_.contains(whole.substr(0, at))) colon = at;
    }
    return {whole.substr(0, colon), colon == std::string::npos ? "" : whole.substr(colon + 1)};
  }

  int bus_named(const Node& node, const toml::node& where) const {
    const std::string name = text(where);
    if (name.empty()) return kNoBus;
    const auto found = std::find_if(node.buses.begin(), node.buses.end(),
                                    [&](const Bus& bus) { return bus.name == name; });
    if (found == node.buses.end()) {
      fail(where, fmt::format("{} has no bus \"{}\"; add it as a [[node.bus]]", node.name, name));
    }
    return static_cast<int>(found - node.buses.begin());
  }

  void read_buses(const toml::table& table, Node& node) const {
    const std::vector<const toml::table*> buses = tables(table, "bus");
    if (buses.size() > kMaxBuses) {
      fail(*buses[kMaxBuses], fmt::format("the limit is {} buses in a node", kMaxBuses));
    }
    for (const toml::table* bus : buses) {
      allow_keys(*bus, "name speed parent");
      const toml::node& name = required(*bus, "name");
      node.buses.push_back({text(name), quantity(&required(*bus, "speed"), parse_speed)});
      if (bus_named(node, name) + 1 != static_cast<int>(node.buses.size())) {
        fail(name, "each bus of a node needs a name of its own");
      }
    }
    for (std::size_t i = 0; i < buses.size(); ++i) {
      if (const toml::node* parent = buses[i]->get("parent")) {
        node.buses[i].parent = bus_named(node, *parent);
      }
    }
  }

  int rank_number(const toml::node& node, int least, int most) const {
    const std::int64_t value = node.value_exact<std::int64_t>().value_or(-1);
    if (value < least || value > most) {
      fail(node, fmt::format("ranks is a count, or a list of ranks such as [0, 1]; the limit is {}",
                             kMaxRanks));
    }
    return static_cast<int>(value);
  }

  // A seat that the file gives no rank gets -1 here, and add_nodes numbers it.
  void read_host(const toml::table& table, Node& node) {
    node.cap = quantity(table.get("cap"), parse_speed);
    node.local_speed = quantity(table.get("local_speed"), parse_speed);
    read_buses(table, node);
    const toml::node* ranks = table.get("ranks");
    if (ranks != nullptr && ranks->is_array() && !ranks->as_array()->empty()) {
      node.seats.clear();
      for (const toml::node& rank : *ranks->as_array()) {
        node.seats.push_back({rank_number(rank, 0, kMaxRanks - 1)});
        if (!numbered_.insert(node.seats.back().rank).second) {
          fail(rank, fmt::format("duplicate rank {}", node.seats.back().rank));
        }
      }
    } else if (ranks != nullptr) {
      node.seats.assign(rank_number(*ranks, 1, kMaxRanks), {-1});
    }
    if (const toml::node* buses = table.get("rank_buses")) {
      if (!buses->is_array() || buses->as_array()->size() != node.seats.size()) {
        fail(*buses, "rank_buses needs one bus name for each rank of the node");
      }
      for (std::size_t i = 0; i < node.seats.size(); ++i) {
        node.seats[i].bus = bus_named(node, (*buses->as_array())[i]);
      }
    }
  }

  void add_nodes() {
    std::vector<std::pair<const std::string, Mention>*> order;
    order.reserve(mentions_.size());
    for (auto& entry : mentions_) order.push_back(&entry);
    std::sort(order.begin(), order.end(),
              [](const auto* a, const auto* b) { return a->second.first < b->second.first; });
    for (auto* entry : order) {
      entry->second.index = static_cast<int>(topology_.nodes.size());
      Node& node = topology_.nodes.emplace_back(Node{entry->first});
      if (entry->second.is_switch) continue;
      node.seats = {{-1}};
      if (entry->second.table != nullptr) read_host(*entry->second.table, node);
    }
    Rank next = 0;
    for (Node& node : topology_.nodes) {
      for (Seat& seat : node.seats) {
        while (numbered_.contains(next)) ++next;
        if (seat.rank < 0) seat.rank = next++;
      }
    }
  }

  void add_cable(const toml::table& table) {
    allow_keys(table, "ends speed latency standby twin buses");
    Cable& cable = topology_.cables.emplace_back();
    const toml::array& ends = pair_of(required(table, "ends"));
    for (const int side : {0, 1}) {
      const auto [name, port] = split_end(ends[side]);
      CableEnd& end = cable.ends[side];
      end = {mentions_.at(name).index, port};
      if (!port.empty() && !used_ports_.emplace(end.node, port).second) {
        fail(ends[side], fmt::format("port {} of {} is used twice", port, name));
      }
      if (const toml::node* buses = table.get("buses")) {
        end.bus = bus_named(topology_.nodes[end.node], pair_of(*buses)[side]);
      }
    }
    if (cable.ends[0].node == cable.ends[1].node) fail(ends, "a node is cabled to itself");
    cable.speed = quantity(&required(table, "speed"), parse_speed);
    cable.latency_ns = quantity(table.get("latency"), parse_latency);
    cable.twin = optional_text(table, "twin");
    if (const toml::node* standby = table.get("standby")) {
      if (!standby->is_boolean()) fail(*standby, "standby is true or false");
      cable.standby = standby->as_boolean()->get();
    }
  }

  const std::string& source_;
  Topology topology_;
  std::map<std::string, Mention> mentions_;
  std::set<Rank> numbered_;
  std::set<std::pair<int, std::string>> used_ports_;
};

}  // namespace

Topology parse_topology(std::string_view text, const std::string& source) {
  check_nesting(text, Syntax::Toml, source);
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{}, line {}: not valid TOML: {}", source, error.source().begin.line,
                            error.description()));
  }
  Topology topology = TomlReader(source).read(root);
  try {
    check_topology(topology);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", source, error.what()));
  }
  return topology;
}

}  // namespace meshccl
