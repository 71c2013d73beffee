#include "tools/launch/root_address.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <sstream>

#include "lib/os/connection.hpp"
#include "lib/os/host.hpp"
#include "tools/launch/process.hpp"

namespace meshccl::launch {
namespace {

// Long enough for a lost SYN to be sent again.
constexpr std::chrono::milliseconds kDialLimit{2500};

bool is_free_port(int port) {
  const os::Descriptor socket = os::open_socket(AF_INET, SOCK_STREAM);
  return os::bind_socket(socket.get(), {{4}, static_cast<std::uint16_t>(port)});
}

// Lower is better. An address of the whole host outlasts any one cable, and a shared wired network
// is what the hosts most likely have in common.
int address_preference(const os::Interface& owner, const os::Subnet& subnet) {
  const std::size_t host_bits = subnet.address.size() * 8 - subnet.prefix;
  if (owner.tunnel) return 5;
  if (owner.wireless) return 3;
  if (owner.default_route) return 0;
  if (host_bits == 0 && !subnet.peer) return 2;
  return host_bits > 2 && owner.kind != "bridge" ? 1 : 4;
}

// The third word of SSH_CONNECTION is the address that the launcher called.
os::IpAddress address_of_login() {
  const char* connection = std::getenv("SSH_CONNECTION");
  std::istringstream words(connection != nullptr ? connection : "");
  std::string word;
  words >> word >> word >> word;
  return os::IpAddress::parse(word);
}

}  // namespace

// Below the ephemeral range, so that no outgoing connection takes it before rank 0 listens.
int choose_root_port() {
  std::random_device random;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const int port = 12000 + 4 * static_cast<int>(random() % 5000);
    if (is_free_port(port) && is_free_port(port + 1) && is_free_port(port + 2)) return port;
  }
  throw_errno("cannot find a free TCP port between 12000 and 32000");
}

std::vector<std::string> own_addresses() {
  const os::IpAddress called = address_of_login();
  std::multimap<std::pair<int, int>, std::string> ranked;
  for (const os::Interface& owner : os::list_interfaces()) {
    for (const os::Subnet& subnet : owner.addresses) {
      const os::IpAddress& address = subnet.address;
      if (address.is_loopback() || address.is_scoped() || !owner.carrier) continue;
      const int preference = address == called ? -1 : address_preference(owner, subnet);
      ranked.insert({{preference, address.version}, address.text()});
    }
  }
  std::vector<std::string> addresses;
  addresses.reserve(ranked.size());
  for (const auto& entry : ranked) addresses.push_back(entry.second);
  return addresses;
}

std::vector<std::string> reachable_addresses(const std::vector<std::string>& addresses, int port) {
  std::vector<os::Descriptor> sockets;
  sockets.reserve(addresses.size());
  for (const std::string& address : addresses) {
    sockets.push_back(
        os::connect_tcp({{os::IpAddress::parse(address), static_cast<std::uint16_t>(port)}}));
  }
  const os::Deadline deadline = os::deadline_in(kDialLimit);
  std::vector<std::string> reached;
  for (std::size_t i = 0; i < sockets.size(); ++i) {
    if (sockets[i] && os::await_connection(sockets[i].get(), deadline) == 0) {
      reached.push_back(addresses[i]);
    }
  }
  return reached;
}

}  // namespace meshccl::launch
