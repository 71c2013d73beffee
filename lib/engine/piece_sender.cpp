#include "lib/engine/piece_sender.hpp"

namespace meshccl::engine {
namespace {

// This keeps a relayed route full.
constexpr std::size_t kPiecesInFlightPerStripe = 16;

}  // namespace

bool PieceSender::advance(PlanCache& plans, const Loopback& loopback) {
  const Arguments& call = send_.arguments;
  const bool to_self = call.peer == members_.self();
  if (stripes_.empty()) {
    stripes_ = to_self ? std::vector<Stripe>(1) : plans.stripes(call);
    loads_.resize(stripes_.size());
  }
  const std::size_t end =
      std::min(pieces_.count, arrived_ + kPiecesInFlightPerStripe * stripes_.size());
  while (sent_ < end) {
    const std::size_t index = sent_++;
    const std::byte* payload = call.input + index * pieces_.each;
    FrameHeader header =
        channel::make_header(Piece{members_.id(), offer_, index}, pieces_.bytes_in(index));
    header.flags = channel::kAckNow;
    if (to_self) {
      loopback(header, payload);
      on_returned(0);
    } else {
      members_.endpoint().lend(choose_stripe(), header, payload, *this, 0,
                               activity_.next_priority());
    }
  }
  return std::exchange(reported_, arrived_) != arrived_;
}

// Picks the stripe that would be through with one more piece first.
channel::Channel& PieceSender::choose_stripe() {
  const auto finish = [&](std::size_t i) {
    return double(loads_[i] + 1) / double(stripes_[i].speed);
  };
  std::size_t best = 0;
  for (std::size_t i = 1; i < stripes_.size(); ++i) {
    if (finish(i) < finish(best)) best = i;
  }
  ++loads_[best];
  return *stripes_[best].channel;
}

void PieceSender::on_returned(std::uint32_t /*piece*/) {
  ++arrived_;
  activity_.schedule(members_.id());
}

}  // namespace meshccl::engine
