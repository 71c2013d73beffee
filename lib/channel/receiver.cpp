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
  if (header.kind < kFirstChannelKind || header.length == 0) return nullptr;
  if (header.destination != self_) return place_relayed(end, header);
  if (!is_for_here(header) || (header.flags & kUnsequenced) != 0) return nullptr;
  std::uint32_t next = inbound_of(header).expected;
  for (const Placement& each : placements_) {
    if (each.is_for(header) && each.end != &end) return nullptr;
    if (each.is_for(header)) ++next;
  }
  const Place place = header.sequence == next ? handler_.place(header) : Place{};
  if (place.data != nullptr)
    placements_.push_back({place, &end, header.source, header.channel, header.length});
  return place.data;
}

std::byte* Receiver::place_relayed(LinkEnd& end, const FrameHeader& header) {
  if (slots_ == nullptr || !end.link()->traits().writes_remotely) return nullptr;
  if (!end.with_workers) slots_->reclaim();
  std::byte* const data = slots_->take();
  if (data != nullptr) placements_.push_back({{data}, &end, Routes::kNoRank, 0, header.length});
  return data;
}

bool Receiver::take_relayed(const std::byte* payload) {
  return std::erase_if(placements_, [&](const Placement& each) {
           return each.place.data == payload && each.source == Routes::kNoRank;
         }) > 0;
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
      // The link drops such a frame, so it must not be waited for.
      end->meter.note_frame(sizeof(FrameHeader) + each.length);
      if (each.source == Routes::kNoRank) slots_->give_back(each.place.data);
      return true;
    });
  }
}

bool Receiver::receive(const FrameHeader& header, const std::byte* payload) {
  if ((header.flags & kUnsequenced) != 0) {
    handler_.deliver(header, payload);
    return false;
  }
  Inbound& inbound = inbound_of(header);
  inbound.owed_bytes += header.length + kFrameWeight;
  if (header.sequence != inbound.expected) return true;
  for (auto each = placements_.begin(); each != placements_.end(); ++each) {
    if (!each->is_for(header)) continue;
    // If the payload is elsewhere, a resent copy has overtaken the frame that is being placed.
    const auto is_on_link = [end = each->end](const Placement& other) { return other.end == end; };
    each->place.data == payload ? void(placements_.erase(each)) : revoke(is_on_link);
    break;
  }
  ++inbound.expected;
  sources_[header.source].latest = header.channel;
  handler_.deliver(header, payload);
  return (header.flags & kAckNow) != 0 || inbound.owed_bytes >= kAckAfterBytes;
}

FrameHeader Receiver::check(const FrameHeader& header) {
  const auto asked = fields_of<GapCheck>(header);
  const bool has_gap = precedes(inbound_of(header).expected, asked.next_sequence);
  FrameHeader answer = has_gap ? make_header(Gap{asked.rewinds}) : make_header(Acks{});
  add_ack(header.source, header.channel, answer);
  return answer;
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
