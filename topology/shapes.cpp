#include "topology/shapes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <meshccl/error.hpp>

#include "topology/import/words.hpp"
#include "topology/random.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

constexpr Speed k100G = 100 * kGigabit;
constexpr Speed k200G = 200 * kGigabit;
constexpr int kMaxParallel = 16;
constexpr const char* kBreakoutNote =
    "A forum proposal with breakout cables; nobody has reported it working.";

using ShapeArguments = std::vector<int>;

[[noreturn]] void refuse_shape(const std::string& why) {
  throw Error(ErrorCode::InvalidArgument, why);
}

int in_range(std::int64_t value, int least, int most, const char* what) {
  if (value < least || value > most) {
    refuse_shape(fmt::format("{} must be from {} to {}, not {}", what, least, most, value));
  }
  return static_cast<int>(value);
}

Topology bare_hosts(std::int64_t count) {
  Topology topology;
  for (int i = 0; i < in_range(count, 1, kMaxRanks, "the number of ranks"); ++i) {
    topology.nodes.push_back({fmt::format("n{}", i), {{i}}});
  }
  return topology;
}

int add_switch(Topology& topology, std::string name) {
  topology.nodes.push_back({std::move(name)});
  return static_cast<int>(topology.nodes.size()) - 1;
}

void add_cables(Topology& topology, int a, int b, Speed speed = k100G, int count = 1) {
  for (int i = 0; i < count; ++i) topology.cables.push_back({{{{a}, {b}}}, speed});
}

// In a shape that wraps round, a short cycle would otherwise cable a pair twice.
void add_cable_once(Topology& topology, int a, int b) {
  const auto same = [&](const Cable& cable) {
    return std::minmax(cable.ends[0].node, cable.ends[1].node) == std::minmax(a, b);
  };
  if (a != b && std::none_of(topology.cables.begin(), topology.cables.end(), same)) {
    add_cables(topology, a, b);
  }
}

Topology at_speed(Topology topology, Speed speed) {
  for (Cable& cable : topology.cables) cable.speed = speed;
  if (topology.cables.empty()) topology.nodes[0].local_speed = speed;
  return topology;
}

Topology with_cap(Topology topology, Speed cap) {
  for (Node& node : topology.nodes) node.cap = node.is_switch() ? 0 : cap;
  return topology;
}

Topology line_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(arguments[0]);
  for (int i = 1; i < arguments[0]; ++i) add_cables(topology, i - 1, i);
  return topology;
}

Topology ring_shape(const ShapeArguments& arguments) {
  Topology topology = line_shape(arguments);
  add_cable_once(topology, arguments[0] - 1, 0);
  return topology;
}

Topology mesh_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(arguments[0]);
  for (int a = 0; a < arguments[0]; ++a) {
    for (int b = a + 1; b < arguments[0]; ++b) add_cables(topology, a, b);
  }
  return topology;
}

Topology pair_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(2);
  const int cables = arguments.empty() ? 1 : arguments[0];
  add_cables(topology, 0, 1, k100G, in_range(cables, 1, kMaxParallel, "CABLES"));
  return topology;
}

Topology star_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(arguments[0]);
  for (int i = 1; i < arguments[0]; ++i) add_cables(topology, 0, i);
  return topology;
}

Topology switch_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(arguments[0]);
  const int ports = in_range(arguments.size() > 1 ? arguments[1] : 1, 1, kMaxParallel, "PORTS");
  const int hub = add_switch(topology, "switch");
  for (int i = 0; i < hub; ++i) add_cables(topology, i, hub, k100G, ports);
  return topology;
}

Topology torus_shape(const ShapeArguments& sides) {
  std::int64_t count = 1;
  for (const int side : sides) count *= in_range(side, 1, kMaxRanks, "a side");
  Topology topology = bare_hosts(count);
  int stride = 1;
  for (const int side : sides) {
    for (int i = 0; i < count; ++i) {
      const int place = i / stride % side;
      add_cable_once(topology, i, i + ((place + 1) % side - place) * stride);
    }
    stride *= side;
  }
  return topology;
}

Topology hypercube_shape(const ShapeArguments& arguments) {
  return torus_shape(ShapeArguments(in_range(arguments[0], 1, 8, "DIMENSIONS"), 2));
}

Topology circulant_shape(const ShapeArguments& arguments) {
  const int count = arguments[0];
  Topology topology = bare_hosts(count);
  for (std::size_t k = 1; k < arguments.size(); ++k) {
    const int offset = in_range(arguments[k], 1, count - 1, "an offset");
    for (int i = 0; i < count; ++i) add_cable_once(topology, i, (i + offset) % count);
  }
  return topology;
}

// Two levels: each leaf switch has one cable to each spine.
Topology fat_tree_shape(const ShapeArguments& arguments) {
  const int count = arguments[0];
  Topology topology = bare_hosts(count);
  int per_leaf = 1;
  while (per_leaf * per_leaf < count) ++per_leaf;
  if (arguments.size() > 1) per_leaf = in_range(arguments[1], 1, kMaxRanks, "PER_LEAF");
  const int spines = in_range(arguments.size() > 2 ? arguments[2] : per_leaf, 1, 64, "SPINES");
  const int leaves = (count + per_leaf - 1) / per_leaf;
  for (int leaf = 0; leaf < leaves; ++leaf) add_switch(topology, fmt::format("leaf{}", leaf));
  for (int i = 0; i < count; ++i) add_cables(topology, i, count + i / per_leaf);
  for (int k = 0; k < spines && leaves > 1; ++k) {
    const int spine = add_switch(topology, fmt::format("spine{}", k));
    for (int leaf = 0; leaf < leaves; ++leaf) add_cables(topology, count + leaf, spine);
  }
  return topology;
}

// A random spanning tree, then up to 2N more cables, some of them parallel.
Topology random_shape(const ShapeArguments& arguments) {
  const int count = arguments[0];
  Topology topology = bare_hosts(count);
  SeededRandom random((arguments.size() > 1 ? arguments[1] : 0) * std::uint64_t{1000} + count);
  const auto cable = [&](int a, int b) {
    constexpr std::array<Speed, 5> kSpeeds = {25, 40, 50, 100, 200};
    add_cables(topology, a, b, kSpeeds[random.below(kSpeeds.size())] * kGigabit);
  };
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[random.below(i + 1)]);
  }
  for (int i = 1; i < count; ++i) cable(order[random.below(i)], order[i]);
  for (int extra = random.below(2 * count); count > 1 && extra > 0; --extra) {
    const int a = random.below(count);
    cable(a, (a + 1 + random.below(count - 1)) % count);
  }
  return topology;
}

void seat_ranks(Topology& topology, int per_host) {
  in_range(std::int64_t{topology.ranks()} * per_host, 1, kMaxRanks, "the number of ranks");
  Rank rank = 0;
  for (Node& node : topology.nodes) {
    node.seats.resize(node.seats.size() * per_host);
    for (Seat& seat : node.seats) seat.rank = rank++;
  }
}

Topology host_shape(const ShapeArguments& arguments) {
  Topology topology = bare_hosts(1);
  seat_ranks(topology, arguments[0]);
  return topology;
}

Topology spark2_shape(const ShapeArguments&) {
  Topology topology = pair_shape({2});
  for (Cable& cable : topology.cables) cable.twin = "p0";
  return topology;
}

Topology spark4_mesh_shape(const ShapeArguments&) {
  Topology topology = ring_shape({4});
  add_cables(topology, 0, 2, k200G);
  add_cables(topology, 1, 3, k200G);
  topology.note = kBreakoutNote;
  return with_cap(topology, k200G);
}

Topology spark5_mesh_shape(const ShapeArguments&) {
  Topology topology = mesh_shape({5});
  topology.note = kBreakoutNote;
  return with_cap(topology, k200G);
}

Topology pod60_shape(const ShapeArguments&) {
  constexpr int kHosts = 60;
  constexpr int kPods = 3;
  Topology topology = bare_hosts(kHosts);
  for (int pod = 0; pod < kPods; ++pod) add_switch(topology, fmt::format("pod{}", pod));
  for (int i = 0; i < kHosts; ++i) {
    add_cables(topology, i, kHosts + i * kPods / kHosts, 32 * kGigabit, 6);
  }
  for (int pod = 0; pod < kPods; ++pod) {
    add_cables(topology, kHosts + pod, kHosts + (pod + 1) % kPods, k200G, 5);
  }
  return topology;
}

struct ShapeMaker {
  std::string_view form;
  std::size_t least_arguments;
  std::size_t most_arguments;
  Topology (*make)(const ShapeArguments&);
};

constexpr ShapeMaker kShapes[] = {
    {"spark2", 0, 0, spark2_shape},
    {"spark3", 0, 0,
     [](const ShapeArguments&) { return with_cap(at_speed(ring_shape({3}), k200G), k200G); }},
    {"spark4-ring", 0, 0,
     [](const ShapeArguments&) { return with_cap(at_speed(ring_shape({4}), k200G), k200G); }},
    {"spark4-mesh", 0, 0, spark4_mesh_shape},
    {"spark5-mesh", 0, 0, spark5_mesh_shape},
    {"spark4-switch", 0, 0,
     [](const ShapeArguments&) { return at_speed(switch_shape({4}), k200G); }},
    {"mac4-mesh", 0, 0,
     [](const ShapeArguments&) { return at_speed(mesh_shape({4}), 80 * kGigabit); }},
    {"mac4-chain", 0, 0,
     [](const ShapeArguments&) { return at_speed(line_shape({4}), 80 * kGigabit); }},
    {"pod60", 0, 0, pod60_shape},
    {"composable32", 0, 0, [](const ShapeArguments&) { return at_speed(host_shape({32}), k200G); }},
    {"pair[:CABLES]", 0, 1, pair_shape},
    {"triangle", 0, 0, [](const ShapeArguments&) { return ring_shape({3}); }},
    {"line:N", 1, 1, line_shape},
    {"ring:N", 1, 1, ring_shape},
    {"mesh:N", 1, 1, mesh_shape},
    {"star:N", 1, 1, star_shape},
    {"switch:N[:PORTS]", 1, 2, switch_shape},
    {"torus:AxB[xC]", 1, 4, torus_shape},
    {"hypercube:DIMENSIONS", 1, 1, hypercube_shape},
    {"circulant:N:OFFSET[,OFFSET...]", 2, 17, circulant_shape},
    {"fattree:N[:PER_LEAF[:SPINES]]", 1, 3, fat_tree_shape},
    {"random:N[:SEED]", 1, 2, random_shape},
    {"host:N", 1, 1, host_shape},
};

std::string shape_key(std::string_view text) {
  std::string key = plain_spelling(text.substr(0, text.find_first_of("[:@+")));
  return key == "fullmesh" ? "mesh" : key;
}

const ShapeMaker* find_shape(std::string_view text) {
  const std::string key = shape_key(text);
  for (const ShapeMaker& maker : kShapes) {
    if (shape_key(maker.form) == key) return &maker;
  }
  return nullptr;
}

// Removes and returns the text before the first of `stops`.
std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view word = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(word.size());
  return word;
}

int whole_number(std::string_view word) {
  int value = 0;
  const auto result = std::from_chars(word.data(), word.data() + word.size(), value);
  if (result.ec != std::errc() || result.ptr != word.data() + word.size()) {
    refuse_shape(fmt::format("\"{}\" is not a whole number", word));
  }
  return value;
}

void apply_shape_option(Topology& topology, std::string_view option) {
  if (option == "nocap") {
    topology = with_cap(topology, 0);
  } else if (option.starts_with("cap=")) {
    topology = with_cap(topology, parse_speed(option.substr(4)));
  } else if (option.starts_with("ranks=")) {
    seat_ranks(topology, whole_number(option.substr(6)));
  } else if (option.starts_with("cables=")) {
    const std::vector<Cable> once = topology.cables;
    const int copies = in_range(whole_number(option.substr(7)), 1, kMaxParallel, "cables");
    if (once.size() * copies > kMaxCables) refuse_shape("that is too many cables");
    for (int copy = 1; copy < copies; ++copy) {
      for (Cable cable : once) {
        if (!cable.twin.empty()) cable.twin += fmt::format(".{}", copy);
        topology.cables.push_back(cable);
      }
    }
  } else {
    refuse_shape(fmt::format(
        "\"+{}\" is not an option; there are +nocap, +cap=SPEED, +ranks=N and +cables=N", option));
  }
}

Topology build_shape(std::string_view rest) {
  const ShapeMaker* maker = find_shape(take_until(rest, ":@+"));
  if (maker == nullptr) refuse_shape("no shape has that name; `meshccl plan --help` lists them");
  ShapeArguments arguments;
  while (!rest.empty() && rest[0] != '@' && rest[0] != '+') {
    rest.remove_prefix(1);
    arguments.push_back(whole_number(take_until(rest, ":x,@+")));
  }
  if (arguments.size() < maker->least_arguments || arguments.size() > maker->most_arguments) {
    refuse_shape(fmt::format("write it as {}", maker->form));
  }
  Topology topology = maker->make(arguments);
  while (!rest.empty()) {
    const bool is_speed = rest[0] == '@';
    rest.remove_prefix(1);
    const std::string_view word = take_until(rest, "@+");
    if (is_speed) {
      topology = at_speed(topology, parse_speed(word));
    } else {
      apply_shape_option(topology, word);
    }
  }
  return topology;
}

}  // namespace

bool is_shape(std::string_view text) { return find_shape(text) != nullptr; }

bool has_own_speeds(std::string_view text) {
  const std::string key = shape_key(text);
  // Only the names of real clusters have a digit.
  return has_digit(key) || key == "random" || text.find('@') != std::string_view::npos;
}

bool is_spark_shape(std::string_view text) {
  return is_shape(text) && shape_key(text).starts_with("spark");
}

Topology make_shape(std::string_view text) {
  try {
    Topology topology = build_shape(text);
    topology.name = text;
    return topology;
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("shape {}: {}", text, error.what()));
  }
}

std::vector<std::string> shape_forms() {
  std::vector<std::string> forms;
  for (const ShapeMaker& maker : kShapes) forms.emplace_back(maker.form);
  return forms;
}

}  // namespace meshccl
