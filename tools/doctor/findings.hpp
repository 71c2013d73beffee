// What `meshccl doctor` and `meshccl topo` print.
#pragma once

#include "lib/discovery/diagnose.hpp"
#include "lib/join/examine.hpp"
#include "tools/report/report.hpp"

namespace meshccl::doctor {

/// One detected cable.
struct CableFacts {
  std::array<std::string, 2> ends;
  bool switched = false;
  bool standby = false;
  std::string transport;
  int mtu = 0;
  Speed reported = 0, measured = 0, planned = 0;  ///< 0 if unknown.
  std::uint32_t latency_ns = 0;
  std::string twin;
};

std::vector<CableFacts> cable_facts(const join::Examination& found);
/// "planned", "standby", "idle" or "down".
const char* port_use(const join::Examination& found, discovery::PortId port);

report::Section port_section(const join::Examination& found);
report::Section cable_section(const join::Examination& found);
std::string problems_text(const std::vector<discovery::Problem>& problems);
std::string findings_json(const join::Examination& found,
                          const std::vector<discovery::Problem>& problems);
bool has_faults(const std::vector<discovery::Problem>& problems);

}  // namespace meshccl::doctor
