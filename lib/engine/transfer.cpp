#include "lib/engine/transfer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "algorithms/names.hpp"
#include "lib/engine/engine.hpp"
#include "lib/os/copy.hpp"

namespace meshccl::engine {
namespace {

// What a receiver holds of one member's unmatched messages. Past it, even small sends are offered,
// which cannot deadlock as waiting for credit could.
std::size_t mailbox_bytes(const Group& group) {
  return std::min(1 << 20, (16 << 20) / group.size());
}
// A message weighs this much more than its payload, so that empty ones are bounded too.
constexpr std::size_t kMessageOverhead = 256;
// Enough pieces that a relayed route's pipeline fills quickly, and enough in flight to keep it so.
constexpr std::size_t kPiecesPerSend = 128;
constexpr std::size_t kSmallestPiece = 32 << 10;
constexpr std::uint32_t kPiecesInFlightPerStripe = 16;

std::uint64_t label_of(const Arguments& arguments) {
  return std::uint64_t{arguments.tag} << 32 | static_cast<std::uint64_t>(arguments.type);
}

bool has_tag(const transport::FrameHeader& header, std::uint32_t tag) {
  return header.signature >> 32 == tag;
}

}  // namespace

bool Mailbox::holds(std::uint32_t tag) const {
  return std::any_of(unmatched.begin(), unmatched.end(),
                     [&](const EarlyFrame& early) { return has_tag(early.header, tag); });
}

Mailbox& Transfer::mailbox() const { return group->mailbox(arguments.peer); }

Transfer* Transfer::find(Mailbox& mailbox, Collective side, std::uint32_t offer) {
  for (Transfer* transfer : mailbox.moving) {
    if (transfer->arguments.collective == side && transfer->offer_ == offer) return transfer;
  }
  return nullptr;
}

void Transfer::deliver(Group& group, int member, const transport::FrameHeader& header,
                       const std::byte* payload) {
  Mailbox& mailbox = group.mailbox(member);
  const FrameKind kind = kind_of(header);
  if (kind == FrameKind::Consumed) {
    mailbox.lent -= std::min<std::size_t>(mailbox.lent, header.count);
  } else if (kind == FrameKind::Accept) {
    Transfer* send = find(mailbox, Collective::Send, header.operation);
    if (send == nullptr) return group.fail_on_frame(member);
    send->accepted_ = true;
    send->engine_.schedule(*send);
  } else if (kind == FrameKind::Piece) {
    Transfer* receive = find(mailbox, Collective::Receive, header.operation);
    if (receive == nullptr) return group.fail_on_frame(member);
    receive->receive_piece(header, payload);
  } else {
    const auto receive =
        std::find_if(mailbox.posted.begin(), mailbox.posted.end(),
                     [&](Transfer* t) { return has_tag(header, t->arguments.tag); });
    if (receive == mailbox.posted.end()) {
      mailbox.unmatched.push_back(group.keep(header, payload));
      return;
    }
    Transfer* matched = *receive;
    mailbox.posted.erase(receive);
    matched->match(header, payload);
  }
}

std::byte* Transfer::place(Group& group, int member, const transport::FrameHeader& header) {
  const Transfer* receive = find(group.mailbox(member), Collective::Receive, header.operation);
  return receive == nullptr ? nullptr : receive->home_of(header);
}

void Transfer::start() {
  accepted_ = false;
  pieces_ = sent_ = arrived_ = 0;
  if (arguments.collective == Collective::Send) return start_send();
  auto& unmatched = mailbox().unmatched;
  const auto found = std::find_if(unmatched.begin(), unmatched.end(), [&](const EarlyFrame& early) {
    return has_tag(early.header, arguments.tag);
  });
  if (found == unmatched.end()) return mailbox().posted.push_back(this);
  const EarlyFrame early = std::move(*found);
  unmatched.erase(found);
  match(early.header, early.payload.get());
}

void Transfer::start_send() {
  Mailbox& box = mailbox();
  const std::size_t weight = arguments.input_bytes + kMessageOverhead;
  const bool whole =
      arguments.input_bytes <= kMaxMessageBytes && box.lent + weight <= mailbox_bytes(*group);
  transport::FrameHeader header = group->header(whole ? FrameKind::Message : FrameKind::Offer);
  header.signature = label_of(arguments);
  header.count = arguments.count;
  if (whole) {
    box.lent += weight;
    header.length = static_cast<std::uint32_t>(arguments.input_bytes);
    accepted_ = true;
    engine_.schedule(*this);
  } else {
    header.operation = offer_ = box.next_offer++;
    divide(arguments.input_bytes);
    box.moving.push_back(this);
  }
  group->send(arguments.peer, header, arguments.input);
}

void Transfer::match(const transport::FrameHeader& header, const std::byte* payload) {
  const bool fits =
      arguments.at_most ? header.count <= arguments.count : header.count == arguments.count;
  if (header.signature != label_of(arguments) || !fits) {
    const auto type = static_cast<DataType>(header.signature & 255);
    return group->fail(
        ErrorCode::InvalidUsage,
        fmt::format("rank {} sends {} {}, but on rank {} it meets a {}; make the two match",
                    arguments.peer, header.count, size_of(type) > 0 ? name_of(type) : "elements",
                    group->rank(), describe()));
  }
  received = header.count;
  accepted_ = true;
  const std::size_t bytes = header.count * size_of(arguments.type);
  Mailbox& box = mailbox();
  if (kind_of(header) == FrameKind::Message) {
    if (header.length != bytes) return group->fail_on_frame(arguments.peer);
    os::copy_payload(arguments.output, payload, bytes);
    engine_.schedule(*this);
    if ((box.consumed += bytes + kMessageOverhead) < mailbox_bytes(*group) / 2) return;
    transport::FrameHeader consumed = group->header(FrameKind::Consumed);
    consumed.count = std::exchange(box.consumed, 0);
    return group->send(arguments.peer, consumed);
  }
  offer_ = header.operation;
  divide(bytes);
  box.moving.push_back(this);
  engine_.schedule(*this);
  transport::FrameHeader accept = group->header(FrameKind::Accept);
  accept.operation = offer_;
  group->send(arguments.peer, accept);
}

void Transfer::divide(std::size_t bytes) {
  bytes_ = bytes;
  piece_bytes_ = std::clamp(std::bit_ceil(bytes / kPiecesPerSend), kSmallestPiece,
                            transport::kMaxPayloadBytes);
  pieces_ = static_cast<std::uint32_t>((bytes + piece_bytes_ - 1) / piece_bytes_);
  loads_.assign(std::max<std::size_t>(stripes.size(), 1), 0);
}

std::size_t Transfer::bytes_in(std::uint32_t piece) const {
  return std::min(piece_bytes_, bytes_ - piece * piece_bytes_);
}

std::byte* Transfer::home_of(const transport::FrameHeader& piece) const {
  if (piece.tile >= pieces_ || piece.length != bytes_in(piece.tile)) return nullptr;
  return arguments.output + piece.tile * piece_bytes_;
}

void Transfer::receive_piece(const transport::FrameHeader& header, const std::byte* payload) {
  std::byte* home = home_of(header);
  if (home == nullptr || arrived_ == pieces_) return group->fail_on_frame(arguments.peer);
  if (home != payload) os::copy_payload(home, payload, header.length);
  on_returned(header.tile);
}

void Transfer::on_returned(std::uint32_t /*piece*/) {
  moved();
  ++arrived_;
  engine_.schedule(*this);
}

void Transfer::advance() {
  if (arrived_ == pieces_) return group->finish(*this);
  if (arguments.collective == Collective::Receive) return;

  const auto limit = arrived_ + kPiecesInFlightPerStripe * loads_.size();
  while (!done() && sent_ < pieces_ && sent_ < limit) {
    transport::FrameHeader header = group->header(FrameKind::Piece);
    header.operation = offer_;
    header.tile = sent_++;
    header.length = static_cast<std::uint32_t>(bytes_in(header.tile));
    header.flags = channel::kAckNow;
    const std::byte* payload = arguments.input + header.tile * piece_bytes_;
    if (arguments.peer == group->rank()) {
      on_returned(header.tile);
      group->send(arguments.peer, header, payload);
      continue;
    }
    if (stripes.empty()) {
      stripes.push_back(
          {&engine_.mesh().channel(group->members()[arguments.peer], transport::Lane::Bulk), 1});
    }
    // The stripe that would be through with it first.
    std::size_t best = 0;
    for (std::size_t i = 1; i < stripes.size(); ++i) {
      if ((loads_[i] + 1.0) * double(stripes[best].speed) <
          (loads_[best] + 1.0) * double(stripes[i].speed)) {
        best = i;
      }
    }
    ++loads_[best];
    engine_.mesh().lend(*stripes[best].channel, header, payload, *this, header.tile,
                        engine_.next_priority());
  }
}

void Transfer::clear() {
  stripes.clear();
  if (!started) return;
  std::erase(mailbox().moving, this);
  if (!accepted_) std::erase(mailbox().posted, this);
}

// Once matched, the peer cannot leave without finishing its part or failing the group.
MemberSet Transfer::awaited() const {
  return MemberSet().set(arguments.peer, started && !accepted_);
}

std::string Transfer::describe() const {
  const bool sends = arguments.collective == Collective::Send;
  return fmt::format("{} of {}{} {} {} rank {} with tag {}", sends ? "send" : "receive",
                     arguments.at_most ? "at most " : "", arguments.count, name_of(arguments.type),
                     sends ? "to" : "from", arguments.peer, arguments.tag);
}

}  // namespace meshccl::engine
