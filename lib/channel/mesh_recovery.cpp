// Routes, acknowledgements and resending.
//
// A channel is in order from end to end, so a lost frame shows as a gap. The sender goes back to
// its oldest unacknowledged frame when the route changes, or when a probe finds such a gap. The
// receiver drops whatever it does not expect, so resending too much is harmless.
#include <algorithm>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

std::size_t index_of_link(const Network& network, Rank rank, LinkId link) {
  const auto& links = network.links_of[rank];
  return std::lower_bound(links.begin(), links.end(), link) - links.begin();
}

}  // namespace

LinkPort* Mesh::port_toward(Rank destination) {
  const Rank next = map_.next_rank(destination);
  if (next == LinkMap::kNoRank) return nullptr;
  LinkPort* best = nullptr;
  const auto cost = [](const LinkPort* port) {
    return (port->standby ? 2 : 0) + (port->link ? 0 : 1);
  };
  for (LinkPort* port : peers_[next].ports) {
    if (map_.usable(port->id) && (best == nullptr || cost(port) < cost(best))) best = port;
  }
  return best;
}

// True if the route has changed.
bool Mesh::choose_route(Channel& channel) {
  const Route& planned = channel.planned;
  LinkPort* port = nullptr;
  std::array<std::uint16_t, 4> route{};
  if (!planned.empty() &&
      std::all_of(planned.begin(), planned.end(), [&](LinkId id) { return map_.usable(id); })) {
    port = &ports_[index_of_link(network_, self_, planned[0])];
    Rank at = port->peer;
    for (std::size_t hop = 1; hop < planned.size() && hop <= route.size(); ++hop) {
      route[hop - 1] = static_cast<std::uint16_t>(index_of_link(network_, at, planned[hop]) + 1);
      at = network_.links[planned[hop]].peer_of(at);
    }
  } else {
    port = port_toward(channel.peer);
  }
  if (port == channel.port && route == channel.route) return false;

  if (std::exchange(channel.listed, false)) {
    std::erase(channel.port->queue(channel.lane).channels, &channel);
  }
  channel.port = port;
  channel.route = route;
  channel.direct = port != nullptr && port->peer == channel.peer;
  return true;
}

void Mesh::reroute_all() {
  routes_stale_ = false;
  for (Peer& peer : peers_) {
    for (const auto& channel : peer.channels) {
      if (choose_route(*channel)) {
        rewind(*channel);
      } else {
        // Its frames, or their acknowledgements, may have been on the link that changed.
        probe(*channel);
      }
    }
  }
}

void Mesh::rewind(Channel& channel) {
  ++channel.round;
  channel.resend = channel.oldest;
  channel.waited = channel.next_probe = Millis{0};
  wake(channel);
}

void Mesh::probe(Channel& channel) {
  if (channel.oldest == nullptr || channel.port == nullptr || !channel.port->link) return;
  transport::FrameHeader header = make_header(FrameKind::Probe);
  header.sequence =
      channel.resend != nullptr ? channel.resend->header.sequence : channel.next_sequence;
  header.tile = channel.round;
  stamp(channel, header);
  send_loose(*channel.port, channel.lane, header, nullptr);
}

void Mesh::acknowledge(Peer& peer, std::uint32_t id, std::uint32_t next) {
  if (id >= peer.channels.size()) return;
  Channel& channel = *peer.channels[id];
  while (channel.oldest != nullptr && precedes(channel.oldest->header.sequence, next)) {
    Outgoing* frame = std::exchange(channel.oldest, channel.oldest->next);
    if (channel.resend == frame) channel.resend = frame->next;
    channel.waited = channel.next_probe = Millis{0};
    finish(frame);
  }
}

void Mesh::tick_channels(Millis elapsed) {
  for (Peer& peer : peers_) {
    for (const auto& channel : peer.channels) {
      if (channel->oldest == nullptr && (channel->port != nullptr || channel->fresh.empty())) {
        continue;
      }
      channel->waited += elapsed;
      if (channel->waited < channel->next_probe + timers_.heartbeat) continue;
      // Probes thin out, since those on a slow route only queue behind each other.
      channel->next_probe = channel->waited + std::min(channel->waited, 8 * timers_.heartbeat);
      probe(*channel);
      watch(channel->peer);
    }
  }
}

void Mesh::drop_frames(Channel& channel) {
  channel.resend = nullptr;
  while (channel.oldest != nullptr) finish(std::exchange(channel.oldest, channel.oldest->next));
  for (Outgoing* frame : std::exchange(channel.fresh, {})) finish(frame);
}

}  // namespace meshccl::channel
