// The state that a Mesh keeps for each frame, channel, link and peer.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "lib/channel/payload_pool.hpp"
#include "lib/channel/protocol.hpp"
#include "lib/transport/link.hpp"
#include "topology/network.hpp"

namespace meshccl::channel {

struct LinkPort;

/// Lends a payload to a channel.
class Lender {
 public:
  /// The frame has arrived, and its payload is no longer read. This may be called from within the
  /// send, and must not call the Mesh.
  virtual void on_returned(std::uint32_t tile) = 0;

 protected:
  ~Lender() = default;
};

/// A frame on its way out.
struct Outgoing {
  transport::FrameHeader header;
  const std::byte* payload = nullptr;
  PayloadPool::Copy copy;
  Lender* lender = nullptr;
  Outgoing* next = nullptr;
  std::uint64_t priority = 0;  ///< The lowest goes first.
  int holders = 0;             ///< Its queue, and each link that has taken a part of it.
  bool relayed = false;        ///< It counts against the sender's allowance of relayed bytes.
};

/// Frames to one rank, delivered once and in order over a route that may change. A frame gets its
/// sequence number when it first goes out, so that a more urgent one can pass it until then.
struct Channel {
  Rank peer = 0;
  std::uint16_t id = 0;
  transport::Lane lane = transport::Lane::Small;
  Route planned;  ///< Empty for the shortest path.

  LinkPort* port = nullptr;  ///< The first hop; null while the peer cannot be reached.
  std::array<std::uint16_t, 4> route{};
  bool direct = false;  ///< The first hop ends at the peer.
  bool listed = false;  ///< It is in its port's `channels`.

  std::vector<Outgoing*> fresh;  ///< A heap of frames not yet sent.
  Outgoing* oldest = nullptr;    ///< The unacknowledged frames, by sequence number.
  Outgoing* newest = nullptr;
  Outgoing* resend = nullptr;  ///< The first of those that must go out again.
  std::uint32_t next_sequence = 0;
  std::uint32_t round = 0;  ///< Counts rewinds, so that one loss causes one.
  Millis waited{0};         ///< Since an acknowledgement last moved `oldest`.
  Millis next_probe{0};
};

/// The receiving end of a channel.
struct Inbound {
  std::uint32_t expected = 0;
  std::uint32_t placed = 0;  ///< Frames from `expected` on that `placer` is writing into place.
  LinkPort* placer = nullptr;
  std::uint32_t unacknowledged = 0;  ///< Roughly, the bytes that the sender holds for it.
  bool listed = false;               ///< It is in its peer's `acks_due`.
};

struct Placement {
  Rank source;
  std::uint16_t channel;
  std::uint64_t stream;
  const std::byte* destination;
};

/// A frame that a helper thread has read, and the driver is yet to deliver.
struct Arrived {
  transport::FrameHeader header;
  const std::byte* payload;
  PayloadPool::Copy copy = {};
};

struct LaneQueue {
  Outgoing* current = nullptr;    ///< Refused by the link, in whole or in part.
  transport::FrameHeader header;  ///< As `current` was offered.
  std::deque<Outgoing*> loose;    ///< Relayed frames, and those outside any channel. They go first.
  std::vector<Channel*> channels;

  bool idle() const { return current == nullptr && loose.empty() && channels.empty(); }
};

struct PortCounters {
  std::uint64_t bytes_sent = 0, bytes_received = 0, frames_sent = 0, frames_received = 0;
  std::uint64_t frames_relayed = 0, frames_resent = 0, failures = 0;
};

/// This rank's end of one link, connected or not.
struct LinkPort {
  enum class State : std::uint8_t {
    Unused,
    Awaited,  ///< The peer is expected to dial.
    Dialing,
    Up,
    Down,
  };

  LinkId id = 0;
  Rank peer = 0;
  bool standby = false;
  State state = State::Unused;
  std::unique_ptr<transport::Link> link;
  std::string_view transport;
  std::array<LaneQueue, 2> lanes;
  std::vector<Placement> placements;
  std::vector<Arrived> arrived;
  PortCounters counters;

  bool heard = false;       ///< Since the last tick.
  bool heard_bulk = false;  ///< Since this end last sent.
  bool expecting = false;   ///< This end has sent since it last heard.
  bool redialing = false;
  std::uint64_t sent_at_tick = 0;
  Millis silent{0}, mute{0};
  Millis pinged{-1};  ///< How long a ping has gone unanswered; negative if there is none.
  Millis in_state{0};
  Millis redial_delay{0};

  LaneQueue& queue(transport::Lane lane) { return lanes[static_cast<std::size_t>(lane)]; }
  auto find_placement(const std::byte* payload) {
    return std::find_if(placements.begin(), placements.end(),
                        [&](const Placement& placed) { return placed.destination == payload; });
  }
  /// On a socket, movement is bytes from the peer. Elsewhere it may be a send that has completed,
  /// which proves nothing.
  void note_movement(transport::Lane lane) {
    if (!link->traits().sockets) return;
    heard = true;
    heard_bulk |= lane == transport::Lane::Bulk;
  }
};

struct Peer {
  std::vector<std::unique_ptr<Channel>> channels;  ///< By id.
  std::vector<Inbound> inbound;                    ///< By the peer's id.
  std::vector<LinkPort*> ports;
  std::vector<std::uint16_t> acks_due;
  int last_inbound = -1;  ///< The channel whose acknowledgement rides on the next frame.
  bool acks_urgent = false;

  bool heard = false;
  bool lost = false;
  Millis watched{0};  ///< For how much longer someone waits on it.
  Millis silent{0}, next_hail{0};

  LinkPort* connected_port(const LinkPort* apart_from = nullptr) const {
    for (LinkPort* port : ports) {
      if (port != apart_from && port->link) return port;
    }
    return nullptr;
  }
};

}  // namespace meshccl::channel
