#include "lib/runtime/channel_mail.hpp"

namespace meshccl::runtime {

void ChannelMail::send(std::span<const Rank> ranks, std::string_view text) {
  const Driver::Visit visit(driver_);
  channel::Endpoint& endpoint = engine_.endpoint();
  do {
    const std::string_view piece = text.substr(0, transport::kMaxPayloadBytes);
    text.remove_prefix(piece.size());
    for (const Rank rank : ranks) {
      if (!endpoint.routes().is_away(rank)) endpoint.send_to(rank, Frame{{}, text.size()}, piece);
    }
  } while (!text.empty());
}

std::vector<Rank> ChannelMail::present() {
  const Driver::Visit visit(driver_);
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < engine_.endpoint().network().ranks(); ++rank) {
    if (!engine_.endpoint().routes().is_away(rank)) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<Mail::Letter> ChannelMail::take() {
  waker_.clear();
  const Driver::Visit visit(driver_);
  return std::exchange(arrived_, {});
}

void ChannelMail::deliver(const transport::FrameHeader& header, const std::byte* payload) {
  begun_[header.source].append(reinterpret_cast<const char*>(payload), header.length);
  if (channel::fields_of<Frame>(header).bytes_to_follow > 0) return;
  arrived_.push_back({header.source, std::move(begun_.extract(header.source).mapped())});
  waker_.wake();
}

}  // namespace meshccl::runtime
