#include "tools/doctor/findings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "topology/units.hpp"

namespace meshccl::doctor {
namespace {

void keep_least(Speed& least, Speed speed) {
  if (speed != 0 && (least == 0 || speed < least)) least = speed;
}

// Three figures, or "-" for unknown.
std::string show_speed(Speed speed) {
  Speed unit = 1;
  while (speed / unit >= 1000) unit *= 10;
  return speed == 0 ? "-" : format_speed((speed + unit / 2) / unit * unit);
}

std::string address_list(const discovery::Port& port) {
  std::string text;
  for (const os::Subnet& subnet : port.addresses) {
    if (subnet.address.is_scoped() && port.addresses.size() > 1) continue;
    text += (text.empty() ? "" : " ") + subnet.text();
  }
  return text.empty() ? "-" : text;
}

}  // namespace

std::vector<CableFacts> cable_facts(const join::Examination& found) {
  const Topology& topology = found.wiring.topology;
  const control::TransportKind asked = found.settings.transport;
  std::vector<CableFacts> all;
  for (std::size_t index = 0; index < topology.cables.size(); ++index) {
    const Cable& cable = topology.cables[index];
    CableFacts facts{.switched = topology.nodes[cable.ends[1].node].is_switch(),
                     .standby = cable.standby,
                     .planned = cable.speed,
                     .latency_ns = cable.latency_ns,
                     .twin = cable.twin};
    bool rdma = !found.wiring.ends[index].routed;
    for (int side = 0; side < 2; ++side) {
      facts.ends[side] = topology.label_of(cable.ends[side]);
      const discovery::PortId id = found.wiring.ends[index].ports[side];
      if (id == discovery::kNoPort) continue;
      const discovery::Port& port = found.survey.ports[id];
      const int mtu =
          port.segment == discovery::kNoSegment ? port.mtu : found.survey.path_mtu(id, id);
      facts.mtu = facts.mtu == 0 ? mtu : std::min(facts.mtu, mtu);
      keep_least(facts.reported, port.reported);
      keep_least(facts.measured, port.measured != 0 ? port.measured : port.rdma_measured);
      rdma = rdma && port.rdma_works;
    }
    facts.transport = cable.standby                             ? "tcp"
                      : asked == control::TransportKind::Fabric ? "fabric"
                      : rdma                                    ? "verbs"
                                                                : "tcp";
    all.push_back(std::move(facts));
  }
  return all;
}

const char* port_use(const join::Examination& found, discovery::PortId port) {
  for (std::size_t cable = 0; cable < found.wiring.ends.size(); ++cable) {
    const std::array<discovery::PortId, 2>& ports = found.wiring.ends[cable].ports;
    if (ports[0] != port && ports[1] != port) continue;
    return found.wiring.topology.cables[cable].standby ? "standby" : "planned";
  }
  return found.survey.ports[port].carrier ? "idle" : "down";
}

report::Section port_section(const join::Examination& found) {
  report::Section section{"Ports"};
  section.table.header = {"Port", "Use", "MTU", "Reported", "RDMA", "Bus", "Addresses"};
  for (discovery::PortId id = 0; id < static_cast<discovery::PortId>(found.survey.ports.size());
       ++id) {
    const discovery::Port& port = found.survey.ports[id];
    const std::vector<Bus>& buses = found.survey.hosts[port.host].buses;
    section.table.rows.push_back(
        {found.survey.label(id), port_use(found, id), std::to_string(port.mtu),
         show_speed(port.reported), port.rdma_device.empty() ? "-" : port.rdma_device,
         port.bus == kNoBus ? "-" : buses[port.bus].name + " " + show_speed(buses[port.bus].speed),
         address_list(port)});
  }
  if (section.table.rows.empty()) section.text = {"No network ports."};
  return section;
}

report::Section cable_section(const join::Examination& found) {
  report::Section section{"Cables"};
  section.table.header = {"From",     "To",      "Transport", "MTU",    "Reported",
                          "Measured", "Planned", "Latency",   "Twin of"};
  for (const CableFacts& cable : cable_facts(found)) {
    section.table.rows.push_back(
        {cable.ends[0], cable.ends[1], cable.transport, std::to_string(cable.mtu),
         show_speed(cable.reported), show_speed(cable.measured),
         cable.standby ? "standby" : show_speed(cable.planned),
         cable.latency_ns == 0 ? "-" : format_latency(cable.latency_ns), cable.twin});
  }
  const auto has_twin = [](const std::vector<std::string>& row) { return !row.back().empty(); };
  if (std::none_of(section.table.rows.begin(), section.table.rows.end(), has_twin)) {
    section.table.header.back().clear();
  }
  for (const Node& node : found.wiring.topology.nodes) {
    if (node.cap == 0) continue;
    section.text.push_back(
        fmt::format("The ports of {} share a cap of {}.", node.name, show_speed(node.cap)));
  }
  if (!found.launched) {
    section.text = {"To find and measure the cables, start this command on every host, as a job."};
  }
  return section;
}

// Not wrapped, so that a fix can be pasted.
std::string problems_text(const std::vector<discovery::Problem>& problems) {
  std::string text = "\n";
  for (const discovery::Problem& problem : problems) {
    text += fmt::format("{} [{}] {}\n",
                        problem.severity == discovery::Severity::Note ? "Note" : "FAULT",
                        problem.kind, report::one_line(problem.text));
    if (!problem.fix.empty()) text += fmt::format("  Fix: {}\n", report::one_line(problem.fix));
  }
  return has_faults(problems) ? text : text + "No faults.\n";
}

bool has_faults(const std::vector<discovery::Problem>& problems) {
  return std::any_of(problems.begin(), problems.end(), [](const discovery::Problem& problem) {
    return problem.severity != discovery::Severity::Note;
  });
}

}  // namespace meshccl::doctor
