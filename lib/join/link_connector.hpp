// The Connector: it listens and dials on a thread of its own, and every connection is proved.
#pragma once

#include <algorithm>
#include <map>

#include "lib/control/secret.hpp"
#include "lib/os/log.hpp"
#include "lib/os/socket.hpp"
#include "lib/transport/connector.hpp"
#include "lib/transport/rdma.hpp"

namespace meshccl::join {

enum class Medium : std::uint8_t { Shm, Tcp, Rdma };

/// How this rank connects one of its links.
struct LinkPath {
  Rank peer = 0;
  Medium medium = Medium::Tcp;
  Speed speed = 0;
  std::string name = {};       ///< For errors: "rank 2 on b, over eth1".
  std::string local_tag = {};  ///< Shm: the peer's LocalListener.
  os::TcpRoute route = {};     ///< Tcp: the link itself. Rdma: where offers are swapped.
  transport::EndpointRequest endpoint = {};
  /// Another of the peer's listeners, to tell a dead peer from a cable that leads elsewhere now.
  os::SocketAddress second_opinion = {};
};

struct ConnectorSetup {
  Rank rank = 0;
  control::Secret key{};
  int ranks = 1;  ///< Of the job. They all dial at once, so the time limits grow with it.
  int local_ranks = 1;
  os::Log log = {};
  std::map<LinkId, LinkPath> paths = {};
  std::vector<os::Descriptor> listeners = {};
  std::map<std::string, int> listener_on = {};  ///< Which of those is bound to each device.
  std::unique_ptr<os::LocalListener> local_listener = {};
  std::shared_ptr<transport::RdmaTransport> rdma = {};  ///< Null if no link needs it.
  /// The TCP port of every listener so far, by its device; "" for the one that is bound to none.
  std::map<std::string, std::uint16_t> tcp_ports = {};

  bool uses(Medium medium) const {
    return std::any_of(paths.begin(), paths.end(),
                       [&](const auto& entry) { return entry.second.medium == medium; });
  }
  /// A copy with no paths and no listeners.
  ConnectorSetup without_links() const {
    return {rank, key, ranks, local_ranks, log, {}, {}, {}, {}, rdma, tcp_ports};
  }
};

class UpdatableConnector : public transport::Connector {
 public:
  /// Takes on further listeners, and paths that are new or replace those of the same links. A link
  /// that is connected stays so, unless its medium changes.
  virtual void update(ConnectorSetup changes) = 0;
};

std::unique_ptr<UpdatableConnector> start_connector(ConnectorSetup setup);

}  // namespace meshccl::join
