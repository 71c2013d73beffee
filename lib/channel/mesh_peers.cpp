// Whether other ranks live, and how this one leaves.
//
// A rank is dead only when it answers by no route at all. Its progress thread answers whatever its
// caller is doing, so a late rank is never taken for a dead one.
#include <fmt/core.h>

#include <algorithm>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

// How long a rank that has left waits for the others, since it last relayed for them.
constexpr Millis kLinger{1'000};
// The same, if some of them have no other path of cables; and the limit on flushing.
constexpr Millis kLingerIfNeeded{30'000};

}  // namespace

void Mesh::tick_peer(Rank rank, Millis elapsed) {
  Peer& peer = peers_[rank];
  send_acks(rank);
  peer.watched = std::max(peer.watched - elapsed, Millis{0});
  if (std::exchange(peer.heard, false) || (peer.watched == Millis{0} && !map_.is_troubled(rank))) {
    peer.silent = peer.next_hail = Millis{0};
    return;
  }
  peer.silent += elapsed;
  if (peer.silent >= timers_.peer_timeout) {
    return lose(rank, fmt::format("it has answered by no route for {:.1f} s, so it was killed, "
                                  "stopped or cut off (MESHCCL_PEER_TIMEOUT sets this limit)",
                                  std::chrono::duration<double>(peer.silent).count()));
  }
  if (peer.silent < peer.next_hail + timers_.heartbeat) return;
  peer.next_hail = peer.silent;
  send_routed(rank, make_header(FrameKind::Hail));
  // Trying its links one after another could outlast the limit, so try them all at once.
  if (peer.silent < timers_.peer_timeout / 4) return;
  for (LinkPort* port : peer.ports) {
    const bool held_back = port->state == LinkPort::State::Down && !port->redialing;
    if (port->state == LinkPort::State::Unused || held_back) dial(*port);
  }
}

void Mesh::lose(Rank rank, const std::string& cause) {
  Peer& peer = peers_[rank];
  if (std::exchange(peer.lost, true)) return;
  map_.remove(rank);
  std::vector<Report> reports;
  for (LinkPort* port : peer.ports) {
    close(*port);
    port->state = LinkPort::State::Down;
    if (!port->standby) reports.push_back(map_.report(port->id, false));
  }
  // Ranks with no link to it learn of the trouble this way.
  if (!leaving_) publish(reports, nullptr);
  for (const Inbound& inbound : peer.inbound) {
    if (inbound.placer != nullptr) forget_placements(*inbound.placer);
  }
  if (!map_.has_left(rank) && !leaving_) {
    log_(LogLevel::Warn,
         fmt::format("rank {} on {} is dead: {}", rank, network_.host_of[rank], cause));
    handler_.on_death(rank, cause);
  }
  for (const auto& channel : peer.channels) drop_frames(*channel);
  routes_stale_ = true;
}

void Mesh::leave() {
  leaving_ = true;
  for (Rank rank = 0; rank < network_.ranks(); ++rank) {
    send_acks(rank);
    for (const auto& channel : peers_[rank].channels) probe(*channel);
  }
  announce_leaving();
}

// Only once all its frames have arrived, so that no rank waits in vain for one that has left.
void Mesh::announce_leaving() {
  if (map_.has_left(self_)) return;
  for (const Peer& peer : peers_) {
    for (const auto& channel : peer.channels) {
      if (channel->oldest != nullptr || !channel->fresh.empty()) return;
    }
  }
  const Report report{static_cast<std::uint32_t>(self_), Report::kLeaving, 1};
  publish({&report, 1}, nullptr);
}

bool Mesh::may_stop() const {
  const Millis unused = std::min(since_leaving_, since_relay_);
  if (!map_.has_left(self_))
    return since_leaving_ >= std::max(kLingerIfNeeded, timers_.peer_timeout);
  if (unused >= kLingerIfNeeded || (socket_ports_.empty() && memory_ports_.empty())) return true;
  for (const LinkPort& port : ports_) {
    for (const LaneQueue& queue : port.lanes) {
      if (port.link && queue.current != nullptr) return false;
    }
  }
  for (Rank rank = 0; rank < network_.ranks(); ++rank) {
    if (!map_.has_left(rank) && !peers_[rank].lost) {
      return unused >= std::max(kLinger, 2 * timers_.link_timeout) && !map_.is_needed();
    }
  }
  return true;
}

}  // namespace meshccl::channel
