#pragma once

#include "lib/discovery/diagnose.hpp"
#include "topology/units.hpp"

namespace meshccl {

/// Hosts h0, h1... whose ports are added in order of host.
struct MadeUpCluster {
  explicit MadeUpCluster(int hosts) {
    for (int host = 0; host < hosts; ++host) {
      discovery::Host& made = survey.hosts.emplace_back();
      made.name = "h" + std::to_string(host);
      made.seats = {{host}};
      made.management_device = "mgmt";
      made.lockable_bytes = discovery::kEnoughLockableBytes;
      survey.host_of.push_back(host);
    }
  }
  discovery::Port& add(int host, const std::string& name, Speed gigabits,
                       const std::string& address) {
    survey.hosts[host].ports.push_back(static_cast<discovery::PortId>(survey.ports.size()));
    discovery::Port port{.name = name,
                         .mtu = 9000,
                         .reported = gigabits * kGigabit,
                         .host = host,
                         .ipv4_works = true};
    if (!address.empty()) port.addresses = {{os::IpAddress::parse(address), 24}};
    return survey.ports.emplace_back(port);
  }
  void hear(const std::vector<discovery::PortId>& ports) {
    std::vector<std::array<discovery::PortId, 2>> pairs(ports.size(), {ports[0], ports[0]});
    for (std::size_t i = 0; i < ports.size(); ++i) pairs[i][1] = ports[i];
    discovery::join_segments(survey, pairs);
  }
  discovery::Wiring wiring() const {
    return discovery::assemble_wiring(survey, control::TransportKind::Auto);
  }
  std::string faults() const {
    std::string text;
    for (const discovery::Problem& problem :
         discovery::diagnose(survey, wiring(), control::TransportKind::Auto)) {
      if (problem.severity != discovery::Severity::Note) text += problem.text + "\n";
    }
    return text;
  }

  discovery::Survey survey;
};

}  // namespace meshccl
