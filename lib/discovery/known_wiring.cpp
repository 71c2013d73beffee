#include "lib/discovery/known_wiring.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace meshccl::discovery {
namespace {

// Only an RDMA trial finds the segment of an InfiniBand port that has no IP address.
bool may_be_cabled(const Port& port) {
  return port.segment != kNoSegment || (port.infiniband && port.rdma_active);
}

template <class T>
int index_named(const std::vector<T>& list, const std::string& name) {
  const auto is_it = [&](const T& each) { return each.name == name; };
  return static_cast<int>(std::find_if(list.begin(), list.end(), is_it) - list.begin());
}

std::vector<int> cables_on(const Wiring& wiring, const std::array<PortId, 2>& ports) {
  std::vector<int> cables;
  for (int cable = 0; std::cmp_less(cable, wiring.ends.size()); ++cable) {
    if (wiring.ends[cable].ports == ports) cables.push_back(cable);
  }
  return cables;
}

// A switch is the segment that has the most of its ports, and a segment is at most one switch.
void drop_ports_that_left_their_switch(const Survey& survey, Wiring& wiring) {
  using Place = std::pair<int, int>;  // A switch's node, and a segment.
  std::map<Place, std::vector<std::size_t>> cables_at;
  for (std::size_t cable = 0; cable < wiring.ends.size(); ++cable) {
    const auto [port, far_port] = wiring.ends[cable].ports;
    if (port == kNoPort || far_port != kNoPort) continue;
    const int node = wiring.topology.cables[cable].ends[1].node;
    cables_at[{node, survey.ports[port].segment}].push_back(cable);
  }
  std::vector<std::pair<Place, std::vector<std::size_t>>> places(cables_at.begin(),
                                                                 cables_at.end());
  std::stable_sort(places.begin(), places.end(),
                   [](const auto& a, const auto& b) { return a.second.size() > b.second.size(); });
  std::set<int> switches, segments;
  for (const auto& [place, cables] : places) {
    if (cables.size() > 1 && !switches.contains(place.first) &&
        segments.insert(place.second).second) {
      switches.insert(place.first);
    } else {
      for (const std::size_t cable : cables) wiring.ends[cable] = {};
    }
  }
}

// Adds the cables of a found wiring to a known one. The hosts are the same nodes in both.
class CableAdder {
 public:
  CableAdder(const Survey& survey, const Wiring& found, const Wiring& located, Topology& topology)
      : survey_(survey), found_(found), topology_(topology) {
    for (std::size_t cable = 0; cable < located.ends.size(); ++cable) {
      const auto [port, far_port] = located.ends[cable].ports;
      if (port == kNoPort) continue;
      taken_.insert(port);
      if (const Cable& known = topology.cables[cable]; !known.standby) {
        for (const int index : cables_on(found, {port, far_port})) {
          const std::uint32_t now = found.topology.cables[index].latency_ns;
          std::uint32_t& least = known_latency_.emplace(now, known.latency_ns).first->second;
          least = std::min(least, known.latency_ns);
        }
      }
      if (far_port != kNoPort) {
        taken_.insert(far_port);
        with_direct_cable_.insert(survey.ports[port].segment);
      } else {
        switch_of_[survey.ports[port].segment] = topology.cables[cable].ends[1].node;
      }
    }
  }

  /// False if its ports have cables already, or its segment is known to be of the other kind.
  bool add(std::size_t index) {
    const auto [port, far_port] = found_.ends[index].ports;
    Cable cable = found_.topology.cables[index];
    if (cable.standby || found_.ends[index].routed) return false;
    const int segment = survey_.ports[port].segment;
    const bool clashes =
        far_port == kNoPort ? with_direct_cable_.contains(segment) : switch_of_.contains(segment);
    if (clashes || taken_.contains(port) || taken_.contains(far_port)) return false;
    for (CableEnd& end : cable.ends) {
      if (!found_.topology.nodes[end.node].is_switch()) {
        end.bus = adopt_bus(end.node, end.bus);
      } else {
        end.node = adopt_switch(segment, found_.topology.nodes[end.node].name);
      }
    }
    if (const auto like = known_latency_.find(cable.latency_ns); like != known_latency_.end()) {
      cable.latency_ns = like->second;
    }
    topology_.cables.push_back(std::move(cable));
    return true;
  }

 private:
  int adopt_bus(int host, int found_bus) {
    if (found_bus == kNoBus) return kNoBus;
    Bus bus = found_.topology.nodes[host].buses[found_bus];
    bus.parent = adopt_bus(host, bus.parent);
    std::vector<Bus>& buses = topology_.nodes[host].buses;
    const int index = index_named(buses, bus.name);
    if (std::cmp_equal(index, buses.size())) buses.push_back(std::move(bus));
    return index;
  }

  int adopt_switch(int segment, std::string name) {
    const auto nodes = static_cast<int>(topology_.nodes.size());
    const auto [entry, is_new] = switch_of_.emplace(segment, nodes);
    if (!is_new) return entry->second;
    while (index_named(topology_.nodes, name) < nodes) name += "_";
    topology_.nodes.push_back({std::move(name)});
    return nodes;
  }

  const Survey& survey_;
  const Wiring& found_;
  Topology& topology_;
  std::set<PortId> taken_;
  std::set<int> with_direct_cable_;  ///< Segments.
  std::map<int, int> switch_of_;     ///< By segment: its node.
  /// The least, by the latency found now, which like cables share. A running job raises that, and
  /// plans would shun a cable that seemed slower than its like.
  std::map<std::uint32_t, std::uint32_t> known_latency_;
};

}  // namespace

KnownWiring::KnownWiring(const Survey& survey, const Wiring& wiring,
                         control::TransportKind transport, bool is_fixed)
    : topology_(wiring.topology), transport_(transport), is_fixed_(is_fixed) {
  for (const Wiring::Ends& ends : wiring.ends) routed_.push_back(ends.routed);
  remember(survey);
}

void KnownWiring::remember(const Survey& survey) {
  const bool is_first = readings_.empty();
  for (PortId id = 0; id < static_cast<PortId>(survey.ports.size()); ++id) {
    const Port& port = survey.ports[id];
    if (!may_be_cabled(port)) continue;
    const bool failed =
        !is_first && !reading_of(survey, id) && port.rdma_active && !port.rdma_works;
    const int limit = port.segment == kNoSegment ? 0 : survey.segments[port.segment].mtu_limit;
    Reading& reading = readings_[{port.host, port.name}];
    reading = {port, limit, failed ? reading.failed_trials + 1 : 0};
  }
}

const KnownWiring::Reading* KnownWiring::reading_of(const Survey& survey, PortId id) const {
  const Port& port = survey.ports[id];
  const auto found = readings_.find({port.host, port.name});
  if (found == readings_.end()) return nullptr;
  const Port& before = found->second.port;
  const bool same = before.reported == port.reported && before.rdma_active == port.rdma_active &&
                    before.mtu >= port.mtu;
  return same && found->second.failed_trials != 1 ? &found->second : nullptr;
}

Wiring KnownWiring::locate(const Survey& survey) const {
  Wiring wiring{topology_, std::vector<Wiring::Ends>(topology_.cables.size())};
  for (std::size_t cable = 0; cable < topology_.cables.size(); ++cable) {
    Wiring::Ends ends;
    std::set<int> segments;
    for (const int side : {0, 1}) {
      const CableEnd& end = topology_.cables[cable].ends[side];
      const Node& node = topology_.nodes[end.node];
      if (node.is_switch()) continue;
      const PortId port = survey.port_named(survey.host_of[node.seats.front().rank], end.port);
      ends.ports[side] = port;
      segments.insert(port == kNoPort ? kNoSegment : survey.ports[port].segment);
    }
    if (!routed_[cable] && segments.size() == 1 && !segments.contains(kNoSegment)) {
      wiring.ends[cable] = ends;
    }
  }
  if (!is_fixed_) drop_ports_that_left_their_switch(survey, wiring);
  return wiring;
}

void KnownWiring::recall_readings(Survey& survey) const {
  for (PortId id = 0; id < static_cast<PortId>(survey.ports.size()); ++id) {
    Port& port = survey.ports[id];
    const Reading* reading = reading_of(survey, id);
    if (reading == nullptr || !may_be_cabled(port)) continue;
    port.measured = reading->port.measured;
    port.latency_ns = reading->port.latency_ns;
    port.rdma_works = reading->port.rdma_works;
    if (port.segment != kNoSegment && reading->mtu_limit != 0) {
      survey.segments[port.segment].mtu_limit = reading->mtu_limit;
    }
  }
}

void KnownWiring::recall_rdma(Survey& survey) const {
  for (const Wiring::Ends& ends : locate(survey).ends) {
    for (const PortId id : ends.ports) {
      const Reading* reading = id == kNoPort ? nullptr : reading_of(survey, id);
      if (reading != nullptr && reading->port.rdma_works) survey.ports[id].rdma_works = true;
    }
  }
}

bool KnownWiring::has_news(const Survey& survey) const {
  for (PortId id = 0; id < static_cast<PortId>(survey.ports.size()); ++id) {
    const Port& port = survey.ports[id];
    const bool matters = !is_fixed_ || readings_.contains({port.host, port.name});
    if (matters && may_be_cabled(port) && reading_of(survey, id) == nullptr) return true;
  }
  return !KnownWiring(*this).merge(survey).empty();
}

std::vector<int> KnownWiring::merge(const Survey& survey) {
  std::vector<int> changed;
  if (!is_fixed_) {
    const Wiring found = assemble_wiring(survey, transport_), located = locate(survey);
    CableAdder adder(survey, found, located, topology_);
    const auto is_changed = [&](PortId port) {
      return port != kNoPort && reading_of(survey, port) == nullptr;
    };
    for (std::size_t index = 0; index < found.ends.size(); ++index) {
      if (adder.add(index)) {
        changed.push_back(static_cast<int>(routed_.size()));
        routed_.push_back(false);
        continue;
      }
      // A reading taken beside a running job is not better than the first, unless the port changed.
      const std::array<PortId, 2>& ports = found.ends[index].ports;
      if (found.ends[index].routed || std::none_of(ports.begin(), ports.end(), is_changed))
        continue;
      const Speed speed = found.topology.cables[index].speed;
      for (const int cable : cables_on(located, ports)) {
        if (std::exchange(topology_.cables[cable].speed, speed) != speed) changed.push_back(cable);
      }
    }
    // A host may reach its limit only with the added cables.
    for (std::size_t host = 0; host < survey.hosts.size() && !changed.empty(); ++host) {
      Speed& cap = topology_.nodes[host].cap;
      if (cap == 0) cap = found.topology.nodes[host].cap;
    }
  }
  remember(survey);
  return changed;
}

}  // namespace meshccl::discovery
