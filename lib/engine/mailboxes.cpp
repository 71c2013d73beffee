#include "lib/engine/mailboxes.hpp"

#include <fmt/format.h>

#include "algorithms/names.hpp"
#include "lib/os/copy.hpp"

namespace meshccl::engine {
namespace {

// Larger sends are offered.
constexpr std::size_t kMaxMessageBytes = 64 << 10;
// Further accepted sends to one member wait their turn, which bounds the work of one advance().
constexpr int kMaxSendsMoving = 16;
// A rank that has not made the group yet keeps only so much for it, so the members share this many
// offers to it. Their later sends wait until it has answered.
constexpr int kMaxOffersUnanswered = 16'384;

template <class Queues>
auto first_in(Queues& queues, const typename Queues::key_type& key) {
  const auto first = queues.lower_bound(key);
  return first != queues.end() && first->first == key ? first : queues.end();
}

auto queue_of(const Arguments& call) {
  return std::pair(call.collective, std::pair(call.tag, call.peer));
}

}  // namespace

// A receiver holds this weight of one member's unmatched messages. Past it, even small sends are
// offered, which cannot deadlock as waiting for room could.
std::size_t Mailboxes::capacity() const { return std::min(1 << 20, (16 << 20) / members_.size()); }

template <class Fields>
void Mailboxes::post(int member, const Fields& fields, std::span<const std::byte> payload) {
  if (member != members_.self()) return members_.send(member, fields, payload);
  deliver(channel::make_header(fields, payload.size()), member, payload.data());
}

void Mailboxes::submit(Operation& operation) {
  const auto queue = queue_of(operation.arguments);
  if (operation.blockers == 0 && !held_.contains(queue)) return start(operation);
  held_.emplace(queue, &operation);
}

void Mailboxes::resume(const Operation& operation) {
  for (;;) {
    const auto first = first_in(held_, queue_of(operation.arguments));
    if (first == held_.end() || first->second->blockers > 0) return;
    start(*held_.extract(first).mapped());
  }
}

void Mailboxes::start(Operation& operation) {
  operation.stage = Operation::Stage::Waiting;
  if (operation.arguments.collective == Collective::Send) return start_send(operation);
  const Address address{operation.arguments.tag, operation.arguments.peer};
  const auto sent = first_in(unmatched_sends_, address);
  if (sent == unmatched_sends_.end()) {
    unmatched_receives_.emplace(address, &operation);
    return;
  }
  const auto taken = unmatched_sends_.extract(sent);
  match(operation, taken.mapped().header, taken.mapped().payload.get());
}

void Mailboxes::start_send(Operation& send) {
  const Arguments& call = send.arguments;
  Room& room = room_[call.peer];
  if (!room.has_group && room.offers >= kMaxOffersUnanswered / members_.size()) {
    deferred_.emplace(call.peer, &send);
    return;
  }
  const Envelope envelope{members_.id(), call.count, call.tag, std::uint32_t(call.type)};
  const std::size_t weight = call.input_bytes + kKeptFrameOverhead;
  if (call.input_bytes > kMaxMessageBytes || room.used + weight > capacity()) {
    room.offers += room.has_group ? 0 : 1;
    offered_[{call.peer, next_offer_}] = &send;
    return post(call.peer, Offer{envelope, next_offer_++});
  }
  room.used += weight;
  post(call.peer, Message{envelope}, {call.input, call.input_bytes});
  outstanding_.finish(send);
}

void Mailboxes::note_has_group(int member) {
  if (std::exchange(room_[member].has_group, true)) return;
  for (auto send = first_in(deferred_, member); send != deferred_.end();
       send = first_in(deferred_, member)) {
    start_send(*deferred_.extract(send).mapped());
  }
}

void Mailboxes::deliver(const FrameHeader& header, int member, const std::byte* payload) {
  note_has_group(member);
  if (header.kind == Accept::kKind) return take_accept(fields_of<Accept>(header), member);
  if (header.kind == Piece::kKind) return take_piece(header, member, payload);
  if (header.kind == Consumed::kKind) {
    std::size_t& used = room_[member].used;
    used -= std::min<std::size_t>(used, fields_of<Consumed>(header).weight);
    return;
  }
  const Address address{fields_of<Envelope>(header).tag, member};
  const auto receive = first_in(unmatched_receives_, address);
  if (receive != unmatched_receives_.end()) {
    return match(*unmatched_receives_.extract(receive).mapped(), header, payload);
  }
  unmatched_sends_.emplace(
      address, EarlyFrame{header, members_.endpoint().pool().copy(payload, header.length)});
}

void Mailboxes::match(Operation& receive, const FrameHeader& header, const std::byte* payload) {
  const Arguments& call = receive.arguments;
  const auto sent = fields_of<Envelope>(header);
  const auto type = static_cast<DataType>(sent.type);
  if (type != call.type || (call.at_most ? sent.count > call.count : sent.count != call.count)) {
    throw Error(ErrorCode::InvalidUsage,
                fmt::format("rank {} sends {} {}, but on rank {} it meets a {}; make the two match",
                            call.peer, sent.count, size_of(type) > 0 ? name_of(type) : "elements",
                            members_.self(), receive.describe()));
  }
  receive.received = sent.count;
  const std::size_t bytes = sent.count * size_of(type);
  if (header.kind == Offer::kKind) {
    const std::uint64_t offer = fields_of<Offer>(header).number;
    receive.stage = Operation::Stage::Moving;
    receive.note_moved();
    if (bytes == 0) {
      outstanding_.finish(receive);
    } else if (receiving_.insert({{call.peer, offer}, {&receive, Pieces(bytes)}}).second) {
      activity_.count_bulk(1);
    }
    return post(call.peer, Accept{members_.id(), offer});
  }
  if (header.length != bytes) members_.refuse_frame(call.peer);
  os::copy_payload(call.output, payload, bytes);
  outstanding_.finish(receive);
  std::size_t& freed = room_[call.peer].freed;
  freed += bytes + kKeptFrameOverhead;
  if (freed >= capacity() / 2) post(call.peer, Consumed{members_.id(), std::exchange(freed, 0)});
}

void Mailboxes::take_accept(const Accept& accept, int member) {
  const auto offered = offered_.extract({member, accept.offer});
  if (offered.empty()) members_.refuse_frame(member);
  Operation& send = *offered.mapped();
  send.stage = Operation::Stage::Moving;
  send.note_moved();
  sending_[member].emplace_back(send, accept.offer, members_, activity_);
  activity_.count_bulk(1);
  activity_.schedule(members_.id());
}

void Mailboxes::advance(PlanCache& plans) {
  const PieceSender::Loopback loopback = [this](const FrameHeader& header, const std::byte* data) {
    take_piece(header, members_.self(), data);
  };
  for (auto entry = sending_.begin(); entry != sending_.end();) {
    std::list<PieceSender>& senders = entry->second;
    auto sender = senders.begin();
    for (int turn = 0; turn < kMaxSendsMoving && sender != senders.end(); ++turn) {
      if (sender->advance(plans, loopback)) flowing_.set(entry->first);
      if (!sender->is_complete()) {
        ++sender;
        continue;
      }
      outstanding_.finish(sender->operation());
      sender = senders.erase(sender);
      activity_.count_bulk(-1);
      activity_.schedule(members_.id());
    }
    entry = senders.empty() ? sending_.erase(entry) : std::next(entry);
  }
}

std::byte* Mailboxes::place(const FrameHeader& header, int member) {
  const auto piece = fields_of<Piece>(header);
  const auto found = receiving_.find({member, piece.offer});
  if (found == receiving_.end()) return nullptr;
  const Pieces& pieces = found->second.pieces;
  if (piece.index >= pieces.count || header.length != pieces.bytes_in(piece.index)) return nullptr;
  return found->second.operation->arguments.output + piece.index * pieces.each;
}

void Mailboxes::take_piece(const FrameHeader& header, int member, const std::byte* payload) {
  std::byte* home = place(header, member);
  if (home == nullptr) members_.refuse_frame(member);
  if (home != payload) os::copy_payload(home, payload, header.length);
  const auto entry = receiving_.find({member, fields_of<Piece>(header).offer});
  AcceptedReceive& receive = entry->second;
  flowing_.set(member);
  if (++receive.arrived < receive.pieces.count) return;
  outstanding_.finish(*receive.operation);
  receiving_.erase(entry);
  activity_.count_bulk(-1);
}

int Mailboxes::probe(std::uint32_t tag) const {
  const auto first = unmatched_sends_.lower_bound({tag, 0});
  return first != unmatched_sends_.end() && first->first.first == tag ? first->first.second : -1;
}

void Mailboxes::stop() {
  for (const auto& entry : sending_) {
    for (const PieceSender& sender : entry.second) {
      if (sender.has_lent()) members_.endpoint().disown(sender);
      activity_.count_bulk(-1);
    }
  }
  activity_.count_bulk(-static_cast<int>(receiving_.size()));
  held_.clear();
  deferred_.clear();
  unmatched_sends_.clear();
  unmatched_receives_.clear();
  offered_.clear();
  sending_.clear();
  receiving_.clear();
}

}  // namespace meshccl::engine
