// Lays a topology file over the cables that were found.
#pragma once

#include "lib/discovery/diagnose.hpp"

namespace meshccl::discovery {

struct Match {
  /// The file's nodes, cables and speeds with the job's names, ranks and ports, and the management
  /// network. Usable only if nothing is missing.
  Wiring wiring;
  std::vector<Problem> mismatches;  ///< Of the kinds "missing-cable" and "wrong-port".
  std::vector<std::string> extra;   ///< Cables that the file lacks.
};

/// Hosts are matched by name if all can be, and else by position. Throws if their numbers differ.
Match match_wiring(const Topology& file, const Survey& survey, const Wiring& found);

}  // namespace meshccl::discovery
