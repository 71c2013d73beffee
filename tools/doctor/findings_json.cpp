#include <nlohmann/json.hpp>

#include "tools/doctor/findings.hpp"

namespace meshccl::doctor {
namespace {

using FindingsJson = nlohmann::ordered_json;

FindingsJson in_units(std::uint64_t value, double unit) {
  return value == 0 ? FindingsJson() : FindingsJson(static_cast<double>(value) / unit);
}

FindingsJson text_or_null(const std::string& text) {
  return text.empty() ? FindingsJson() : FindingsJson(text);
}

FindingsJson port_findings(const join::Examination& found, discovery::PortId id) {
  const discovery::Port& port = found.survey.ports[id];
  FindingsJson json;
  json["name"] = port.name;
  json["use"] = port_use(found, id);
  json["mtu"] = port.mtu;
  json["reported_gbps"] = in_units(port.reported, 1e9);
  json["rdma_device"] = text_or_null(port.rdma_device);
  json["bus"] =
      text_or_null(port.bus == kNoBus ? "" : found.survey.hosts[port.host].buses[port.bus].name);
  json["addresses"] = FindingsJson::array();
  for (const os::Subnet& subnet : port.addresses) json["addresses"].push_back(subnet.text());
  return json;
}

FindingsJson host_findings(const join::Examination& found, std::size_t index) {
  const discovery::Host& host = found.survey.hosts[index];
  FindingsJson json;
  json["name"] = host.name;
  for (const Seat& seat : host.seats) json["ranks"].push_back(seat.rank);
  json["cap_gbps"] = in_units(found.wiring.topology.nodes[index].cap, 1e9);
  json["ports"] = FindingsJson::array();
  for (const discovery::PortId port : host.ports)
    json["ports"].push_back(port_findings(found, port));
  return json;
}

FindingsJson cable_findings(const CableFacts& cable) {
  FindingsJson json;
  json["ends"] = cable.ends;
  json["switched"] = cable.switched;
  json["standby"] = cable.standby;
  json["transport"] = cable.transport;
  json["mtu"] = cable.mtu;
  json["reported_gbps"] = in_units(cable.reported, 1e9);
  json["measured_gbps"] = in_units(cable.measured, 1e9);
  json["planned_gbps"] = in_units(cable.planned, 1e9);
  json["latency_us"] = in_units(cable.latency_ns, 1e3);
  json["twin"] = text_or_null(cable.twin);
  return json;
}

FindingsJson problem_findings(const discovery::Problem& problem) {
  FindingsJson json;
  json["severity"] = problem.severity == discovery::Severity::Note ? "note" : "fault";
  json["kind"] = problem.kind;
  json["text"] = problem.text;
  json["fix"] = text_or_null(problem.fix);
  return json;
}

}  // namespace

std::string findings_json(const join::Examination& found,
                          const std::vector<discovery::Problem>& problems) {
  FindingsJson json;
  json["format"] = "meshccl-doctor";
  json["version"] = 1;
  json["healthy"] = !has_faults(problems);
  for (const char* list : {"hosts", "cables", "problems"}) json[list] = FindingsJson::array();
  for (std::size_t host = 0; host < found.survey.hosts.size(); ++host) {
    json["hosts"].push_back(host_findings(found, host));
  }
  for (const CableFacts& cable : cable_facts(found))
    json["cables"].push_back(cable_findings(cable));
  for (const discovery::Problem& problem : problems)
    json["problems"].push_back(problem_findings(problem));
  return json.dump(2, ' ', false, FindingsJson::error_handler_t::replace) + "\n";
}

}  // namespace meshccl::doctor
