#include "lib/discovery/diagnose.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "lib/discovery/fixes.hpp"
#include "lib/discovery/reach.hpp"
#include "topology/disjoint_sets.hpp"
#include "topology/units.hpp"

namespace meshccl::discovery {
namespace {

// Clusters do mix 25G and 200G cables, so only a wider gap than that is a fault by itself.
constexpr Speed kSlowAmongEquals = 9;
constexpr Speed kWantsJumboFrames = 25 * kGigabit;

// A virtual device reports the same speed whatever lies behind it.
bool reports_truly(const Port& port) {
  return port.kind.empty() || port.kind == "bond" || port.bus != kNoBus;
}

class Diagnosis {
 public:
  Diagnosis(const Survey& survey, const Wiring& wiring, control::TransportKind transport)
      : survey_(survey),
        wiring_(wiring),
        wants_rdma_(transport == control::TransportKind::Auto ||
                    transport == control::TransportKind::Verbs),
        alone_(survey.hosts.size() == 1),
        planned_(survey.ports.size(), alone_) {
    for (std::size_t cable = 0; cable < wiring.ends.size(); ++cable) {
      if (cables()[cable].standby) continue;
      fastest_ = std::max(fastest_, cables()[cable].speed);
      for (const PortId port : wiring.ends[cable].ports) {
        if (port != kNoPort) planned_[port] = true;
      }
    }
  }

  std::vector<Problem> run() {
    for (const Host& host : survey_.hosts) check_host(host);
    for (PortId port = 0; port < static_cast<PortId>(survey_.ports.size()); ++port) {
      survey_.ports[port].segment == kNoSegment ? check_idle_port(port) : check_arp(port);
      if (planned_[port] && survey_.ports[port].carrier) check_port_in_use(port);
    }
    for (const Segment& segment : survey_.segments) check_mtu(segment);
    for (std::size_t cable = 0; cable < cables().size(); ++cable) {
      if (!cables()[cable].standby && !wiring_.ends[cable].routed) check_cable(cable);
    }
    check_detours();
    check_only_management();
    check_translation();
    check_blocked_paths();
    std::stable_sort(problems_.begin(), problems_.end(),
                     [](const Problem& a, const Problem& b) { return a.severity < b.severity; });
    return std::move(problems_);
  }

 private:
  const std::vector<Cable>& cables() const { return wiring_.topology.cables; }
  std::string device(PortId port) const { return os::shell_word(survey_.ports[port].name); }
  std::string run_on(PortId port, const std::string& command,
                     const std::string& remark = {}) const {
    return fix_on(survey_.host_at(port), command, remark);
  }
  void add(Severity severity, const char* kind, std::string text, std::string fix = {}) {
    problems_.push_back({severity, kind, std::move(text), std::move(fix)});
  }

  void check_host(const Host& host) {
    const auto any_port = [&](auto test) {
      return std::any_of(host.ports.begin(), host.ports.end(), test);
    };
    if (wants_rdma_ && host.lockable_bytes < kEnoughLockableBytes &&
        any_port([&](PortId port) { return survey_.ports[port].rdma_active; })) {
      const bool copes = any_port([&](PortId port) { return survey_.ports[port].rdma_works; });
      add(copes ? Severity::Note : Severity::Fault, "memlock",
          fmt::format("{} may lock only {} KiB of memory, {}", host.name,
                      host.lockable_bytes >> 10U,
                      copes ? "which leaves little to register" : "too little for RDMA"),
          fix_on(host, "ulimit -l unlimited",
                 "Docker: --ulimit memlock=-1; systemd: LimitMEMLOCK=infinity"));
    }
    if (!host.binds_to_devices && !alone_) {
      add(Severity::Note, "no-device-binding",
          host.name + " cannot bind a socket to a device, so each cable needs its own subnet");
    }
  }

  PortId twin_in_use(PortId id) const {
    for (const PortId other : survey_.host_at(id).ports) {
      const Port& twin = survey_.ports[other];
      if (other != id && survey_.are_twins(id, other) &&
          (alone_ ? has_plain_address(twin.addresses) : twin.segment != kNoSegment)) {
        return other;
      }
    }
    return kNoPort;
  }

  void check_idle_port(PortId id) {
    const Port& port = survey_.ports[id];
    const std::string label = survey_.label(id);
    if (port.wireless || survey_.is_management(id)) return;
    if (port.kind == "bridge") {
      // Most bridges serve the host's own containers, but one may hold a cable.
      if (port.carrier && !alone_ && !port.addresses.empty()) check_lonely_port(id);
      return;
    }
    if (!port.carrier) {
      if (!has_plain_address(port.addresses)) return;
      add(Severity::Suspect, "no-carrier",
          fmt::format("{} has an address but {}", label,
                      port.up ? "no carrier" : "is switched off"),
          port.up ? "plug in its cable, and check the far end"
                  : run_on(id, fmt::format("sudo ip link set {} up", device(id))));
    } else if (port.addresses.empty() && !(port.infiniband && port.rdma_active)) {
      const PortId twin = twin_in_use(id);
      add(twin == kNoPort ? Severity::Suspect : Severity::Fault, "no-address",
          twin == kNoPort ? label + " has a cable but no address, so it stays idle"
                          : fmt::format("{}, the twin of {}, has no address, so half of that cable "
                                        "stays idle",
                                        label, survey_.ports[twin].name),
          run_on(id, link_local_command(survey_, id), "or set MESHCCL_IGNORE=" + device(id)));
    } else if (!alone_) {
      check_lonely_port(id);
    }
  }

  bool is_idle_cable_end(PortId id) const {
    const Port& port = survey_.ports[id];
    return port.segment == kNoSegment && port.carrier && !port.wireless && port.kind != "bridge" &&
           port.kind != "dummy" && !survey_.is_management(id);
  }

  // It has a carrier and an address, and no probe of it was answered.
  void check_lonely_port(PortId id) {
    const Port& port = survey_.ports[id];
    const std::string text = survey_.label(id) + " reaches no host of this job";
    if (const std::vector<Aim> expected = candidates_of(survey_, id, false); !expected.empty()) {
      return add(port.kind == "bridge" ? Severity::Note : Severity::Suspect, "no-peer",
                 text + ", though some have addresses in its subnet",
                 run_on(id, allow_command(port.name, expected.front().addresses.to),
                        "if a firewall is the cause; else see where its cable leads"));
    }
    const bool may_be_mended = is_idle_cable_end(id) && !has_scoped_address(port.addresses);
    for (PortId other = 0; may_be_mended && other < static_cast<PortId>(survey_.ports.size());
         ++other) {
      if (survey_.ports[other].host == port.host || !is_idle_cable_end(other)) continue;
      // A job on some of a cluster's hosts has idle ports too, so it takes an odd address as well.
      const os::Subnet& own = port.addresses.front();
      const bool is_odd = survey_.has_address(survey_.ports[other].host, own.address) ||
                          (own.prefix == own.address.size() * 8 && !own.peer);
      return add(is_odd ? Severity::Suspect : Severity::Note, "no-peer",
                 fmt::format("{}, and {} is idle too", text, survey_.label(other)),
                 run_on(id, link_local_command(survey_, id),
                        "if a cable joins them; else set MESHCCL_IGNORE=" + device(id)));
    }
    add(Severity::Note, "no-peer", text);
  }

  // The root's host is the one that does not know the address by which the others called it.
  static bool is_translated(const Host& host) {
    return host.seen_as ||
           (host.management && !host.management.is_loopback() && host.management_device.empty());
  }

  void check_translation() {
    for (std::size_t index = 0; !alone_ && index < survey_.hosts.size(); ++index) {
      const Host& host = survey_.hosts[index];
      if (!is_translated(host)) continue;
      const bool is_cabled = std::any_of(host.ports.begin(), host.ports.end(), [&](PortId port) {
        return planned_[port] && survey_.ports[port].segment != kNoSegment;
      });
      add(is_cabled ? Severity::Note : Severity::Fault, "translated-address",
          host.seen_as
              ? fmt::format("{} has the address {}, but the root sees it as {}, so other hosts may "
                            "be unable to call it",
                            host.name, host.management.text(), host.seen_as.text())
              : fmt::format("the other hosts reach {} at {}, which is not one of its addresses, so "
                            "they may be able to call only the root's port",
                            host.name, host.management.text()),
          "if it runs in a container, start that with --network host");
    }
  }

  void check_blocked_paths() {
    std::set<std::tuple<int, int, std::string>> told;
    for (const BlockedPath& path : survey_.blocked) {
      if (!told.insert({path.from, path.to, path.device}).second) continue;
      const Host& far = survey_.hosts[path.to];
      const Severity severity = path.standby ? Severity::Note : Severity::Fault;
      const std::string text =
          fmt::format("{} cannot open a TCP connection to {}{}{}{}: {}",
                      survey_.hosts[path.from].name, far.name, path.device.empty() ? "" : ":",
                      path.device, path.standby ? ", which stands by" : "", path.cause);
      if (is_translated(far) && path.device == far.management_device) {
        add(severity, "translated-address", text,
            fmt::format("if {} runs in a container, start that with --network host", far.name));
      } else if (!path.has_route) {
        add(severity, "no-route", text, "add a route, as `meshccl cables --routes` does");
      } else {
        add(severity, "firewall", text, fix_on(far, allow_command(path.device, path.source)));
      }
    }
  }

  void check_arp(PortId id) {
    if (!suffers_arp_flux(survey_, id)) return;
    const Port& port = survey_.ports[id];
    if (!flux_told_.insert({port.host, port.segment}).second) return;
    add(Severity::Fault, "arp-flux",
        fmt::format("{} and another port of that host are on one network and answer ARP for each "
                    "other, so only one is used",
                    survey_.label(id)),
        run_on(id,
               "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 "
               "&& sudo ip neigh flush all"));
  }

  void check_port_in_use(PortId id) {
    const Port& port = survey_.ports[id];
    const std::string label = survey_.label(id);
    if (!port.rdma_trouble.empty()) {
      add(Severity::Fault, "rdma-failed",
          fmt::format("{} uses TCP, because RDMA on {} failed: {}", label, port.rdma_device,
                      port.rdma_trouble),
          run_on(id, "rdma link show && ibv_devinfo -d " + os::shell_word(port.rdma_device)));
    } else if (wants_rdma_ && !port.rdma_active) {
      check_missing_rdma(id);
    }
    if (port.mtu <= 1500 && port.reported >= kWantsJumboFrames && reports_truly(port)) {
      add(Severity::Note, "small-mtu",
          fmt::format("{} has MTU {}; 9000 is faster", label, port.mtu),
          run_on(id, fmt::format("sudo ip link set {} mtu 9000", device(id)),
                 "and the same at the far end"));
    }
    const std::vector<PortId>& siblings = survey_.host_at(id).ports;
    const auto twins = std::count_if(siblings.begin(), siblings.end(), [&](PortId other) {
      return other == id || survey_.are_twins(id, other);
    });
    if (survey_.expected_speed(id) * 5 < port.reported / static_cast<Speed>(twins) * 4) {
      add(Severity::Note, "narrow-pcie",
          fmt::format("{} reports {}, but its PCIe link carries about {}", label,
                      format_speed(port.reported), format_speed(survey_.expected_speed(id))));
    }
    check_bond(id);
  }

  void check_missing_rdma(PortId id) {
    const Port& port = survey_.ports[id];
    const std::string& trouble = survey_.host_at(id).rdma_trouble;
    const std::string to_roce = enable_roce_command(port.name);
    if (port.rdma_device.empty()) {
      if (port.driver != "ice") return;
      return add(
          Severity::Fault, "rdma-off",
          survey_.label(id) + " uses TCP, because the kernel has no RDMA device for its Intel card",
          run_on(id, "sudo modprobe irdma; " + to_roce));
    }
    add(Severity::Fault, "rdma-unavailable",
        fmt::format("{} uses TCP, because this process cannot use its RDMA device {}{}",
                    survey_.label(id), port.rdma_device, trouble.empty() ? "" : ": " + trouble),
        trouble.find("iWARP") != std::string::npos
            ? run_on(id, to_roce)
            : run_on(id, "sudo apt install libibverbs1 ibverbs-providers",
                     "start a container with --network host --device /dev/infiniband --ulimit "
                     "memlock=-1"));
  }

  void check_bond(PortId id) {
    const Port& port = survey_.ports[id];
    for (const std::string& member : port.unplugged_members) {
      add(Severity::Suspect, "no-carrier",
          fmt::format("{}, a member of the bond behind {}, has no carrier", member,
                      survey_.label(id)),
          "plug in its cable, and check the far end");
    }
    if (port.idle_members == 0) return;
    add(Severity::Note, "bond",
        fmt::format("{} is a bond that keeps a connection to one member, so {} of its cables may "
                    "stay idle",
                    survey_.label(id), port.idle_members),
        "take the bond apart at both ends and give each port an address; meshccl then fills every "
        "cable, and survives the loss of any");
  }

  // The odd end is the one that is unlike the rest of its segment or, on a tie, of the cluster.
  int usual_mtu(const Segment& segment) const {
    std::map<int, std::pair<int, int>> votes;
    for (const PortId port : segment.ports) ++votes[survey_.ports[port].mtu].first;
    for (std::size_t port = 0; port < survey_.ports.size(); ++port) {
      if (planned_[port]) ++votes[survey_.ports[port].mtu].second;
    }
    return std::max_element(votes.rbegin(), votes.rend(),
                            [](const auto& a, const auto& b) { return a.second < b.second; })
        ->first;
  }

  void check_mtu(const Segment& segment) {
    const PortId first = segment.ports.front();
    const Severity severity = planned_[first] ? Severity::Fault : Severity::Note;
    const int usual = usual_mtu(segment);
    const PortId sound =
        *std::find_if(segment.ports.begin(), segment.ports.end(),
                      [&](PortId port) { return survey_.ports[port].mtu == usual; });
    for (const PortId port : segment.ports) {
      if (survey_.ports[port].mtu == usual) continue;
      add(severity, "mtu-mismatch",
          fmt::format("{} has MTU {}, but {} has {}; they use {}", survey_.label(port),
                      survey_.ports[port].mtu, survey_.label(sound), usual,
                      survey_.path_mtu(port, sound)),
          run_on(port, fmt::format("sudo ip link set {} mtu {}", device(port), usual)));
    }
    if (segment.mtu_limit != 0) {
      add(severity, "mtu-path",
          fmt::format("{} has MTU {}, but something on its network drops packets over {} bytes, so "
                      "all its ports use that",
                      survey_.label(sound), usual, segment.mtu_limit),
          fmt::format("raise the MTU of the switch's ports to {}", usual));
    }
  }

  void check_cable(std::size_t index) {
    const std::array<PortId, 2>& ends = wiring_.ends[index].ports;
    const bool direct = ends[1] != kNoPort;
    const Port &a = survey_.ports[ends[0]], &b = survey_.ports[ends[direct ? 1 : 0]];
    const std::string name = fmt::format("the cable from {} to {}", survey_.label(ends[0]),
                                         direct ? survey_.label(ends[1]) : "its switch");
    const Speed speed = cables()[index].speed;
    const Speed expected = survey_.expected_speed(ends[0]);
    const bool truly = reports_truly(a) && reports_truly(b);
    const std::string look = run_on(ends[0],
                                    fmt::format("ethtool {0} && ethtool -S {0} && tc qdisc "
                                                "show dev {0}",
                                                device(ends[0])),
                                    "if they show no cause, reseat or replace the cable");
    const bool measured = a.measured != 0 || b.measured != 0;
    const Speed far_expected = direct ? survey_.expected_speed(ends[1]) : expected;
    if (measured && truly && speed * 5 < std::min(expected, far_expected) * 4) {
      add(Severity::Fault, "slow-link",
          fmt::format("{} reports {} and runs at {}; plans use the measured speed", name,
                      format_speed(a.reported), format_speed(speed)),
          look);
      problems_.back().slow_cable = static_cast<int>(index);
    } else if (measured && !truly && speed * 2 < fastest_ && !survey_.is_management(ends[0])) {
      add(speed * kSlowAmongEquals < fastest_ ? Severity::Fault : Severity::Note, "slow-link",
          fmt::format("{} runs at {} and others at {}; plans use the measured speed", name,
                      format_speed(speed), format_speed(fastest_)),
          look);
      if (problems_.back().severity == Severity::Fault) {
        problems_.back().slow_cable = static_cast<int>(index);
      }
    }
    if (direct && has_plain_address(a.addresses) && has_plain_address(b.addresses) &&
        !share_subnet(a, b)) {
      add(Severity::Note, "wrong-subnet",
          name +
              " has no subnet that both ends share; meshccl copes, but other programs need a route",
          "if it has no route, move the cable to the ports that share a subnet");
    }
  }

  // A management network that plans have to use, though some hosts have far better.
  void check_detours() {
    bool cabled = false, detour = false;
    for (std::size_t index = 0; index < cables().size(); ++index) {
      const Wiring::Ends& ends = wiring_.ends[index];
      if (cables()[index].standby) continue;
      if (ends.routed || survey_.is_management(ends.ports[0])) {
        detour =
            detour || ends.routed ||
            (ends.ports[1] == kNoPort && cables()[index].speed * kManagementSlowness <= fastest_);
      } else {
        cabled = true;
      }
    }
    if (!detour || !cabled) return;
    add(Severity::Fault, "not-cabled",
        fmt::format("no chain of cables joins {} to {}, so the management network carries data",
                    survey_.hosts[host_apart()].name, survey_.hosts[0].name),
        "plug in a cable between them, with an address at both ends");
  }

  // No cable works at all, though hosts have ports that are plainly meant for the data.
  void check_only_management() {
    std::set<int> hosts;
    PortId example = kNoPort;
    for (PortId id = 0; id < static_cast<PortId>(survey_.ports.size()); ++id) {
      const Port& port = survey_.ports[id];
      if (planned_[id] && (!survey_.is_management(id) || !port.rdma_device.empty())) return;
      const bool better = !port.rdma_device.empty() ||
                          (port.carrier && port.reported >= fastest_ * kManagementSlowness);
      if (planned_[id] || !port.kind.empty() || port.wireless || !better) continue;
      if (hosts.empty()) example = id;
      hosts.insert(port.host);
    }
    if (hosts.size() < 2) return;
    add(Severity::Fault, "not-cabled",
        fmt::format("the management network carries all data, since faster ports such as {} reach "
                    "no other host",
                    survey_.label(example)),
        "plug in their cables, with an address at both ends; if they are not for this job, list "
        "them in MESHCCL_IGNORE");
  }

  int host_apart() const {
    DisjointSets sets(wiring_.topology.nodes.size());
    for (std::size_t index = 0; index < cables().size(); ++index) {
      const Wiring::Ends& ends = wiring_.ends[index];
      if (ends.routed || (ends.ports[1] == kNoPort && survey_.is_management(ends.ports[0])))
        continue;
      sets.join(cables()[index].ends[0].node, cables()[index].ends[1].node);
    }
    int host = static_cast<int>(survey_.hosts.size()) - 1;
    while (host > 1 && sets.find(host) == 0) --host;
    return host;
  }

  const Survey& survey_;
  const Wiring& wiring_;
  bool wants_rdma_, alone_;
  std::vector<bool> planned_;  ///< By port.
  Speed fastest_ = 0;
  std::set<std::pair<int, int>> flux_told_;  ///< Host and segment.
  std::vector<Problem> problems_;
};

}  // namespace

std::vector<Problem> diagnose(const Survey& survey, const Wiring& wiring,
                              control::TransportKind transport) {
  return Diagnosis(survey, wiring, transport).run();
}

std::string idle_port_beside_management(const Survey& survey, const Wiring& wiring) {
  Speed management = 0;
  for (std::size_t index = 0; index < wiring.ends.size(); ++index) {
    const Cable& cable = wiring.topology.cables[index];
    const Wiring::Ends& ends = wiring.ends[index];
    if (!cable.standby && (ends.routed || survey.is_management(ends.ports[0]))) {
      management = std::max(management, cable.speed);
    }
  }
  for (PortId id = 0; management != 0 && id < static_cast<PortId>(survey.ports.size()); ++id) {
    const Port& port = survey.ports[id];
    if (port.segment == kNoSegment && port.carrier && !port.addresses.empty() &&
        port.kind != "bridge" && !survey.is_management(id) &&
        port.reported >= management * kManagementSlowness) {
      return survey.label(id);
    }
  }
  return {};
}

}  // namespace meshccl::discovery
