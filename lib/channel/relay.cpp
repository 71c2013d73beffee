#include "lib/channel/relay.hpp"

namespace meshccl::channel {

LinkEnd* Relay::next_link(FrameHeader& header, Rank from) {
  if (header.destination == setup_.self || header.destination >= setup_.network->ranks())
    return nullptr;
  // Ranks whose pictures of the links differ can pass a frame back and forth.
  if (header.hops >= setup_.network->ranks() + header.route.size()) return nullptr;
  const std::size_t named = header.hops < header.route.size() ? header.route[header.hops] : 0;
  LinkEnd* end = named > 0 && named <= links_.ends().size() ? &links_.ends()[named - 1] : nullptr;
  if (end == nullptr || !routes_.usable(end->id)) {
    end = links_.toward(header.destination);
    header.route = {};
  }
  // A ping may have come this way on purpose, to keep off the shortest path.
  if (end != nullptr && end->peer == from &&
      (header.kind == RankPing::kKind || header.kind == RankPong::kKind)) {
    end = links_.in_turn(header.hops, from);
  }
  return end;
}

void Relay::forward(Lane lane, FrameHeader header, const std::byte* payload, Rank from,
                    RelaySlots* slots) {
  LinkEnd* const end = next_link(header, from);
  if (end == nullptr && slots != nullptr) slots->give_back(payload);
  if (end == nullptr) return;
  ++header.hops;
  ++end->counters.frames_relayed;
  saw_bulk_ |= lane == Lane::Bulk;
  if (header.kind >= kFirstChannelKind) idle_ = Millis{0};
  sender_.send_once(*end, lane, header, payload, slots, slots ? slots->pass_to(payload, *end) : 0);
}

void Relay::send_reports(Rank neighbour, std::span<const Report> reports) {
  constexpr std::size_t kPerFrame = transport::kMaxPayloadBytes / sizeof(Report);
  LinkEnd* const end = links_.connected_to(neighbour);
  for (std::size_t at = 0; end != nullptr && at < reports.size(); at += kPerFrame) {
    const auto bytes = std::as_bytes(reports.subspan(at, std::min(reports.size() - at, kPerFrame)));
    sender_.send_once(*end, Lane::Small, make_header(Reports{}, bytes.size()), bytes.data());
  }
}

}  // namespace meshccl::channel
