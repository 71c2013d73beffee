#include "lib/channel/receiver.hpp"

namespace meshccl::channel {

// A receiver acknowledges unasked once the sender holds about this much for it, counting each
// frame as a page more than its payload.
constexpr std::uint32_t kAckAfterBytes = 512 << 10, kFrameWeight = 4 << 10;

inline Receiver::Inbound& Receiver::inbound_of(const FrameHeader& header) {
  std::vector<Inbound>& channels = sources_[header.source].channels;
  if (header.channel >= channels.size()) channels.resize(header.channel + 1);
  return channels[header.channel];
}

// Only a frame that is sure to be accepted gets a place, and only one link at a time places the
// frames of a channel. So no duplicate can write to memory that has gone back to the caller.
std::byte* Receiver::place(LinkEnd& end, const FrameHeader& header) {
  if (header.kind < kFirstChannelKind || !is_for_here(header)) return nullptr;
  if (header.length == 0 || (header.flags & kUnsequenced) != 0) return nullptr;
  Inbound& inbound = inbound_of(header);
  if (header.sequence != inbound.expected + inbound.placed) return nullptr;
  if (inbound.placer != nullptr && inbound.placer != &end) return nullptr;
  const Place place = handler_.place(header);
  if (place.data == nullptr) return nullptr;
  inbound.placer = &end;
  ++inbound.placed;
  placements_.push_back({place, &end, header.source, header.channel});
  return place.data;
}

bool Receiver::is_placed(const std::byte* payload) const {
  return std::any_of(placements_.begin(), placements_.end(),
                     [&](const Placement& each) { return each.place.data == payload; });
}

void Receiver::revoke(const std::function<bool(const Placement&)>& match) {
  for (;;) {
    const auto found = std::find_if(placements_.begin(), placements_.end(), match);
    if (found == placements_.end()) return;
    LinkEnd* const end = found->end;
    if (end->link() != nullptr) end->link()->revoke();
    std::erase_if(placements_, [&](const Placement& each) {
      if (each.end != end) return false;
      Inbound& inbound = sources_[each.source].channels[each.channel];
      inbound.placer = nullptr;
      inbound.placed = 0;
      return true;
    });
  }
}

void Receiver::receive(const FrameHeader& header, const std::byte* payload) {
  if ((header.flags & kUnsequenced) != 0) return handler_.deliver(header, payload);
  Inbound& inbound = inbound_of(header);
  inbound.owed_bytes += header.length + kFrameWeight;
  const bool is_next = header.sequence == inbound.expected;
  if (!is_next || (header.flags & kAckNow) != 0 || inbound.owed_bytes >= kAckAfterBytes) {
    urgent_.push_back(header.source);
  }
  if (!is_next) return;

  if (inbound.placer != nullptr) {
    const auto own = std::find_if(placements_.begin(), placements_.end(), [&](const auto& each) {
      return each.source == header.source && each.channel == header.channel;
    });
    if (own->place.data == payload) {
      placements_.erase(own);
      if (--inbound.placed == 0) inbound.placer = nullptr;
    } else {
      // A resent copy has overtaken the frame that another link is still writing into place.
      revoke([end = inbound.placer](const Placement& each) { return each.end == end; });
    }
  }
  ++inbound.expected;
  sources_[header.source].latest = header.channel;
  handler_.deliver(header, payload);
}

std::optional<FrameHeader> Receiver::check(const FrameHeader& header) {
  const auto asked = fields_of<GapCheck>(header);
  Inbound& inbound = inbound_of(header);
  if (!precedes(inbound.expected, asked.next_sequence)) {
    inbound.owed_bytes += kFrameWeight;
    urgent_.push_back(header.source);
    return std::nullopt;
  }
  FrameHeader gap = make_header(Gap{asked.rewinds});
  add_ack(header.source, header.channel, gap);
  return gap;
}

std::span<const Ack> Receiver::take_acks(Rank source) {
  constexpr std::size_t kPerFrame = transport::kMaxPayloadBytes / sizeof(Ack);
  std::vector<Inbound>& channels = sources_[source].channels;
  acks_.clear();
  for (std::uint32_t id = 0; id < channels.size() && acks_.size() < kPerFrame; ++id) {
    if (std::exchange(channels[id].owed_bytes, 0) > 0) acks_.push_back({id, channels[id].expected});
  }
  return acks_;
}

}  // namespace meshccl::channel
