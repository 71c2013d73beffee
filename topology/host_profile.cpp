#include "topology/host_profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <meshccl/error.hpp>
#include <optional>
#include <set>

#include "topology/disjoint_sets.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

class ProfileFitter {
 public:
  ProfileFitter(Topology topology, const HostProfile& profile)
      : topology_(std::move(topology)), profile_(profile), taken_(topology_.nodes.size()) {}

  Topology fit() {
    join_twins();
    Speed cap = 0;
    for (const Bus& bus : profile_.buses) cap += bus.speed;
    for (Node& node : topology_.nodes) {
      if (!node.is_switch()) node.cap = node.cap == 0 ? cap : std::min(node.cap, cap);
    }
    if (has_breakouts()) {
      for (Cable& cable : topology_.cables)
        cable.speed = std::min(cable.speed, profile_.port_speed);
      add_note(fmt::format("With breakout cables, each host gets the {} cap but no devices.",
                           format_speed(cap)));
    } else {
      choose_ports();
      split_into_twins();
    }
    return std::move(topology_);
  }

 private:
  // What one plugs in, and the port that it takes at each end.
  struct Plug {
    Cable cable;
    std::array<int, 2> ports = {-1, -1};
  };

  [[noreturn]] void refuse(const std::string& why) const {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} does not fit --host {}: {}", topology_.name, profile_.name, why));
  }

  void add_note(const std::string& sentence) {
    if (topology_.note.find(sentence) != std::string::npos) return;
    topology_.note += (topology_.note.empty() ? "" : " ") + sentence;
  }

  int port_count() const { return static_cast<int>(profile_.devices.size()); }
  bool at_host(const CableEnd& end) const { return !topology_.nodes[end.node].is_switch(); }

  // The port that has this network device, or the RDMA device on it: "enp1s0f0np0" is "rocep1s0f0".
  std::optional<int> port_of_device(const std::string& label) const {
    for (int port = 0; port < port_count(); ++port) {
      for (const std::string& device : profile_.devices[port]) {
        const std::string rdma = "roce" + device.substr(2, device.rfind("np") - 2);
        if (fold_case(label) == fold_case(device) || fold_case(label) == fold_case(rdma))
          return port;
      }
    }
    return std::nullopt;
  }

  // A wiring may list a cable's twins, by a shared name or by their devices.
  void join_twins() {
    const std::vector<Cable>& cables = topology_.cables;
    DisjointSets same(cables.size());
    std::map<std::pair<int, std::string>, int> first;
    for (int i = 0; i < static_cast<int>(cables.size()); ++i) {
      const auto share = [&](int node, const std::string& key) {
        same.join(first.emplace(std::pair(node, key), i).first->second, i);
      };
      if (cables[i].standby) continue;
      if (!cables[i].twin.empty()) share(-1, cables[i].twin);
      for (const CableEnd& end : cables[i].ends) {
        if (const auto port = port_of_device(end.port)) share(end.node, std::to_string(*port));
      }
    }
    std::map<int, std::size_t> plug_of;
    for (int i = 0; i < static_cast<int>(cables.size()); ++i) {
      if (cables[i].standby) continue;
      const auto entry = plug_of.emplace(same.find(i), plugs_.size());
      if (entry.second) plugs_.push_back({cables[i]});
      Cable& whole = plugs_[entry.first->second].cable;
      const auto& [a, b] = cables[i].ends;
      if (std::minmax(a.node, b.node) != std::minmax(whole.ends[0].node, whole.ends[1].node)) {
        refuse(
            fmt::format("the cable from {} to {} shares a port with one that leads elsewhere; "
                        "the twins of a port are one socket",
                        topology_.nodes[a.node].name, topology_.nodes[b.node].name));
      }
      whole.speed =
          std::min(whole.speed + (entry.second ? 0 : cables[i].speed), profile_.port_speed);
    }
  }

  bool has_breakouts() const {
    std::vector<int> counts(topology_.nodes.size());
    std::vector<Speed> totals(topology_.nodes.size());
    bool breakouts = false;
    for (const Plug& plug : plugs_) {
      for (const CableEnd& end : plug.cable.ends) {
        if (!at_host(end)) continue;
        breakouts = ++counts[end.node] > port_count() || names_lane(end.port) || breakouts;
        if ((totals[end.node] += plug.cable.speed) <= port_count() * profile_.port_speed) continue;
        refuse(fmt::format(
            "{} has more cables than its {} ports of {} can take; if they are "
            "breakout cables, give their speeds, as in FILE@100G",
            topology_.nodes[end.node].name, port_count(), format_speed(profile_.port_speed)));
      }
    }
    return breakouts;
  }

  static std::optional<int> last_digit(const std::string& label) {
    if (label.empty() || !has_digit(label.substr(label.size() - 1))) return std::nullopt;
    return label.back() - '0';
  }

  // Labels count from 0, as the maker's do, unless one of them is a port past the last.
  int first_label() const {
    std::set<int> digits;
    for (const Plug& plug : plugs_) {
      for (const CableEnd& end : plug.cable.ends) {
        if (at_host(end) && !port_of_device(end.port))
          digits.insert(last_digit(end.port).value_or(1));
      }
    }
    return digits.contains(port_count()) && !digits.contains(0) ? 1 : 0;
  }

  std::optional<int> labelled_port(const std::string& label, int first) const {
    if (const std::optional<int> port = port_of_device(label)) return port;
    if (count_listed(letter_runs(label), " left ") > 0) return 0;
    if (count_listed(letter_runs(label), " right ") > 0) return port_count() - 1;
    const std::optional<int> digit = last_digit(label);
    return digit ? std::optional(*digit - first) : std::nullopt;
  }

  void take_port(Plug& plug, int side, int port) {
    const CableEnd& end = plug.cable.ends[side];
    if (port < 0 || port >= port_count() || !taken_[end.node].insert(port).second) {
      refuse(fmt::format("\"{}\" of {} is no free port; name the ports p0 to p{}", end.port,
                         topology_.nodes[end.node].name, port_count() - 1));
    }
    plug.ports[side] = port;
  }

  void choose_ports() {
    const int first = first_label();
    if (first == 1) add_note("Ports are numbered from 1 here, so port 1 is taken as p0.");
    for (Plug& plug : plugs_) {
      for (const int side : {0, 1}) {
        if (!at_host(plug.cable.ends[side])) continue;
        if (const auto port = labelled_port(plug.cable.ends[side].port, first)) {
          take_port(plug, side, *port);
        }
      }
    }
    // In a ring this joins each host's first port to the next host's second.
    for (Plug& plug : plugs_) {
      for (const int side : {0, 1}) {
        const CableEnd& end = plug.cable.ends[side];
        if (!at_host(end) || plug.ports[side] >= 0) continue;
        int port = topology_.ranks() > 2 && at_host(plug.cable.ends[1 - side]) ? side : 0;
        while (taken_[end.node].contains(port)) port = (port + 1) % port_count();
        take_port(plug, side, port);
        if (end.port.empty()) continue;
        add_note(fmt::format("\"{}\" of {} is taken as p{}.", end.port,
                             topology_.nodes[end.node].name, port));
      }
    }
  }

  void split_into_twins() {
    std::vector<Cable> cables;
    const int twins = static_cast<int>(profile_.buses.size());
    for (std::size_t i = 0; i < plugs_.size(); ++i) {
      for (int bus = 0; bus < twins; ++bus) {
        Cable& cable = cables.emplace_back(plugs_[i].cable);
        cable.speed = std::max<Speed>(1, cable.speed / twins);
        cable.twin = fmt::format("cable {}", i + 1);
        for (const int side : {0, 1}) {
          CableEnd& end = cable.ends[side];
          if (at_host(end)) {
            end = {end.node, profile_.devices[plugs_[i].ports[side]][bus], bus};
          } else if (bus > 0) {
            end.port.clear();  // A file may name a switch's port only once.
          }
        }
      }
    }
    for (Cable& cable : topology_.cables) {
      for (CableEnd& end : cable.ends) end.bus = kNoBus;
      if (cable.standby) cables.push_back(cable);
    }
    topology_.cables = std::move(cables);
    for (Node& node : topology_.nodes) {
      if (!node.is_switch()) node.buses = profile_.buses;
      for (Seat& seat : node.seats) seat.bus = kNoBus;
    }
  }

  Topology topology_;
  const HostProfile& profile_;
  std::vector<Plug> plugs_;
  std::vector<std::set<int>> taken_;  // By node: the ports that have a cable.
};

}  // namespace

const HostProfile& find_host_profile(std::string_view name) {
  static const HostProfile kSpark{
      "spark",
      200 * kGigabit,
      {{"pcie-a", 100 * kGigabit}, {"pcie-b", 100 * kGigabit}},
      {{"enp1s0f0np0", "enP2p1s0f0np0"}, {"enp1s0f1np1", "enP2p1s0f1np1"}}};
  if (fold_case(name) == kSpark.name) return kSpark;
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("--host: no profile is named \"{}\"; the one profile is spark", name));
}

Topology with_host_profile(Topology topology, const HostProfile& profile) {
  return ProfileFitter(std::move(topology), profile).fit();
}

}  // namespace meshccl
