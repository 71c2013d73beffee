// The receiving ends of all channels. It accepts each frame once and in order, lets links write
// payloads into place, and keeps count of the acknowledgements that it owes.
#pragma once

#include "lib/channel/relay_slots.hpp"
#include "lib/channel/routes.hpp"

namespace meshccl::channel {

class Receiver {
 public:
  /// A payload that a link is writing into place.
  struct Placement {
    Place place;
    LinkEnd* end;
    Rank source;  ///< It is kNoRank for a frame that is only relayed.
    std::uint16_t channel;
    std::uint32_t length;

    bool is_for(const FrameHeader& h) const { return source == h.source && channel == h.channel; }
  };

  /// With no `slots`, frames for other ranks get no place.
  Receiver(const Setup& setup, const Routes& routes, FrameHandler& handler, RelaySlots* slots = {})
      : self_(setup.self),
        routes_(routes),
        handler_(handler),
        slots_(slots),
        sources_(setup.network->ranks()) {}

  /// Whether a routed frame is for this rank, and from another that lives.
  bool is_for_here(const FrameHeader& header) const {
    return header.destination == self_ && header.source != self_ &&
           header.source < sources_.size() && !routes_.is_dead(header.source);
  }

  /// Says where `end` may write the payload of a frame, or returns null.
  std::byte* place(LinkEnd& end, const FrameHeader& header);
  bool is_placed(const std::byte* payload) const;
  /// Whether the payload of a frame to relay lies in a slot, which the caller then holds.
  bool take_relayed(const std::byte* payload);
  /// Takes back the places that match, and with them all others of the same links.
  void revoke(const std::function<bool(const Placement&)>& match);

  /// Hands a channel's frame to the handler if it is the next one, and otherwise drops it. Returns
  /// whether the acknowledgement should go at once, and not wait for a tick or a frame to ride on.
  bool receive(const FrameHeader& header, const std::byte* payload);
  /// Returns the answer to a GapCheck: a Gap, or else Acks with only the header's acknowledgement.
  FrameHeader check(const FrameHeader& header);

  /// Makes a frame for `peer` acknowledge the channel on which that rank last sent.
  void add_latest_ack(Rank peer, FrameHeader& header) {
    if (sources_[peer].latest >= 0) add_ack(peer, sources_[peer].latest, header);
  }
  /// Returns the acknowledgements owed to a rank. They are valid until the next call.
  std::span<const Ack> take_acks(Rank source);

 private:
  struct Inbound {
    std::uint32_t expected = 0;
    std::uint32_t owed_bytes = 0;  ///< About this much is held by the sender, unacknowledged.
  };
  struct Source {
    std::vector<Inbound> channels;  ///< By the sender's number for them.
    int latest = -1;
  };

  std::byte* place_relayed(LinkEnd& end, const FrameHeader& header);
  Inbound& inbound_of(const FrameHeader& header);
  void add_ack(Rank source, std::uint16_t channel, FrameHeader& header) {
    Inbound& inbound = sources_[source].channels[channel];
    header.flags |= kHasAck;
    header.ack_channel = channel;
    header.ack = inbound.expected;
    inbound.owed_bytes = 0;
  }

  const Rank self_;
  const Routes& routes_;
  FrameHandler& handler_;
  RelaySlots* const slots_;
  std::vector<Source> sources_;
  std::vector<Placement> placements_;  ///< The oldest is first.
  std::vector<Ack> acks_;
};

}  // namespace meshccl::channel
