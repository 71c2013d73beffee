// Choosing the address and port at which the ranks of a job meet.
#pragma once

#include <string>
#include <vector>

namespace meshccl::launch {

/// A free TCP port. The next two are free as well: one for a program that keeps a store on the
/// first, and one for the root of the NCCL drop-in.
int choose_root_port();
inline constexpr int kNcclPortOffset = 2;

/// This host's addresses, with those first that other hosts are likeliest to reach.
std::vector<std::string> own_addresses();
/// Those of the addresses at which that port accepts a connection. It may block for a few seconds.
std::vector<std::string> reachable_addresses(const std::vector<std::string>& addresses, int port);

}  // namespace meshccl::launch
