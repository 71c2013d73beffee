// What is wrong with a cluster, and how to fix it. There is no I/O here.
#pragma once

#include "lib/discovery/wiring.hpp"
#include "topology/network.hpp"

namespace meshccl::discovery {

enum class Severity : std::uint8_t {
  Fault,    ///< It costs the job speed. Joining warns of it, and it fails `meshccl doctor`.
  Suspect,  ///< It fails the doctor, but may be a port that has some other use.
  Note,
};

struct Problem {
  Severity severity = Severity::Note;
  std::string kind;  ///< A fixed word, for scripts.
  std::string text;
  std::string fix = {};       ///< Advice, or "on HOST: " and a command that can be pasted.
  int slow_cable = kNoCable;  ///< The wiring's cable, if the fault is that it is slow.
};

/// Worst first. With one host, only what shows without probes.
std::vector<Problem> diagnose(const Survey& survey, const Wiring& wiring,
                              control::TransportKind transport);

/// If plans use the management network, the label of a far faster port whose cable reaches no host
/// of the job; else empty. For a job on some of a cluster's hosts, it leads to one that could
/// relay.
std::string idle_port_beside_management(const Survey& survey, const Wiring& wiring);

}  // namespace meshccl::discovery
