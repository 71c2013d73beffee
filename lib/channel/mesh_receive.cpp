// From a link to the engine, or on to the next link.
#include <algorithm>
#include <cstring>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

// A receiver acknowledges unasked once the sender holds about this much for it, counting each
// frame as a page more than its payload.
constexpr std::uint32_t kAckAfterBytes = 512 << 10;
constexpr std::uint32_t kFrameWeight = 4 << 10;

Inbound& inbound_of(Peer& peer, std::uint16_t channel) {
  if (channel >= peer.inbound.size()) peer.inbound.resize(channel + 1);
  return peer.inbound[channel];
}

}  // namespace

class Mesh::Sink final : public transport::LinkSink {
 public:
  Sink(Mesh& mesh, LinkPort& port) : mesh_(mesh), port_(port) {}
  std::byte* place(const transport::FrameHeader& header) override {
    return mesh_.place(port_, header);
  }
  void deliver(transport::Lane lane, const transport::FrameHeader& header,
               const std::byte* payload) override {
    mesh_.receive(port_, lane, header, payload);
  }

 private:
  Mesh& mesh_;
  LinkPort& port_;
};

bool Mesh::poll_lane(LinkPort& port, transport::Lane lane) {
  if (is_crewed(port, lane)) return false;
  Sink sink(*this, port);
  const bool moved = port.link->poll(lane, sink);
  if (moved) port.note_movement(lane);
  link_failed_ |= port.link->failed();
  return moved;
}

// Only a frame that is sure to be accepted gets a place, and only one link at a time places the
// frames of a channel. So no duplicate can write to memory that has gone back to the caller.
std::byte* Mesh::place(LinkPort& port, const transport::FrameHeader& header) {
  if (header.destination != self_ || header.source >= peers_.size() || header.length == 0 ||
      kind_of(header) < kFirstChannelKind || (header.flags & kUnsequenced) != 0 ||
      peers_[header.source].lost) {
    return nullptr;
  }
  Inbound& inbound = inbound_of(peers_[header.source], header.channel);
  if (header.sequence != inbound.expected + inbound.placed ||
      (inbound.placer != nullptr && inbound.placer != &port)) {
    return nullptr;
  }
  std::byte* destination = handler_.place(header);
  if (destination != nullptr) {
    inbound.placer = &port;
    ++inbound.placed;
    port.placements.push_back({header.source, header.channel, header.stream, destination});
  }
  return destination;
}

void Mesh::revoke(std::uint64_t stream) {
  for (LinkPort& port : ports_) {
    if (std::any_of(port.placements.begin(), port.placements.end(),
                    [&](const Placement& placement) { return placement.stream == stream; })) {
      forget_placements(port);
    }
  }
}

void Mesh::forget_placements(LinkPort& port) {
  if (port.placements.empty()) return;
  port.link->revoke();
  link_failed_ |= port.link->failed();
  for (const Placement& placement : port.placements) {
    Inbound& inbound = peers_[placement.source].inbound[placement.channel];
    inbound.placer = nullptr;
    inbound.placed = 0;
  }
  port.placements.clear();
}

void Mesh::receive(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
                   const std::byte* payload) {
  ++port.counters.frames_received;
  port.counters.bytes_received += sizeof header + header.length;
  port.heard = true;
  const FrameKind kind = kind_of(header);
  if (kind < kFirstRoutedKind) return receive_local(port, header, payload);
  if (header.source >= peers_.size() || header.destination >= peers_.size()) return;
  if (header.destination != self_) return relay(lane, header, payload);

  Peer& peer = peers_[header.source];
  if (peer.lost || header.source == self_) return;
  peer.heard = true;
  if (kind < kFirstChannelKind) {
    receive_control(header, payload);
  } else if ((header.flags & kUnsequenced) != 0) {
    handler_.deliver(header, payload);
  } else {
    receive_sequenced(port, header, payload);
  }
  if ((header.flags & kHasAck) != 0) acknowledge(peer, header.ack_channel, header.ack);
}

void Mesh::receive_sequenced(LinkPort& port, const transport::FrameHeader& header,
                             const std::byte* payload) {
  Peer& peer = peers_[header.source];
  Inbound& inbound = inbound_of(peer, header.channel);
  if (header.sequence != inbound.expected) return owe_ack(header.source, header.channel, true);

  const auto placement = port.find_placement(payload);
  if (placement != port.placements.end()) {
    port.placements.erase(placement);
    if (--inbound.placed == 0) inbound.placer = nullptr;
  } else if (inbound.placer != nullptr) {
    forget_placements(*inbound.placer);
  }
  ++inbound.expected;
  inbound.unacknowledged += header.length + kFrameWeight;
  peer.last_inbound = header.channel;
  owe_ack(header.source, header.channel,
          (header.flags & kAckNow) != 0 || inbound.unacknowledged >= kAckAfterBytes);
  handler_.deliver(header, payload);
}

void Mesh::receive_control(const transport::FrameHeader& header, const std::byte* payload) {
  Peer& peer = peers_[header.source];
  switch (kind_of(header)) {
    case FrameKind::Ack:
      for (std::size_t at = 0; at + sizeof(AckEntry) <= header.length; at += sizeof(AckEntry)) {
        AckEntry entry;
        std::memcpy(&entry, payload + at, sizeof entry);
        acknowledge(peer, entry.channel, entry.next);
      }
      break;
    case FrameKind::Probe: {
      const std::uint32_t expected = inbound_of(peer, header.channel).expected;
      if (precedes(expected, header.sequence)) {
        transport::FrameHeader gap = make_header(FrameKind::Gap);
        gap.channel = header.channel;
        gap.tile = header.tile;
        gap.sequence = expected;
        send_routed(header.source, gap);
      } else {
        owe_ack(header.source, header.channel, true);
      }
      break;
    }
    case FrameKind::Gap:
      acknowledge(peer, header.channel, header.sequence);
      if (header.channel < peer.channels.size() &&
          peer.channels[header.channel]->round == header.tile) {
        rewind(*peer.channels[header.channel]);
      }
      break;
    case FrameKind::Hail:
      send_routed(header.source, make_header(FrameKind::HailReply));
      break;
    default:
      break;
  }
}

// A relay never refuses a frame, so full queues cannot form a cycle. What it holds is bounded by
// the senders' allowances instead.
void Mesh::relay(transport::Lane lane, transport::FrameHeader header, const std::byte* payload) {
  // Ranks whose maps differ can pass a frame back and forth.
  if (header.hops >= peers_.size() + header.route.size()) return;
  const std::size_t named = header.hops < header.route.size() ? header.route[header.hops] : 0;
  LinkPort* port = named > 0 && named <= ports_.size() ? &ports_[named - 1] : nullptr;
  if (port == nullptr || !map_.usable(port->id)) {
    port = port_toward(header.destination);
    header.route = {};
  }
  if (port == nullptr) return;
  ++header.hops;
  if (lane == transport::Lane::Bulk) since_bulk_ = Millis{0};
  ++port->counters.frames_relayed;
  if (kind_of(header) >= kFirstChannelKind) since_relay_ = Millis{0};
  send_loose(*port, lane, header, payload);
}

void Mesh::owe_ack(Rank source, std::uint16_t channel, bool urgent) {
  Peer& peer = peers_[source];
  Inbound& inbound = peer.inbound[channel];
  if (!std::exchange(inbound.listed, true)) peer.acks_due.push_back(channel);
  if (!urgent) return;
  inbound.unacknowledged |= 1;
  if (!std::exchange(peer.acks_urgent, true)) urgent_acks_.push_back(source);
}

void Mesh::send_acks(Rank source) {
  Peer& peer = peers_[source];
  peer.acks_urgent = false;
  while (!peer.acks_due.empty()) {
    std::array<AckEntry, 32> entries;
    std::size_t count = 0;
    for (; count < entries.size() && !peer.acks_due.empty(); peer.acks_due.pop_back()) {
      Inbound& inbound = peer.inbound[peer.acks_due.back()];
      inbound.listed = false;
      if (std::exchange(inbound.unacknowledged, 0) != 0) {
        entries[count++] = {peer.acks_due.back(), inbound.expected};
      }
    }
    transport::FrameHeader header = make_header(FrameKind::Ack);
    header.length = static_cast<std::uint32_t>(count * sizeof(AckEntry));
    if (count > 0) send_routed(source, header, entries.data());
  }
}

}  // namespace meshccl::channel
