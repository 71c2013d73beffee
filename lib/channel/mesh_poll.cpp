// Driving all the links, and sleeping on them.
#include <algorithm>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

// Shared among the senders, so that one relay holds at most about this much of their bulk data.
constexpr std::size_t kRelayBytes = 24 << 20;
// How rarely bulk lanes are read while no bulk frame is expected. On TCP and libfabric each look is
// a system call, which a small frame would wait behind.
constexpr unsigned kBulkLookInterval = 128;

short events_for(const LaneQueue& queue) {
  return queue.current != nullptr ? POLLIN | POLLOUT : POLLIN;
}

}  // namespace

// With the default of 3 s, a silent cable is found in half a second. Ranks that share a core may
// not run for long, so there everything slows down.
Timers::Timers(Millis peer_limit, int crowding)
    : peer_timeout(peer_limit * std::max(1, crowding / 3)),
      tick(std::clamp(peer_timeout / 150, Millis{1}, Millis{100})),
      heartbeat(std::clamp(peer_timeout / 30, 3 * tick, Millis{1000})),
      link_timeout(std::max(peer_timeout / 8, heartbeat)) {}

Mesh::Mesh(const Network& network, Rank self, transport::Connector& connector,
           FrameHandler& handler, Crew& crew, Timers timers, os::Log log)
    : network_(network),
      self_(self),
      connector_(connector),
      handler_(handler),
      crew_(crew),
      timers_(timers),
      log_(std::move(log)),
      map_(network, self),
      peers_(network.ranks()),
      relay_allowance_(kRelayBytes / network.ranks()) {
  const std::vector<bool> first = links_to_connect_first(network);
  for (const LinkId id : network.links_of[self]) {
    LinkPort& port = ports_.emplace_back();
    port.id = id;
    port.peer = network.links[id].peer_of(self);
    port.standby = network.links[id].standby;
    peers_[port.peer].ports.push_back(&port);
    if (!first[id]) continue;
    if (self < port.peer) {
      dial(port);
    } else {
      port.state = LinkPort::State::Awaited;
    }
  }
}

bool Mesh::poll(bool expect_bulk) {
  bool moved = crew_.is_engaged() && poll_with_crew();
  const bool look_at_bulk =
      expect_bulk || backlog_ || ++polls_ % kBulkLookInterval == 0 || since_bulk_ == Millis{0};
  for (LinkPort* port : memory_ports_) {
    moved |= poll_lane(*port, transport::Lane::Small);
    if (look_at_bulk) moved |= poll_lane(*port, transport::Lane::Bulk);
  }
  if (!socket_ports_.empty()) moved |= poll_sockets(look_at_bulk);

  if (std::exchange(backlog_, false)) {
    for (LinkPort& port : ports_) {
      for (const transport::Lane lane : transport::kLanes) {
        const LaneQueue& queue = port.queue(lane);
        if (queue.current != nullptr && port.link->traits().sockets) {
          backlog_ = true;  // poll_sockets sees when it has room.
        } else if (!queue.idle()) {
          moved |= flush(port, lane);
        }
      }
    }
  }
  for (const Rank source : urgent_acks_) send_acks(source);
  urgent_acks_.clear();

  if (std::exchange(link_failed_, false)) {
    for (LinkPort& port : ports_) {
      if (port.link && port.link->failed()) take_down(port, std::string(port.link->failure()));
    }
    moved = true;
  }
  if (routes_stale_) reroute_all();
  if (leaving_) announce_leaving();
  return moved;
}

bool Mesh::poll_sockets(bool look_at_bulk) {
  // With one link, asking first would double the system calls on the path of a small frame.
  if (socket_ports_.size() == 1 && !look_at_bulk)
    return poll_lane(*socket_ports_[0], transport::Lane::Small);
  bool moved = false;
  for (std::size_t i = 0; i < socket_lanes_.size(); ++i) {
    socket_lanes_[i].events = events_for(socket_ports_[i / 2]->lanes[i % 2]);
  }
  if (::poll(socket_lanes_.data(), socket_lanes_.size(), 0) <= 0) return false;
  for (std::size_t i = 0; i < socket_lanes_.size(); ++i) {
    const short events = socket_lanes_[i].revents;
    LinkPort& port = *socket_ports_[i / 2];
    if ((events & ~POLLOUT) != 0) moved |= poll_lane(port, transport::kLanes[i % 2]);
    if ((events & POLLOUT) != 0) moved |= flush(port, transport::kLanes[i % 2]);
  }
  return moved;
}

void Mesh::list_links() {
  socket_ports_.clear();
  memory_ports_.clear();
  socket_lanes_.clear();
  for (LinkPort& port : ports_) {
    if (!port.link) continue;
    if (!port.link->traits().sockets) {
      memory_ports_.push_back(&port);
      continue;
    }
    socket_ports_.push_back(&port);
    for (const transport::Lane lane : transport::kLanes)
      socket_lanes_.push_back({port.link->descriptor(lane), 0, 0});
  }
  disturbed_ = true;
}

void Mesh::tick(Millis elapsed) {
  // Time in which this process did not run is not held against its peers.
  elapsed = std::min(elapsed, 3 * timers_.tick);
  since_relay_ += elapsed;
  since_bulk_ += elapsed;
  if (leaving_) since_leaving_ += elapsed;
  for (LinkPort& port : ports_) tick_port(port, elapsed);
  if (routes_stale_) reroute_all();
  tick_channels(elapsed);
  for (Rank rank = 0; rank < network_.ranks(); ++rank) {
    if (rank != self_ && !peers_[rank].lost) tick_peer(rank, elapsed);
  }
}

bool Mesh::arm(std::vector<pollfd>& descriptors) {
  disturbed_ = false;
  bool idle = !link_failed_ && !routes_stale_ && urgent_acks_.empty();
  for (LinkPort* port : socket_ports_) {
    for (const transport::Lane lane : transport::kLanes) {
      descriptors.push_back({port->link->descriptor(lane), events_for(port->queue(lane)), 0});
    }
  }
  for (LinkPort* port : memory_ports_) {
    idle &= port->link->arm();
    for (const transport::Lane lane : transport::kLanes)
      descriptors.push_back({port->link->descriptor(lane), POLLIN, 0});
  }
  return idle;
}

void Mesh::disarm() {
  for (LinkPort* port : memory_ports_) port->link->disarm();
  polls_ = kBulkLookInterval - 1;
}

}  // namespace meshccl::channel
