#include "tools/cables/cabling.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <map>
#include <meshccl/error.hpp>
#include <set>

#include "tools/cables/routes.hpp"
#include "topology/disjoint_sets.hpp"
#include "topology/import/text.hpp"
#include "topology/units.hpp"

namespace meshccl::cables {
namespace {

[[noreturn]] void refuse_cabling(const std::string& why) {
  throw Error(ErrorCode::InvalidArgument, why);
}

// This is stricter than Linux, since netplan takes some other characters as patterns.
bool is_device_name(const std::string& name) {
  return !name.empty() && name.size() < 16 && name != "lo" &&
         std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         std::all_of(name.begin(), name.end(), report::is_plain_letter);
}

class DeviceNamer {
 public:
  DeviceNamer(const Topology& topology, const std::vector<std::string>& devices)
      : topology_(topology), taken_(topology.nodes.size()) {
    for (const std::string& entry : devices) {
      const std::size_t equals = entry.rfind('=');
      const std::string name(trim_blanks(std::string_view(entry).substr(equals + 1)));
      if (!is_device_name(name)) {
        refuse_cabling(fmt::format("--devices: \"{}\" is not a network device's name", name));
      }
      if (equals == std::string::npos) {
        spare_.push_back(name);
      } else {
        by_label_[fold_case(trim_blanks(std::string_view(entry).substr(0, equals)))] = name;
      }
    }
  }

  // Returns whether any name was made up.
  bool name_all(std::vector<Cable>& cables) {
    std::vector<CableEnd*> unnamed;
    std::set<std::string> used_labels;
    for (Cable& cable : cables) {
      for (CableEnd& end : cable.ends) {
        if (topology_.nodes[end.node].is_switch()) continue;
        if (const auto found = by_label_.find(fold_case(end.port)); found != by_label_.end()) {
          used_labels.insert(found->first);
          end.port = found->second;
        }
        if (!is_device_name(end.port)) {
          if (!cable.standby) unnamed.push_back(&end);
        } else if (!taken_[end.node].insert(end.port).second) {
          refuse_cabling(fmt::format("device {} of {} would have two cables; check --devices",
                                     end.port, topology_.nodes[end.node].name));
        }
      }
    }
    for (const auto& entry : by_label_) {
      if (used_labels.contains(entry.first)) continue;
      refuse_cabling(fmt::format("--devices: no port is labelled \"{}\"", entry.first));
    }
    for (CableEnd* end : unnamed) end->port = next_name(*end);
    return spare_.empty() && !unnamed.empty();
  }

 private:
  std::string next_name(const CableEnd& end) {
    const std::string& node = topology_.nodes[end.node].name;
    if (!spare_.empty() && !end.port.empty()) {
      refuse_cabling(fmt::format("say which device port \"{0}\" of {1} is: --devices \"{0}=NAME\"",
                                 end.port, node));
    }
    for (std::size_t& i = tried_[end.node]; spare_.empty() || i < spare_.size(); ++i) {
      std::string name = spare_.empty() ? fmt::format("eth{}", i) : spare_[i];
      if (taken_[end.node].insert(name).second) return name;
    }
    refuse_cabling(fmt::format("too few ports: {} has more cables than the {} that --devices names",
                               node, spare_.size()));
  }

  const Topology& topology_;
  std::vector<std::string> spare_;
  std::map<std::string, std::string> by_label_;
  std::vector<std::set<std::string>> taken_;
  std::map<int, std::size_t> tried_;  // By node: the names before this one are all taken.
};

class AddressRange {
 public:
  explicit AddressRange(const std::string& text) : text_(text) {
    const std::size_t slash = text.find('/');
    const char* const end = text.data() + text.size();
    in_addr address{};
    int prefix = -1;
    if (slash == std::string::npos ||
        inet_pton(AF_INET, text.substr(0, slash).c_str(), &address) != 1 ||
        std::from_chars(text.data() + slash + 1, end, prefix).ptr != end || prefix < 8 ||
        prefix > 31) {
      refuse_cabling(
          fmt::format("\"{}\" is not an IPv4 range; write it like 10.77.0.0/16, with "
                      "a prefix from 8 to 31",
                      text));
    }
    next_ = ntohl(address.s_addr);
    const std::uint64_t size = std::uint64_t{1} << (32 - prefix);
    if (next_ % size != 0) {
      refuse_cabling(fmt::format("{} has host bits set; the range around it is {}", text,
                                 show(next_ - next_ % size, size)));
    }
    if (const auto first = next_ >> 24; first == 0 || first == 127 || first >= 224) {
      refuse_cabling(text + " is reserved; choose a private range, such as 10.77.0.0/16");
    }
    end_ = next_ + size;
  }

  // An aligned block of `size` addresses, a power of two.
  std::uint64_t take(std::uint64_t size) {
    const std::uint64_t first = (next_ + size - 1) / size * size;
    next_ = first + size;
    if (next_ > end_) refuse_cabling(text_ + " is too small for this wiring; give a wider --range");
    return first;
  }

  static std::string show(std::uint64_t address, std::uint64_t size) {
    return fmt::format("{}.{}.{}.{}/{}", address >> 24, address >> 16 & 255, address >> 8 & 255,
                       address & 255, 32 - std::countr_zero(size));
  }

 private:
  std::string text_;
  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
};

std::vector<std::array<std::string, 2>> address_cables(const Topology& topology,
                                                       AddressRange range) {
  const auto at_switch = [&](const Cable& cable, int side) {
    return topology.nodes[cable.ends[side].node].is_switch();
  };
  DisjointSets fabrics(topology.nodes.size());
  for (const Cable& cable : topology.cables) {
    if (at_switch(cable, 0) && at_switch(cable, 1)) {
      fabrics.join(cable.ends[0].node, cable.ends[1].node);
    }
  }
  std::vector<std::array<std::string, 2>> addresses(topology.cables.size());
  std::map<int, std::vector<std::string*>> switched;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const Cable& cable = topology.cables[i];
    if (cable.standby) continue;
    if (at_switch(cable, 0) != at_switch(cable, 1)) {
      const int host = at_switch(cable, 0) ? 1 : 0;
      switched[fabrics.find(cable.ends[1 - host].node)].push_back(&addresses[i][host]);
    } else if (!at_switch(cable, 0)) {
      const std::uint64_t first = range.take(2);
      addresses[i] = {AddressRange::show(first, 2), AddressRange::show(first + 1, 2)};
    }
  }
  for (const auto& fabric : switched) {
    const std::uint64_t size = std::bit_ceil(fabric.second.size() + 2);
    std::uint64_t address = range.take(size);
    for (std::string* text : fabric.second) *text = AddressRange::show(++address, size);
  }
  return addresses;
}

std::string netplan_device(const std::string& comment, const std::string& device,
                           const std::string& address, int mtu) {
  // "optional" keeps a node from waiting at boot for a peer that is off.
  return fmt::format(
      "    # {}\n    {}:\n{}      mtu: {}\n      dhcp4: false\n      link-local: [ipv6]\n"
      "      optional: true\n",
      trim_blanks(report::one_line(comment)), report::quote_string(device),
      address.empty() ? "" : fmt::format("      addresses: [{}]\n", address), mtu);
}

// Returns nothing for a host that has none of the profile's devices, as with breakout cables.
std::string idle_devices(const std::set<std::string>& cabled, const CablingOptions& options) {
  std::string text;
  bool any_cabled = false;
  for (const std::vector<std::string>& twins : options.host->devices) {
    for (const std::string& device : twins) {
      any_cabled = any_cabled || cabled.contains(device);
      if (!cabled.contains(device)) text += netplan_device("No cable", device, "", options.mtu);
    }
  }
  return any_cabled ? text : "";
}

std::string netplan_file_name(const std::string& node, std::set<std::string>& taken) {
  std::string stem = node.substr(0, 64);
  std::replace_if(
      stem.begin(), stem.end(), [](char c) { return !report::is_plain_letter(c); }, '_');
  if (stem.empty() || stem[0] == '.' || stem[0] == '-') stem = fmt::format("_{}", stem);
  std::string name = stem;
  for (int copy = 2; !taken.insert(fold_case(name)).second; ++copy) {
    name = fmt::format("{}-{}", stem, copy);
  }
  return name + ".yaml";
}

}  // namespace

Cabling plan_cabling(const Topology& topology, const CablingOptions& options) {
  if (options.mtu < 1280 || options.mtu > 65535) refuse_cabling("--mtu must be from 1280 to 65535");
  Cabling cabling{topology, topology, address_cables(topology, AddressRange(options.range))};
  cabling.guessed_devices = DeviceNamer(topology, options.devices).name_all(cabling.devices.cables);
  for (std::size_t i = 0; i < topology.cables.size(); ++i) {
    for (const int side : {0, 1}) {
      std::string& label = cabling.labelled.cables[i].ends[side].port;
      if (label.empty()) label = cabling.devices.cables[i].ends[side].port;
    }
  }
  return cabling;
}

report::Table cable_table(const Cabling& cabling) {
  report::Table table{{"Cable", "Source node", "Source port", "Destination node",
                       "Destination port", "Speed", "Source address", "Destination address"}};
  const Topology& topology = cabling.labelled;
  int number = 0;
  for (const std::vector<int>& twins : physical_cables(topology)) {
    ++number;
    for (const int id : twins) {
      const auto& [a, b] = topology.cables[id].ends;
      table.rows.push_back({std::to_string(number), topology.nodes[a.node].name, a.port,
                            topology.nodes[b.node].name, b.port,
                            format_speed(topology.cables[id].speed), cabling.addresses[id][0],
                            cabling.addresses[id][1]});
    }
  }
  return table;
}

std::vector<NetplanFile> netplan_files(const Cabling& cabling, const CablingOptions& options) {
  const Topology& topology = cabling.devices;
  std::vector<std::string> ports(topology.nodes.size());
  std::vector<std::set<std::string>> cabled(topology.nodes.size());
  NetplanRoutes routes = options.routes ? netplan_routes(cabling) : NetplanRoutes();
  for (std::size_t i = 0; i < topology.cables.size(); ++i) {
    for (const int side : {0, 1}) {
      if (cabling.addresses[i][side].empty()) continue;
      const CableEnd& near = topology.cables[i].ends[side];
      const CableEnd& far = topology.cables[i].ends[1 - side];
      ports[near.node] += netplan_device("To " + topology.nodes[far.node].name + ' ' + far.port,
                                         near.port, cabling.addresses[i][side], options.mtu);
      cabled[near.node].insert(near.port);
      ports[near.node] += routes[near.node][near.port];
    }
  }
  std::vector<NetplanFile> files;
  std::set<std::string> taken;
  for (std::size_t node = 0; node < ports.size(); ++node) {
    if (ports[node].empty()) continue;
    if (options.host != nullptr) ports[node] += idle_devices(cabled[node], options);
    const std::string& name = topology.nodes[node].name;
    files.push_back({netplan_file_name(name, taken),
                     fmt::format("# For {}, as /etc/netplan/60-meshccl.yaml\nnetwork:\n"
                                 "  version: 2\n  ethernets:\n{}",
                                 report::one_line(name), ports[node])});
  }
  return files;
}

}  // namespace meshccl::cables
