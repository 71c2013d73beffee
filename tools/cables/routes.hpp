// IP between nodes that share no cable, for ssh and for frameworks' own stores. meshccl's ranks
// relay for each other, and need none of this.
#pragma once

#include <map>

#include "tools/cables/cabling.hpp"

namespace meshccl::cables {

/// By node and device: the `routes:` part of a netplan file.
using NetplanRoutes = std::map<int, std::map<std::string, std::string>>;
/// Each node reaches every subnet that it is not on, over the fewest cables.
NetplanRoutes netplan_routes(const Cabling& cabling);
/// Writes the files that go with those routes, at paths that begin with `prefix`, and returns what
/// the user is to do with them.
std::string write_routing_files(const Cabling& cabling, const std::string& range,
                                const std::string& prefix);

}  // namespace meshccl::cables
