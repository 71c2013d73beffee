#include "lib/discovery/wiring.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "topology/disjoint_sets.hpp"
#include "topology/units.hpp"

namespace meshccl::discovery {
namespace {

// For a port that reports no speed and is too fast to measure.
constexpr Speed kAssumedSpeed = 10 * kGigabit;
// A veth reports 10G whatever it carries. If nothing holds it back, the processor is the limit.
// Beside real or measured cables it keeps its 10G, lest a guess outbid them.
constexpr Speed kUnheldVethSpeed = 100 * kGigabit;
// For a way to the root that no probe has been down.
constexpr Speed kAssumedRoutedSpeed = kGigabit;
// As kManagementSlowness, for any other shared network.
constexpr Speed kSharedSlowness = 10;

bool within_permille(Speed value, Speed target, Speed permille) {
  return (std::max(value, target) - std::min(value, target)) * 1000 <= target * permille;
}

// Rates of real links, and their halves and quarters, have these leading digits.
Speed round_speed(Speed speed) {
  constexpr Speed kLeadingDigits[] = {1000, 1250, 1400, 1500, 1600, 1875, 2000, 2500, 3000, 3125,
                                      3200, 3750, 4000, 5000, 5600, 6000, 6250, 7500, 8000, 10000};
  Speed unit = 1;
  while (speed / unit >= 10000) unit *= 10;
  for (const Speed digits : kLeadingDigits) {
    if (within_permille(speed, digits * unit, 10)) return digits * unit;
  }
  return std::max<Speed>(1, (speed + 5 * unit) / (10 * unit) * (10 * unit));
}

Speed least_known(Speed a, Speed b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

class WiringAssembler {
 public:
  WiringAssembler(const Survey& survey, control::TransportKind transport)
      : survey_(survey), transport_(transport), topology_(wiring_.topology) {}

  Wiring assemble() {
    topology_.name = "detected";
    for (const Host& host : survey_.hosts) {
      topology_.nodes.push_back({.name = host.name, .seats = host.seats, .buses = host.buses});
    }
    for (const Segment& segment : survey_.segments) {
      first_cable_.push_back(topology_.cables.size());
      survey_.is_point_to_point(segment) ? add_direct(segment) : add_switched(segment);
    }
    first_cable_.push_back(topology_.cables.size());
    set_speeds();
    set_latencies();
    name_twins();
    choose_standby();
    for (int host = 0; host < static_cast<int>(survey_.hosts.size()); ++host) narrow_cap(host);
    return std::move(wiring_);
  }

 private:
  CableEnd end_at(PortId id) const {
    const Port& port = survey_.ports[id];
    return {port.host, port.name, port.bus};
  }

  int add_switch(std::string name) {
    const auto is_taken = [&](const Node& node) { return node.name == name; };
    while (std::any_of(topology_.nodes.begin(), topology_.nodes.end(), is_taken)) name += "_";
    topology_.nodes.push_back({name});
    return static_cast<int>(topology_.nodes.size()) - 1;
  }

  void add_direct(const Segment& segment) {
    for (const std::array<PortId, 2>& pair : direct_pairs(survey_, segment)) {
      wiring_.add({{end_at(pair[0]), end_at(pair[1])}}, {pair});
    }
  }

  void add_switched(const Segment& segment) {
    const bool management = std::all_of(segment.ports.begin(), segment.ports.end(),
                                        [&](PortId port) { return survey_.is_management(port); });
    const int node = add_switch(management ? "management" : fmt::format("switch{}", switches_++));
    for (const std::vector<PortId>& list : usable_ports(survey_, segment)) {
      for (const PortId port : list) wiring_.add({{end_at(port), {node}}}, {{port, kNoPort}});
    }
  }

  std::vector<PortId> ports_of(std::size_t cable) const {
    const std::array<PortId, 2>& ports = wiring_.ends[cable].ports;
    return {ports.begin(), std::find(ports.begin(), ports.end(), kNoPort)};
  }

  void set_speeds() {
    bool only_veths = true;
    for (PortId id = 0; id < static_cast<PortId>(survey_.ports.size()); ++id) {
      const Port& port = survey_.ports[id];
      only_veths &= port.segment == kNoSegment ||
                    (port.kind == "veth" && (port.measured == 0 || survey_.is_management(id)));
    }
    std::vector<Speed> measured(topology_.cables.size());
    for (std::size_t cable = 0; cable < measured.size(); ++cable) {
      Speed expected = 0;
      for (const PortId port : ports_of(cable)) {
        expected = least_known(expected, survey_.expected_speed(port));
        measured[cable] = least_known(measured[cable], survey_.ports[port].measured);
      }
      if (only_veths && measured[cable] == 0) expected = kUnheldVethSpeed;
      // Headers and gaps take up to 4% of a cable. A twin that runs alone can pass its share.
      if (measured[cable] * 100 >= expected * 96 && measured[cable] <= expected * 2) {
        measured[cable] = 0;
      }
      topology_.cables[cable].speed = expected != 0 ? expected : kAssumedSpeed;
    }
    for (const Host& host : survey_.hosts) measured.push_back(host.cap);
    measured = settle_speeds(std::move(measured));
    for (std::size_t cable = 0; cable < topology_.cables.size(); ++cable) {
      if (measured[cable] != 0) topology_.cables[cable].speed = measured[cable];
    }
    for (std::size_t host = 0; host < survey_.hosts.size(); ++host) {
      topology_.nodes[host].cap = measured[topology_.cables.size() + host];
    }
  }

  // Latency is mostly the hosts' noise, which must not make plans differ from run to run. So like
  // cables all get their median, to two digits, unless one stands far out.
  void set_latencies() {
    std::map<std::pair<bool, bool>, std::vector<std::size_t>> alike;
    for (std::size_t cable = 0; cable < topology_.cables.size(); ++cable) {
      const std::vector<PortId> ports = ports_of(cable);
      const Port& port = survey_.ports[ports.front()];
      topology_.cables[cable].latency_ns =
          ports.size() == 2 ? port.latency_ns : port.latency_ns / 2;
      alike[{ports.size() == 2, port.rdma_works}].push_back(cable);
    }
    for (auto& group : alike) {
      std::vector<std::size_t>& cables = group.second;
      const auto latency = [&](std::size_t cable) { return topology_.cables[cable].latency_ns; };
      std::sort(cables.begin(), cables.end(),
                [&](std::size_t a, std::size_t b) { return latency(a) < latency(b); });
      const std::uint32_t median = latency(cables[(cables.size() - 1) / 2]);
      for (const std::size_t cable : cables) {
        const std::uint32_t value = latency(cable) / 4 > median ? latency(cable) : median;
        std::uint32_t unit = 1;
        while (value / unit >= 100) unit *= 10;
        topology_.cables[cable].latency_ns = value / unit * unit;
      }
    }
  }

  void name_twins() {
    std::map<std::pair<int, std::uint64_t>, std::vector<std::size_t>> by_connector;
    for (std::size_t cable = 0; cable < topology_.cables.size(); ++cable) {
      const Port& port = survey_.ports[wiring_.ends[cable].ports[0]];
      if (port.connector != 0) by_connector[{port.host, port.connector}].push_back(cable);
    }
    for (const auto& group : by_connector) {
      if (group.second.size() < 2) continue;
      const std::string name = survey_.label(wiring_.ends[group.second.front()].ports[0]);
      for (const std::size_t cable : group.second) topology_.cables[cable].twin = name;
    }
  }

  Speed segment_speed(std::size_t segment) const {
    Speed speed = 0;
    for (std::size_t cable = first_cable_[segment]; cable < first_cable_[segment + 1]; ++cable) {
      speed = std::max(speed, topology_.cables[cable].speed);
    }
    return speed;
  }

  bool should_stand_by(std::size_t index, Speed fastest, bool job_has_rdma) const {
    const Segment& segment = survey_.segments[index];
    const auto any_port = [&](auto test) {
      return std::any_of(segment.ports.begin(), segment.ports.end(), test);
    };
    const bool rdma = any_port([&](PortId port) { return survey_.ports[port].rdma_works; });
    if (any_port([&](PortId port) { return survey_.ports[port].wireless; })) return true;
    if (transport_ == control::TransportKind::Verbs && !rdma) return true;
    // With no management network, the root is reached over an ordinary cable.
    const bool shared = !survey_.is_point_to_point(segment);
    if ((shared || survey_.hosts.size() == 2) &&
        any_port([&](PortId port) { return survey_.is_management(port); })) {
      return segment_speed(index) * kManagementSlowness <= fastest || (job_has_rdma && !rdma);
    }
    return shared && segment_speed(index) * kSharedSlowness <= fastest;
  }

  // True if that joined hosts that were apart.
  bool connect(std::size_t segment, DisjointSets& sets) const {
    const std::size_t first = first_cable_[segment], last = first_cable_[segment + 1];
    bool joined = false;
    for (std::size_t cable = first; cable < last; ++cable) {
      const Cable& each = topology_.cables[cable];
      const int far = topology_.nodes[each.ends[1].node].is_switch()
                          ? topology_.cables[first].ends[0].node
                          : each.ends[1].node;
      joined = sets.join(each.ends[0].node, far) || joined;
    }
    return joined;
  }

  void choose_standby() {
    std::vector<std::size_t> order(survey_.segments.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
      return segment_speed(a) > segment_speed(b);
    });
    const bool job_has_rdma = std::any_of(survey_.ports.begin(), survey_.ports.end(),
                                          [](const Port& port) { return port.rdma_works; });
    DisjointSets sets(survey_.hosts.size());
    std::vector<std::size_t> spare;
    for (const std::size_t segment : order) {
      if (should_stand_by(segment, segment_speed(order.front()), job_has_rdma)) {
        spare.push_back(segment);
      } else {
        connect(segment, sets);
      }
    }
    for (const std::size_t segment : spare) {
      if (connect(segment, sets)) continue;
      for (std::size_t cable = first_cable_[segment]; cable < first_cable_[segment + 1]; ++cable) {
        topology_.cables[cable].standby = true;
      }
    }
    add_routed_management(sets);
  }

  // Probes cross no router, so a management network that has one is known only from the root.
  void add_routed_management(DisjointSets& sets) {
    const int hosts = static_cast<int>(survey_.hosts.size());
    bool connected = true, probed = false;
    for (int host = 0; host < hosts; ++host) {
      const PortId port = survey_.management_port(host);
      connected = connected && sets.find(host) == 0;
      probed = probed || (port != kNoPort && survey_.ports[port].segment != kNoSegment);
    }
    if (hosts == 1 || (connected && probed)) return;
    const int node = add_switch("routed");
    for (int host = 0; host < hosts; ++host) {
      const PortId port = survey_.management_port(host);
      const bool unused = port != kNoPort && survey_.ports[port].segment == kNoSegment;
      const Speed reported = port == kNoPort ? 0 : survey_.expected_speed(port);
      Cable cable{{unused ? end_at(port) : CableEnd{host}, {node}}};
      // The only network is as fast as it says; one beside cables must not outbid them.
      cable.speed = topology_.cables.empty() || wiring_.ends.front().routed
                        ? (reported != 0 ? reported : kAssumedRoutedSpeed)
                        : least_known(least_known(reported, kAssumedRoutedSpeed), slowest_cable());
      cable.standby = connected;
      wiring_.add(cable, {{port, kNoPort}, true});
    }
  }

  // A limit says nothing of the ports that were not tried with it, such as one too fast to measure.
  // If the host plans on any of those, the limit becomes a bus that only the others share.
  void narrow_cap(int host) {
    Node& node = topology_.nodes[host];
    const std::vector<PortId>& capped = survey_.hosts[host].capped;
    std::vector<CableEnd*> behind;
    bool has_others = false;
    for (std::size_t cable = 0; cable < topology_.cables.size(); ++cable) {
      for (const int side : {0, 1}) {
        CableEnd& end = topology_.cables[cable].ends[side];
        if (end.node != host) continue;
        if (std::count(capped.begin(), capped.end(), wiring_.ends[cable].ports[side]) != 0) {
          behind.push_back(&end);
        } else if (!topology_.cables[cable].standby) {
          has_others = true;
        }
      }
    }
    if (!has_others || behind.empty()) return;
    int parent = behind[0]->bus;
    for (CableEnd* end : behind) {
      if (end->bus != parent) parent = kNoBus;
      end->bus = static_cast<int>(node.buses.size());
    }
    node.buses.push_back({"shared-limit", std::exchange(node.cap, 0), parent});
  }

  Speed slowest_cable() const {
    Speed speed = 0;
    for (const Cable& cable : topology_.cables) speed = least_known(speed, cable.speed);
    return speed;
  }

  const Survey& survey_;
  control::TransportKind transport_;
  Wiring wiring_;
  Topology& topology_;
  std::vector<std::size_t> first_cable_;  ///< By segment, and one more.
  int switches_ = 0;
};

std::string why_no_verbs(const Survey& survey, PortId id) {
  if (id == kNoPort) return "no cable with RDMA connects every host";
  const Port& port = survey.ports[id];
  if (!port.rdma_trouble.empty()) return survey.label(id) + " cannot use it: " + port.rdma_trouble;
  return fmt::format("{} has no active RDMA device, or nor has the far end", survey.label(id));
}

}  // namespace

std::vector<Speed> settle_speeds(std::vector<Speed> measured) {
  constexpr Speed kSamePermille = 25;
  std::vector<Speed> sorted = measured;
  std::erase(sorted, 0);
  std::sort(sorted.begin(), sorted.end());
  std::map<Speed, Speed> settled = {{0, 0}};
  // From the top down, since noise mostly makes a cable look slower.
  for (std::size_t end = sorted.size(); end > 0;) {
    std::size_t first = end - 1;
    while (first > 0 &&
           within_permille(sorted[first - 1], sorted[(first + end) / 2], kSamePermille)) {
      --first;
    }
    const Speed speed = round_speed(sorted[(first + end) / 2]);
    for (; end > first; --end) settled[sorted[end - 1]] = speed;
  }
  for (Speed& speed : measured) speed = settled[speed];
  return measured;
}

Wiring assemble_wiring(const Survey& survey, control::TransportKind transport) {
  return WiringAssembler(survey, transport).assemble();
}

void check_transport(const Survey& survey, const Wiring& wiring, control::TransportKind transport) {
  if (transport == control::TransportKind::Shm && survey.hosts.size() > 1) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("MESHCCL_TRANSPORT is shm, but the ranks are on several hosts ({} and "
                            "{}); unset it",
                            survey.hosts[0].name, survey.hosts[1].name));
  }
  if (transport != control::TransportKind::Verbs) return;
  const auto refuse = [](const std::string& cause) {
    throw Error(ErrorCode::System, fmt::format("MESHCCL_TRANSPORT is verbs, but {}; run `meshccl "
                                               "doctor`, or unset it to use TCP there",
                                               cause));
  };
  for (const Host& host : survey.hosts) {
    const auto is_active = [&](PortId port) { return survey.ports[port].rdma_active; };
    if (std::none_of(host.ports.begin(), host.ports.end(), is_active)) {
      refuse(host.name + " has no active RDMA device");
    }
  }
  for (std::size_t cable = 0; cable < wiring.ends.size(); ++cable) {
    const Cable& planned = wiring.topology.cables[cable];
    for (int side = 0; side < 2 && !planned.standby; ++side) {
      if (wiring.topology.nodes[planned.ends[side].node].is_switch()) continue;
      const PortId port = wiring.ends[cable].ports[side];
      const bool works =
          port != kNoPort && (wiring.ends[cable].routed ? survey.ports[port].rdma_active
                                                        : survey.ports[port].rdma_works);
      if (!works) refuse(why_no_verbs(survey, port));
    }
  }
}

}  // namespace meshccl::discovery
