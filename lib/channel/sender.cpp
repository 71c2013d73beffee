#include "lib/channel/sender.hpp"

#include <meshccl/error.hpp>

namespace meshccl::channel {

// A relay never refuses a frame, so its memory is bounded here: the ranks share this allowance for
// bulk frames that cross one.
constexpr std::size_t kRelayBytes = 24 << 20;

struct Channel {
  Rank peer;
  std::uint16_t id;
  Lane lane;
  Route planned;

  Sender::Queue* queue = nullptr;  ///< It is null while the peer cannot be reached.
  std::array<std::uint16_t, 4> route{};
  bool direct = false;  ///< The first link ends at the peer.
  bool listed = false;  ///< It is in its queue's `channels`.

  /// First come the frames that are unacknowledged, and from `next` on those that are to go out.
  Sender::Frames frames = {};
  Sender::Frames::iterator next = frames.end();
  std::uint32_t next_sequence = 0, rewinds = 0;
  Millis waited{0}, next_check{0};  ///< They count from the last acknowledgement or rewind.

  bool has_waiting() const { return next != frames.end(); }
  bool has_unacknowledged() const { return !frames.empty() && frames.front().offered; }
  bool is_relayed_bulk() const { return !direct && lane == Lane::Bulk; }
  void number(FrameHeader& header) {
    const bool is_safe = direct && queue->end.is_lossless() && next == frames.begin();
    header.flags |= is_safe ? kUnsequenced : 0;
    header.sequence = is_safe ? next_sequence : next_sequence++;
  }
};

Sender::Sender(const Setup& setup, const Routes& routes, Links& links, Receiver& receiver)
    : setup_(setup), routes_(routes), links_(links), receiver_(receiver) {
  channels_to_.resize(setup.network->ranks());
  queues_.reserve(2 * (links.ends().size() + kMostAddedLinks));
  add_queues();
}

void Sender::add_queues() {
  for (LinkEnd& end : links_.ends().subspan(queues_.size() / 2)) {
    for (const Lane lane : transport::kLanes) queues_.push_back({end, lane});
  }
}

Sender::~Sender() = default;

// A payload that has no lender is copied.
[[gnu::always_inline]] inline Sender::Frame& Sender::insert(Frames& frames, Frames::iterator before,
                                                            const FrameHeader& header,
                                                            const std::byte* payload,
                                                            Lender* lender) {
  if (spare_.empty()) spare_.emplace_back();
  Frame& frame = spare_.front();
  frames.splice(before, spare_, spare_.begin());
  frame.header = header;
  frame.lender = lender;
  frame.offered = false;
  if (lender != nullptr) {
    frame.payload = payload;
  } else if (header.length <= frame.tiny_copy.size()) {
    frame.payload = frame.tiny_copy.data();
    os::copy_payload(frame.tiny_copy.data(), payload, header.length);
  } else {
    frame.payload = (frame.copy = pool_.copy(payload, header.length)).get();
  }
  return frame;
}

// Ends a frame that has arrived, or never will.
[[gnu::always_inline]] inline void Sender::finish(Frames& frames, Frames::iterator frame) {
  if (std::exchange(frame->relayed, false)) relayed_bytes_ -= frame->header.length;
  if (frame->lender != nullptr) frame->lender->on_returned(frame->token);
  frame->copy.reset();
  spare_.splice(spare_.begin(), frames, frame);
}

Channel& Sender::channel(Rank peer, Lane lane, const Route& route) {
  std::vector<Channel*>& known = channels_to_[peer];
  for (Channel* channel : known) {
    if (channel->lane == lane && channel->planned == route) return *channel;
  }
  if (known.size() > UINT16_MAX) {
    throw Error(ErrorCode::Internal, "more than 65536 routes to one rank; restart the job");
  }
  channels_.emplace_back(new Channel{peer, std::uint16_t(known.size()), lane, route});
  choose_route(*known.emplace_back(channels_.back().get()));
  return *known.back();
}

inline void Sender::address(const Channel& channel, FrameHeader& header) {
  header.source = static_cast<std::uint8_t>(setup_.self);
  header.destination = static_cast<std::uint8_t>(channel.peer);
  header.channel = channel.id;
  header.route = channel.route;
  // A bulk frame may queue for long, so an acknowledgement on it would come late.
  if (channel.lane == Lane::Small) receiver_.add_latest_ack(channel.peer, header);
}

void Sender::send(Channel& channel, FrameHeader& header, const std::byte* payload) {
  header.flags = 0;
  Queue* const queue = channel.queue;
  if (queue == nullptr || !queue->end.link() || !queue->is_clear() || !queue->channels.empty()) {
    return lend(channel, header, payload, nullptr, 0, next_priority_++);
  }
  // The frame leaves before it is copied, which keeps the copy off the critical path.
  channel.number(header);
  address(channel, header);
  const bool taken = queue->end.send(channel.lane, header, payload);
  if (taken && (header.flags & kUnsequenced) != 0) return;
  insert(channel.frames, channel.next, header, payload).offered = true;
  if (taken) return;
  --channel.next;
  queue->begun = &channel;
  backlog_ = refused_ = true;
}

void Sender::lend(Channel& channel, const FrameHeader& header, const std::byte* payload,
                  Lender* lender, std::uint32_t token, std::uint64_t priority) {
  const auto stays_ahead = [&](Frame& each) { return each.offered || each.priority <= priority; };
  const auto at = std::find_if(channel.frames.rbegin(), channel.frames.rend(), stays_ahead).base();
  Frame& frame = insert(channel.frames, at, header, payload, lender);
  frame.header.flags &= kAckNow;
  frame.token = token;
  frame.priority = priority;
  if (channel.next == at) --channel.next;
  routes_.is_dead(channel.peer) ? drop(channel.peer) : wake(channel);
}

void Sender::disown(const Lender& lender) {
  for (const auto& channel : channels_) {
    for (auto at = channel->frames.begin(); at != channel->frames.end();) {
      const auto frame = at++;
      if (frame->lender != &lender) continue;
      frame->lender = nullptr;
      if (!frame->offered) {
        if (channel->next == frame) ++channel->next;
        finish(channel->frames, frame);
        continue;
      }
      // A frame that has a sequence number must still arrive, or its channel would stop.
      for (const LinkEnd& end : links_.ends()) {
        if (end.link() != nullptr) end.link()->recall(frame->payload);
      }
      frame->payload = (frame->copy = pool_.copy(frame->payload, frame->header.length)).get();
    }
  }
}

void Sender::send_once(LinkEnd& end, Lane lane, const FrameHeader& header, const std::byte* payload,
                       Lender* lender, std::uint32_t token) {
  Queue& queue = queue_of(end, lane);
  if (end.link() != nullptr && queue.is_clear() && end.send(lane, header, payload)) {
    if (lender != nullptr) lender->on_returned(token);
    return;
  }
  insert(queue.once, queue.once.end(), header, payload, lender).token = token;
  links_.dial_if_unused(end);
  backlog_ = refused_ = true;
}

void Sender::send_once(Rank peer, const FrameHeader& header, const std::byte* payload) {
  if (LinkEnd* end = links_.toward(peer)) send_via(*end, peer, header, payload);
}

void Sender::send_via(LinkEnd& first, Rank peer, FrameHeader header, const std::byte* payload) {
  header.source = static_cast<std::uint8_t>(setup_.self);
  header.destination = static_cast<std::uint8_t>(peer);
  send_once(first, Lane::Small, header, payload);
}

void Sender::wake(Channel& channel) {
  if (channel.queue == nullptr || !channel.has_waiting()) return;
  if (!std::exchange(channel.listed, true)) channel.queue->channels.push_back(&channel);
  if (channel.queue->is_clear()) flush(*channel.queue);
}

// Readies the most urgent frame of the queue's channels, and returns its channel.
Channel* Sender::begin_next(Queue& queue) {
  std::erase_if(queue.channels, [](Channel* one) { return !(one->listed = one->has_waiting()); });
  const auto order = [](Channel* one) { return one->next->offered ? 0 : one->next->priority + 1; };
  const bool may_relay = relayed_bytes_ < kRelayBytes / channels_to_.size();
  Channel* best = nullptr;
  for (Channel* channel : queue.channels) {
    const bool must_wait =
        channel->lane == Lane::Bulk && (holds_bulk_ || (!may_relay && !channel->direct));
    if (must_wait && !channel->next->offered) {
      backlog_ = true;
    } else if (best == nullptr || order(channel) < order(best)) {
      best = channel;
    }
  }
  if (best == nullptr) return nullptr;

  Frame& frame = *best->next;
  if (std::exchange(frame.offered, true)) {
    frame.header.flags = kAckNow;
    ++queue.end.counters.frames_resent;
  } else {
    best->number(frame.header);
    frame.relayed = best->is_relayed_bulk();
    frame.header.flags |= frame.relayed ? kAckNow : 0;
    relayed_bytes_ += frame.relayed ? frame.header.length : 0;
  }
  address(*best, frame.header);
  return best;
}

// A worker gives its `lock`, which is let go while the link moves bytes.
bool Sender::flush(Queue& queue, std::unique_lock<std::mutex>* lock) {
  LinkEnd& end = queue.end;
  if (!lock && (!end.link() || end.is_full(queue.lane) || end.is_with_workers(queue.lane))) {
    links_.dial_if_unused(end);
    backlog_ = true;
    refused_ |= end.is_with_workers(queue.lane);
    return false;
  }
  for (bool moved = false;; moved = true) {
    if (queue.is_clear() && (queue.begun = begin_next(queue)) == nullptr) return moved;
    const auto frame = queue.begun != nullptr ? queue.begun->next : queue.once.begin();
    if (lock != nullptr) lock->unlock();
    const bool taken = end.send(queue.lane, frame->header, frame->payload);
    if (lock != nullptr) lock->lock();
    if (!taken) {
      backlog_ = refused_ = true;
      return moved;
    }
    queue.begun != nullptr ? pass(*queue.begun) : finish(queue.once, frame);
  }
}

// Moves on from the begun frame. No acknowledgement will come for one without a sequence number.
void Sender::pass(Channel& channel) {
  channel.queue->begun = nullptr;
  const auto frame = channel.next++;
  if ((frame->header.flags & kUnsequenced) != 0) finish(channel.frames, frame);
}

// Leaves a copy of a begun frame with the link, so that the channel is free to change.
void Sender::set_aside(Channel& channel) {
  Queue* const queue = channel.queue;
  if (queue == nullptr || queue->begun != &channel) return;
  insert(queue->once, queue->once.begin(), channel.next->header, channel.next->payload);
  pass(channel);
}

bool Sender::flush() {
  backlog_ = false;
  bool moved = false;
  for (Queue& each : queues_) moved |= !(each.is_clear() && each.channels.empty()) && flush(each);
  return moved;
}

bool Sender::flush_bulk(LinkEnd& end, std::mutex& mutex) {
  std::unique_lock lock(mutex);
  return flush(queue_of(end, Lane::Bulk), &lock);
}

void Sender::take_ack(Rank peer, std::uint32_t id, std::uint32_t next_sequence) {
  if (id >= channels_to_[peer].size()) return;
  Channel& channel = *channels_to_[peer][id];
  Frames& frames = channel.frames;
  while (channel.has_unacknowledged() && precedes(frames.front().header.sequence, next_sequence) &&
         (frames.front().header.flags & kUnsequenced) == 0) {
    // An earlier copy has arrived of a frame that is about to be resent, or halfway there.
    if (channel.next == frames.begin()) set_aside(channel);
    if (channel.next == frames.begin()) ++channel.next;
    channel.waited = channel.next_check = Millis{0};
    finish(frames, frames.begin());
  }
}

void Sender::take_gap(Rank peer, std::uint32_t id, Gap gap) {
  const std::vector<Channel*>& channels = channels_to_[peer];
  if (id < channels.size() && channels[id]->rewinds == gap.rewinds) rewind(*channels[id]);
}

void Sender::on_closed(const LinkEnd& end) {
  for (const auto& channel : channels_) {
    if (channel->queue != nullptr && &channel->queue->end == &end) rewind(*channel);
  }
  for (const Lane lane : transport::kLanes) {
    for (Frames& once = queue_of(end, lane).once; !once.empty();) finish(once, once.begin());
  }
}

// Returns whether the route has changed.
bool Sender::choose_route(Channel& channel) {
  const Route& planned = channel.planned;
  const auto is_usable = [&](LinkId id) { return routes_.usable(id); };
  LinkEnd* end = nullptr;
  std::array<std::uint16_t, 4> route{};
  if (planned.empty() || !std::all_of(planned.begin(), planned.end(), is_usable)) {
    end = links_.toward(channel.peer);
  } else {
    end = &links_.ends()[index_of_link(*setup_.network, setup_.self, planned[0])];
    Rank at = end->peer;
    for (std::size_t hop = 1; hop < planned.size() && hop <= route.size(); ++hop) {
      route[hop - 1] =
          static_cast<std::uint16_t>(index_of_link(*setup_.network, at, planned[hop]) + 1);
      at = setup_.network->links[planned[hop]].peer_of(at);
    }
  }
  Queue* const queue = end != nullptr ? &queue_of(*end, channel.lane) : nullptr;
  if (queue == channel.queue && route == channel.route) return false;
  set_aside(channel);
  if (std::exchange(channel.listed, false)) std::erase(channel.queue->channels, &channel);
  channel.queue = queue;
  channel.route = route;
  channel.direct = end != nullptr && end->peer == channel.peer;
  return true;
}

void Sender::reroute() {
  // Even where the route stands, acknowledgements may have been on the link that changed.
  for (const auto& each : channels_) choose_route(*each) ? rewind(*each) : check_for_gap(*each);
}

void Sender::rewind(Channel& channel) {
  set_aside(channel);
  ++channel.rewinds;
  channel.next = channel.frames.begin();
  channel.waited = channel.next_check = Millis{0};
  wake(channel);
}

void Sender::check_for_gap(Channel& channel) {
  if (!channel.has_unacknowledged() || !channel.queue || !channel.queue->end.link()) return;
  const bool resending = channel.has_waiting() && channel.next->offered;
  FrameHeader header = make_header(
      GapCheck{resending ? channel.next->header.sequence : channel.next_sequence, channel.rewinds});
  address(channel, header);
  send_once(channel.queue->end, channel.lane, header);
}

bool Sender::tick(Rank peer, Millis elapsed, Millis patience) {
  bool overdue = false;
  for (Channel* channel : channels_to_[peer]) {
    if (channel->queue ? !channel->has_unacknowledged() : channel->frames.empty()) continue;
    if ((channel->waited += elapsed) < channel->next_check + patience) continue;
    // Checks thin out, since those on a slow route only queue behind each other.
    channel->next_check = channel->waited + std::min(channel->waited, 8 * patience);
    check_for_gap(*channel);
    overdue = true;
  }
  return overdue;
}

void Sender::drop(Rank peer) {
  for (Channel* channel : channels_to_[peer]) {
    set_aside(*channel);
    channel->next = channel->frames.end();
    while (!channel->frames.empty()) finish(channel->frames, channel->frames.begin());
  }
}

bool Sender::is_all_acknowledged() const {
  return std::all_of(channels_.begin(), channels_.end(), [](auto& c) { return c->frames.empty(); });
}

bool Sender::has_bulk_in_flight() const {
  return std::any_of(channels_.begin(), channels_.end(), [](const auto& channel) {
    return channel->lane == Lane::Bulk && channel->has_unacknowledged();
  });
}

bool Sender::has_room_for_filler(const LinkEnd& end) {
  const std::vector<Channel*>& channels = queue_of(end, Lane::Bulk).channels;
  return !holds_bulk_ && std::none_of(channels.begin(), channels.end(),
                                      [](const Channel* one) { return one->has_waiting(); });
}

bool Sender::is_mid_frame() const {
  return std::any_of(queues_.begin(), queues_.end(), [&](const Queue& each) {
    return each.end.link() && routes_.usable(each.end.id) && !each.is_clear();
  });
}

}  // namespace meshccl::channel
