// The input for `ip -batch`, `tc -batch` and `bridge -batch` that builds a layout.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tools/lab/layout.hpp"

namespace meshccl::lab {

/// For ip, in the lab's own namespace: every veth pair and bridge. `keepers` holds, by node, a
/// process in each host's namespaces.
std::string wiring_batch(const Layout& layout, const std::vector<pid_t>& keepers);
/// For bridge: shortest paths through trunks, which may form loops.
std::string forwarding_batch(const Layout& layout);
/// For ip, in a host: its addresses, and the devices through which its caps work.
std::string address_batch(const Layout& layout, int host, bool limited);
/// For ip, in a host: a /32, and a route by the fewest hops to that of every other host.
std::string route_batch(const Layout& layout, int host);
/// For tc, where the node's ports are. Unless `limited`, only management is slowed.
std::string rate_batch(const Layout& layout, int node, bool limited);

}  // namespace meshccl::lab
