// Written directly, since toml++ sorts tables by name and the order of nodes is their identity.
#include <fmt/format.h>

#include <algorithm>

#include "topology/file.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

std::string toml_string(std::string_view text) {
  std::string out = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      out += fmt::format("\\u{:04x}", code);
      continue;
    }
    if (letter == '"' || letter == '\\') out += '\\';
    out += letter;
  }
  return out + '"';
}

std::string toml_text_line(std::string_view key, std::string_view value) {
  return value.empty() ? "" : fmt::format("{} = {}\n", key, toml_string(value));
}

std::string toml_speed_line(std::string_view key, Speed speed) {
  return speed == 0 ? "" : toml_text_line(key, format_speed(speed));
}

template <class Items, class Format>
std::string toml_list_line(std::string_view key, const Items& items, const Format& format) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ", ") + format(item);
  return fmt::format("{} = [{}]\n", key, list);
}

std::string toml_bus_name(const Node& node, int bus) {
  return toml_string(bus == kNoBus ? "" : node.buses[bus].name);
}

std::string toml_node(const Node& node) {
  if (node.is_switch()) return "\n[[switch]]\n" + toml_text_line("name", node.name);
  std::string out = "\n[[node]]\n" + toml_text_line("name", node.name);
  out += toml_list_line("ranks", node.seats,
                        [](const Seat& seat) { return std::to_string(seat.rank); });
  if (std::any_of(node.seats.begin(), node.seats.end(),
                  [](const Seat& seat) { return seat.bus != kNoBus; })) {
    out += toml_list_line("rank_buses", node.seats,
                          [&](const Seat& seat) { return toml_bus_name(node, seat.bus); });
  }
  out += toml_speed_line("cap", node.cap) + toml_speed_line("local_speed", node.local_speed);
  for (const Bus& bus : node.buses) {
    out += "\n[[node.bus]]\n" + toml_text_line("name", bus.name);
    out += toml_speed_line("speed", bus.speed);
    if (bus.parent != kNoBus) out += toml_text_line("parent", node.buses[bus.parent].name);
  }
  return out;
}

std::string toml_link(const Topology& topology, const Cable& cable) {
  std::string out = "\n[[link]]\n";
  out += toml_list_line("ends", cable.ends,
                        [&](const CableEnd& end) { return toml_string(topology.label_of(end)); });
  out += toml_speed_line("speed", cable.speed);
  if (cable.latency_ns != 0) out += toml_text_line("latency", format_latency(cable.latency_ns));
  if (cable.ends[0].bus != kNoBus || cable.ends[1].bus != kNoBus) {
    out += toml_list_line("buses", cable.ends, [&](const CableEnd& end) {
      return toml_bus_name(topology.nodes[end.node], end.bus);
    });
  }
  if (cable.standby) out += "standby = true\n";
  return out + toml_text_line("twin", cable.twin);
}

}  // namespace

std::string format_topology(const Topology& topology) {
  std::string out = fmt::format("version = {}\n", kTopologyFormatVersion);
  out += toml_text_line("name", topology.name) + toml_text_line("note", topology.note);
  for (const Node& node : topology.nodes) out += toml_node(node);
  for (const Cable& cable : topology.cables) out += toml_link(topology, cable);
  return out;
}

}  // namespace meshccl
