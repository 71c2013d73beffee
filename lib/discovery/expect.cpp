#include "lib/discovery/expect.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "topology/disjoint_sets.hpp"
#include "topology/import/text.hpp"

namespace meshccl::discovery {
namespace {

constexpr int kNoHost = -1;

// "Spark1" is "spark1.local".
bool names_same_host(const std::string& a, const std::string& b, bool exactly) {
  const auto stem = [&](const std::string& name) {
    return exactly || os::IpAddress::parse(name) ? name : name.substr(0, name.find('.'));
  };
  return fold_case(stem(a)) == fold_case(stem(b));
}

Rank lowest_rank(const Node& node) {
  return std::min_element(node.seats.begin(), node.seats.end(),
                          [](const Seat& a, const Seat& b) { return a.rank < b.rank; })
      ->rank;
}

class WiringMatcher {
 public:
  WiringMatcher(const Topology& file, const Survey& survey, const Wiring& found)
      : file_(file),
        survey_(survey),
        found_(found),
        host_of_(file.nodes.size(), kNoHost),
        fabrics_(file.nodes.size()),
        matched_(file.cables.size()),
        taken_(found.ends.size()) {
    for (const Cable& cable : file.cables) {
      if (is_switch(cable.ends[0]) && is_switch(cable.ends[1])) {
        fabrics_.join(cable.ends[0].node, cable.ends[1].node);
      }
    }
  }

  Match match() {
    match_hosts();
    for (const Pass pass : {Pass::Exact, Pass::AnyPort, Pass::AnyUse}) {
      for (std::size_t cable = 0; cable < file_.cables.size(); ++cable) match_cable(cable, pass);
    }
    for (std::size_t cable = 0; cable < file_.cables.size(); ++cable) claim_twins(cable);
    copy_nodes();
    for (std::size_t cable = 0; cable < file_.cables.size(); ++cable) copy_cable(cable);
    keep_standby();
    return std::move(result_);
  }

 private:
  // Named ports go first, so that no unnamed cable takes theirs. Cables that the file plans on and
  // detection would not come last, and a slow management network never passes for one.
  enum class Pass : std::uint8_t { Exact, AnyPort, AnyUse };

  bool is_switch(const CableEnd& end) const { return file_.nodes[end.node].is_switch(); }

  void match_hosts() {
    std::vector<int> nodes;
    for (int node = 0; node < static_cast<int>(file_.nodes.size()); ++node) {
      if (!file_.nodes[node].is_switch()) nodes.push_back(node);
    }
    if (nodes.size() != survey_.hosts.size()) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("the wiring {} has {} hosts, but this job runs on {}", file_.name,
                              nodes.size(), survey_.hosts.size()));
    }
    std::sort(nodes.begin(), nodes.end(), [&](int a, int b) {
      return lowest_rank(file_.nodes[a]) < lowest_rank(file_.nodes[b]);
    });
    for (const bool exactly : {true, false}) {
      std::set<int> named;
      for (const int node : nodes) {
        for (int host = 0; host < static_cast<int>(survey_.hosts.size()); ++host) {
          if (!names_same_host(file_.nodes[node].name, survey_.hosts[host].name, exactly)) continue;
          host_of_[node] = host;
          named.insert(host);
          break;
        }
      }
      if (named.size() == nodes.size()) return;
    }
    for (std::size_t host = 0; host < nodes.size(); ++host) {
      host_of_[nodes[host]] = static_cast<int>(host);
    }
  }

  // A name that is no device of that host is a label, such as "Port 1", and fits any.
  PortId named_port(const CableEnd& end) const {
    if (is_switch(end) || end.port.empty()) return kNoPort;
    for (const PortId port : survey_.hosts[host_of_[end.node]].ports) {
      if (survey_.ports[port].name == end.port || survey_.ports[port].rdma_device == end.port) {
        return port;
      }
    }
    return kNoPort;
  }

  bool reaches_fabric(PortId port, int fabric) {
    std::set<int> heard;
    for (const PortId other : survey_.segment_at(port).ports) {
      heard.insert(survey_.ports[other].host);
    }
    for (const Cable& cable : file_.cables) {
      for (int side = 0; side < 2; ++side) {
        const CableEnd& far = cable.ends[1 - side];
        if (!is_switch(cable.ends[side]) && is_switch(far) && fabrics_.find(far.node) == fabric &&
            heard.count(host_of_[cable.ends[side].node]) == 0) {
          return false;
        }
      }
    }
    return true;
  }

  // The free real port that could be at that end of the file's cable.
  PortId port_for(const Cable& wanted, int side, std::size_t real, Pass pass) {
    const CableEnd& end = wanted.ends[side];
    for (const PortId port : found_.ends[real].ports) {
      if (port == kNoPort || survey_.ports[port].host != host_of_[end.node]) continue;
      const PortId named = named_port(end);
      if (used_.count(port) != 0 || (pass == Pass::Exact && named != kNoPort && named != port))
        break;
      const CableEnd& far = wanted.ends[1 - side];
      return !is_switch(far) || reaches_fabric(port, fabrics_.find(far.node)) ? port : kNoPort;
    }
    return kNoPort;
  }

  void match_cable(std::size_t index, Pass pass) {
    const Cable& wanted = file_.cables[index];
    const bool switched = is_switch(wanted.ends[0]) || is_switch(wanted.ends[1]);
    const bool named =
        named_port(wanted.ends[0]) != kNoPort || named_port(wanted.ends[1]) != kNoPort;
    if (!matched_[index].empty() || (pass == Pass::Exact && !named) ||
        (is_switch(wanted.ends[0]) && is_switch(wanted.ends[1]))) {
      return;
    }
    for (std::size_t real = 0; real < found_.ends.size(); ++real) {
      const bool spare = found_.topology.cables[real].standby;
      const bool direct = found_.ends[real].ports[1] != kNoPort;
      if (found_.ends[real].routed || (!switched && !direct)) continue;
      if (pass == Pass::AnyPort && spare != wanted.standby) continue;
      if (pass == Pass::AnyUse &&
          (!wanted.standby && survey_.is_management(found_.ends[real].ports[0]) && spare))
        continue;
      Wiring::Ends ends;
      bool fits = true;
      for (int side = 0; side < 2; ++side) {
        if (is_switch(wanted.ends[side])) continue;
        ends.ports[side] = port_for(wanted, side, real, pass);
        fits = fits && ends.ports[side] != kNoPort;
      }
      if (!fits) continue;
      matched_[index].push_back(ends);
      used_.insert(ends.ports.begin(), ends.ports.end());
      taken_[real] = true;
      return;
    }
  }

  // A file that knows nothing of twins means the whole physical cable.
  void claim_twins(std::size_t index) {
    std::vector<Wiring::Ends>& parts = matched_[index];
    if (parts.empty() || !file_.cables[index].twin.empty()) return;
    const Wiring::Ends first = parts.front();
    for (std::size_t real = 0; real < found_.ends.size(); ++real) {
      if (taken_[real] || found_.ends[real].routed) continue;
      Wiring::Ends ends;
      for (const PortId port : found_.ends[real].ports) {
        for (int side = 0; side < 2; ++side) {
          const PortId known = first.ports[side];
          if (port != kNoPort && known != kNoPort && survey_.are_twins(port, known))
            ends.ports[side] = port;
        }
      }
      const auto fits = [&](int side) {
        return (ends.ports[side] == kNoPort) == (first.ports[side] == kNoPort);
      };
      if (!fits(0) || !fits(1)) continue;
      parts.push_back(ends);
      taken_[real] = true;
    }
  }

  void copy_nodes() {
    Topology& topology = result_.wiring.topology;
    topology = {file_.name, file_.note, file_.nodes, {}};
    for (std::size_t index = 0; index < topology.nodes.size(); ++index) {
      Node& node = topology.nodes[index];
      if (node.is_switch()) continue;
      const Host& host = survey_.hosts[host_of_[index]];
      node.name = host.name;
      const std::vector<Seat> drawn = std::exchange(node.seats, host.seats);
      if (node.buses.empty()) {
        node.buses = host.buses;
        continue;
      }
      for (std::size_t seat = 0; seat < node.seats.size(); ++seat) {
        node.seats[seat].bus = drawn.size() == node.seats.size() ? drawn[seat].bus : kNoBus;
      }
    }
  }

  std::string end_label(const CableEnd& end) const {
    const std::string& name = result_.wiring.topology.nodes[end.node].name;
    return end.port.empty() ? name : name + ":" + end.port;
  }

  std::string where_it_leads(const CableEnd& end) const {
    const PortId port = named_port(end);
    if (port == kNoPort) return {};
    const Port& real = survey_.ports[port];
    if (!real.carrier) return fmt::format("; {} has no carrier", survey_.label(port));
    if (real.segment == kNoSegment) return fmt::format("; {} reaches nobody", survey_.label(port));
    const std::vector<PortId>& others = survey_.segments[real.segment].ports;
    const auto other = std::find_if(others.begin(), others.end(), [&](PortId each) {
      return survey_.ports[each].host != real.host;
    });
    return fmt::format("; {} leads to {}", survey_.label(port), survey_.label(*other));
  }

  void copy_cable(std::size_t index) {
    Cable cable = file_.cables[index];
    if (is_switch(cable.ends[0]) && is_switch(cable.ends[1])) return result_.wiring.add(cable, {});
    const std::string a = end_label(cable.ends[0]), b = end_label(cable.ends[1]);
    const std::vector<Wiring::Ends>& parts = matched_[index];
    if (parts.empty()) {
      if (cable.standby) return;
      const std::string leads = where_it_leads(cable.ends[0]) + where_it_leads(cable.ends[1]);
      result_.mismatches.push_back({Severity::Fault, "missing-cable",
                                    fmt::format("no cable joins {} and {}{}", a, b, leads),
                                    fmt::format("plug a cable into {} and {}", a, b)});
      return;
    }
    for (int side = 0; side < 2; ++side) {
      const PortId port = parts.front().ports[side], named = named_port(cable.ends[side]);
      if (port == kNoPort || named == kNoPort || named == port || survey_.are_twins(named, port))
        continue;
      result_.mismatches.push_back(
          {Severity::Fault, "wrong-port",
           fmt::format("the cable between {} and {} is in {}", a, b, survey_.label(port)),
           fmt::format("move the plug from {} to {}", survey_.label(port), survey_.label(named))});
    }
    if (parts.size() > 1) {
      cable.speed = std::max<Speed>(1, cable.speed / parts.size());
      cable.twin = survey_.label(std::max(parts.front().ports[0], parts.front().ports[1]));
    }
    for (const Wiring::Ends& ends : parts) add_matched(cable, ends);
  }

  void add_matched(Cable cable, const Wiring::Ends& ends) {
    for (int side = 0; side < 2; ++side) {
      const PortId port = ends.ports[side];
      if (port == kNoPort) continue;
      CableEnd& end = cable.ends[side];
      end.port = survey_.ports[port].name;
      if (file_.nodes[end.node].buses.empty()) end.bus = survey_.ports[port].bus;
    }
    if (cable.latency_ns == 0) {
      const bool direct = ends.ports[0] != kNoPort && ends.ports[1] != kNoPort;
      const PortId port = ends.ports[0] != kNoPort ? ends.ports[0] : ends.ports[1];
      cable.latency_ns = found_latency(port) / (direct ? 1 : 2);
    }
    result_.wiring.add(cable, ends);
  }

  std::uint32_t found_latency(PortId port) const {
    for (std::size_t real = 0; real < found_.ends.size(); ++real) {
      const std::array<PortId, 2>& ports = found_.ends[real].ports;
      if (ports[0] != port && ports[1] != port) continue;
      return found_.topology.cables[real].latency_ns * (ports[1] == kNoPort ? 2 : 1);
    }
    return 0;
  }

  // The management network stays as a last resort, whether the file has it or not.
  void keep_standby() {
    Topology& topology = result_.wiring.topology;
    std::vector<int> node_of(found_.topology.nodes.size(), kNoHost);
    for (std::size_t node = 0; node < host_of_.size(); ++node) {
      if (host_of_[node] != kNoHost) node_of[host_of_[node]] = static_cast<int>(node);
    }
    for (std::size_t real = 0; real < found_.ends.size(); ++real) {
      if (taken_[real]) continue;
      Cable cable = found_.topology.cables[real];
      const Wiring::Ends& ends = found_.ends[real];
      if (!cable.standby && !ends.routed && !survey_.is_management(ends.ports[0])) {
        result_.extra.push_back(
            fmt::format("{} to {}", survey_.label(ends.ports[0]),
                        ends.ports[1] == kNoPort ? "a switch" : survey_.label(ends.ports[1])));
        continue;
      }
      for (CableEnd& end : cable.ends) {
        if (node_of[end.node] == kNoHost) {
          node_of[end.node] = static_cast<int>(topology.nodes.size());
          topology.nodes.push_back({"standby-" + found_.topology.nodes[end.node].name});
        }
        end = {node_of[end.node], end.port};
      }
      cable.standby = true;
      result_.wiring.add(cable, ends);
    }
  }

  const Topology& file_;
  const Survey& survey_;
  const Wiring& found_;
  std::vector<int> host_of_;  ///< By the file's node.
  DisjointSets fabrics_;
  std::vector<std::vector<Wiring::Ends>> matched_;  ///< By the file's cable; several for twins.
  std::vector<bool> taken_;                         ///< By found cable.
  std::set<PortId> used_;
  Match result_;
};

}  // namespace

Match match_wiring(const Topology& file, const Survey& survey, const Wiring& found) {
  return WiringMatcher(file, survey, found).match();
}

}  // namespace meshccl::discovery
