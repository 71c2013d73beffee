#include "lib/channel/sender.hpp"

#include <deque>
#include <meshccl/error.hpp>

namespace meshccl::channel {

// A relay never refuses a frame, so its memory is bounded here: the ranks share this allowance for
// bulk frames that cross one.
constexpr std::size_t kRelayBytes = 24 << 20;

struct Sender::Frame {
  FrameHeader header;
  const std::byte* payload = nullptr;
  PayloadPool::Copy copy;
  Lender* lender = nullptr;
  std::uint32_t token = 0;
  Frame* next = nullptr;
  std::uint64_t priority = 0;
  int holders = 0;       ///< Its channel holds it, and so does each queue whose `current` it is.
  bool relayed = false;  ///< It is counted in `relayed_bytes_`.

  static bool goes_later(const Frame* a, const Frame* b) { return a->priority > b->priority; }
};

struct Sender::Queue {
  LinkEnd& end;
  Lane lane;
  Frame* current = nullptr;  ///< The link may have taken a part of it, so it must be offered next.
  FrameHeader header = {};   ///< This is how `current` was first offered.
  std::deque<Frame*> once = {};
  std::vector<Channel*> channels = {};  ///< These may have frames waiting.

  bool is_empty() const { return current == nullptr && once.empty() && channels.empty(); }
};

// A frame gets its sequence number when it first goes out, so that a more urgent one can pass it
// until then.
struct Channel {
  Rank peer;
  std::uint16_t id;
  Lane lane;
  Route planned;

  Sender::Queue* queue = nullptr;  ///< It is null while the peer cannot be reached.
  std::array<std::uint16_t, 4> route{};
  bool direct = false;  ///< The first link ends at the peer.
  bool listed = false;  ///< It is in its queue's `channels`.

  std::vector<Sender::Frame*> unsent = {};  ///< This is a heap, with the most urgent on top.
  /// The unacknowledged frames form a list. Those from `resend` on must go out again.
  Sender::Frame *oldest = nullptr, *newest = nullptr, *resend = nullptr;
  std::uint32_t next_sequence = 0, rewinds = 0;
  Millis waited{0}, next_check{0};  ///< They count from when `oldest` last moved.

  bool has_waiting() const { return resend != nullptr || !unsent.empty(); }
  bool is_relayed_bulk() const { return !direct && lane == Lane::Bulk; }
  bool needs_sequence() const { return !direct || !queue->end.is_lossless() || oldest != nullptr; }
  void number(Sender::Frame* frame) {
    frame->header.sequence = next_sequence++;
    (oldest == nullptr ? oldest : newest->next) = frame;
    newest = frame;
  }
};

Sender::Sender(const Setup& setup, const Routes& routes, Links& links, Receiver& receiver)
    : setup_(setup), routes_(routes), links_(links), receiver_(receiver) {
  channels_to_.resize(setup.network.ranks());
  queues_.reserve(2 * links.ends().size());
  for (LinkEnd& end : links.ends()) {
    for (const Lane lane : transport::kLanes) queues_.push_back({end, lane});
  }
}

Sender::~Sender() = default;

Sender::Queue& Sender::queue_of(const LinkEnd& end, Lane lane) {
  return queues_[2 * end.index + std::size_t(lane)];
}

// Frames are recycled, so that the steady state allocates nothing.
inline Sender::Frame* Sender::new_frame(const FrameHeader& header, const std::byte* payload) {
  if (spare_frames_ == nullptr) spare_frames_ = frames_.emplace_back(new Frame).get();
  Frame* const frame = spare_frames_;
  spare_frames_ = std::exchange(frame->next, nullptr);
  frame->header = header;
  frame->payload = payload;
  frame->holders = 1;
  return frame;
}

inline Sender::Frame* Sender::keep_copy(Frame* frame) {
  if (!frame->copy) frame->copy = pool_.copy(frame->payload, frame->header.length);
  frame->payload = frame->copy.get();
  return frame;
}

inline void Sender::release(Frame* frame) {
  if (--frame->holders > 0) return;
  frame->copy.reset();
  frame->lender = nullptr;
  frame->next = std::exchange(spare_frames_, frame);
}

// Ends a frame that has arrived, or never will.
inline void Sender::finish(Frame* frame) {
  if (std::exchange(frame->relayed, false)) relayed_bytes_ -= frame->header.length;
  if (Lender* lender = std::exchange(frame->lender, nullptr)) {
    // A link may be halfway through a duplicate.
    if (frame->holders > 1) keep_copy(frame);
    lender->on_returned(frame->token);
  }
  release(frame);
}

// No acknowledgement will come for a frame without a sequence number.
void Sender::leave_queue(Frame* frame) {
  (frame->header.flags & kUnsequenced) != 0 ? finish(frame) : release(frame);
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
  if (queue == nullptr || queue->end.link() == nullptr || !queue->is_empty()) {
    return enqueue(channel, keep_copy(new_frame(header, payload)), next_priority_++);
  }
  // The frame leaves before it is copied, which keeps the copy off the critical path.
  const bool sequenced = channel.needs_sequence();
  if (!sequenced) header.flags = kUnsequenced;
  header.sequence = channel.next_sequence;
  address(channel, header);
  const bool taken = queue->end.send(channel.lane, header, payload);
  if (taken && !sequenced) return;
  Frame* const frame = keep_copy(new_frame(header, payload));
  if (sequenced) channel.number(frame);
  if (taken) return;
  frame->holders += sequenced ? 1 : 0;
  hold(*queue, frame, header);
}

void Sender::lend(Channel& channel, const FrameHeader& header, const std::byte* payload,
                  Lender& lender, std::uint32_t token, std::uint64_t priority) {
  Frame* const frame = new_frame(header, payload);
  frame->header.flags &= kAckNow;
  frame->lender = &lender;
  frame->token = token;
  enqueue(channel, frame, priority);
}

void Sender::disown(const Lender& lender) {
  for (const auto& channel : channels_) {
    std::erase_if(channel->unsent, [&](Frame* frame) {
      if (frame->lender != &lender) return false;
      release(frame);
      return true;
    });
    std::make_heap(channel->unsent.begin(), channel->unsent.end(), Frame::goes_later);
  }
  // A frame that has a sequence number must still arrive, or its channel would stop.
  for (const auto& frame : frames_) {
    if (frame->lender != &lender) continue;
    for (const LinkEnd& end : links_.ends()) {
      if (end.link() != nullptr) end.link()->recall(frame->payload);
    }
    keep_copy(frame.get())->lender = nullptr;
  }
}

void Sender::send_once(LinkEnd& end, Lane lane, const FrameHeader& header,
                       const std::byte* payload) {
  Queue& queue = queue_of(end, lane);
  const bool is_next = end.link() != nullptr && queue.current == nullptr && queue.once.empty();
  if (is_next && end.send(lane, header, payload)) return;
  Frame* const frame = keep_copy(new_frame(header, payload));
  if (is_next) return hold(queue, frame, header);
  queue.once.push_back(frame);
  if (queue.current == nullptr) flush(queue);
}

void Sender::send_once(Rank peer, FrameHeader header, const std::byte* payload) {
  header.source = static_cast<std::uint8_t>(setup_.self);
  header.destination = static_cast<std::uint8_t>(peer);
  if (LinkEnd* end = links_.toward(peer)) send_once(*end, Lane::Small, header, payload);
}

// Keeps a frame that the link has refused.
void Sender::hold(Queue& queue, Frame* frame, const FrameHeader& header) {
  queue.current = frame;
  queue.header = header;
  backlog_ = refused_ = true;
}

void Sender::enqueue(Channel& channel, Frame* frame, std::uint64_t priority) {
  if (routes_.is_dead(channel.peer)) return finish(frame);
  frame->priority = priority;
  channel.unsent.push_back(frame);
  std::push_heap(channel.unsent.begin(), channel.unsent.end(), Frame::goes_later);
  wake(channel);
}

void Sender::wake(Channel& channel) {
  if (channel.queue == nullptr || !channel.has_waiting()) return;
  if (!std::exchange(channel.listed, true)) channel.queue->channels.push_back(&channel);
  if (channel.queue->current == nullptr) flush(*channel.queue);
}

Channel* Sender::most_urgent(Queue& queue) {
  std::erase_if(queue.channels,
                [](Channel* each) { return !(each->listed = each->has_waiting()); });
  Channel* best = nullptr;
  for (Channel* channel : queue.channels) {
    if (channel->resend != nullptr) return channel;
    if (channel->is_relayed_bulk() && relayed_bytes_ >= kRelayBytes / channels_to_.size()) {
      backlog_ = true;
    } else if (best == nullptr || Frame::goes_later(best->unsent[0], channel->unsent[0])) {
      best = channel;
    }
  }
  return best;
}

// Makes the most urgent waiting frame the current one, unless there is one already.
bool Sender::take_next(Queue& queue) {
  if (queue.current != nullptr) return true;
  if (!queue.once.empty()) {
    queue.current = queue.once.front();
    queue.header = queue.current->header;
    queue.once.pop_front();
    return true;
  }
  Channel* const channel = most_urgent(queue);
  if (channel == nullptr) return false;

  Frame* frame = channel->resend;
  if (frame != nullptr) {
    channel->resend = frame->next;
    frame->header.flags |= kAckNow;
    ++queue.end.counters.frames_resent;
  } else {
    std::pop_heap(channel->unsent.begin(), channel->unsent.end(), Frame::goes_later);
    frame = channel->unsent.back();
    channel->unsent.pop_back();
    channel->needs_sequence() ? channel->number(frame) : void(frame->header.flags |= kUnsequenced);
    if (channel->is_relayed_bulk()) {
      frame->relayed = true;
      frame->header.flags |= kAckNow;
      relayed_bytes_ += frame->header.length;
    }
  }
  if ((frame->header.flags & kUnsequenced) == 0) ++frame->holders;
  queue.current = frame;
  queue.header = frame->header;
  address(*channel, queue.header);
  return true;
}

// A worker gives its `lock`, which is let go while the link moves bytes.
bool Sender::flush(Queue& queue, std::unique_lock<std::mutex>* lock) {
  LinkEnd& end = queue.end;
  if (!lock && (!end.link() || end.is_full(queue.lane) || end.is_with_workers(queue.lane))) {
    links_.dial_if_unused(end);
    backlog_ = true;
    return false;
  }
  bool moved = false;
  for (; take_next(queue); moved = true) {
    if (lock != nullptr) lock->unlock();
    const bool taken = end.send(queue.lane, queue.header, queue.current->payload);
    if (lock != nullptr) lock->lock();
    if (!taken) break;
    leave_queue(std::exchange(queue.current, nullptr));
  }
  if (queue.current != nullptr) backlog_ = refused_ = true;
  return moved;
}

bool Sender::flush() {
  backlog_ = false;
  bool moved = false;
  for (Queue& queue : queues_) moved |= !queue.is_empty() && flush(queue);
  return moved;
}

bool Sender::flush_bulk(LinkEnd& end, std::mutex& mutex) {
  std::unique_lock lock(mutex);
  return flush(queue_of(end, Lane::Bulk), &lock);
}

void Sender::take_ack(Rank peer, std::uint32_t id, std::uint32_t next_sequence) {
  if (id >= channels_to_[peer].size()) return;
  Channel& channel = *channels_to_[peer][id];
  while (channel.oldest != nullptr && precedes(channel.oldest->header.sequence, next_sequence)) {
    Frame* const frame = std::exchange(channel.oldest, channel.oldest->next);
    if (channel.resend == frame) channel.resend = frame->next;
    channel.waited = channel.next_check = Millis{0};
    finish(frame);
  }
}

void Sender::take_gap(Rank peer, std::uint32_t id, Gap gap) {
  const std::vector<Channel*>& channels = channels_to_[peer];
  if (id < channels.size() && channels[id]->rewinds == gap.rewinds) rewind(*channels[id]);
}

void Sender::on_closed(const LinkEnd& end) {
  for (const Lane lane : transport::kLanes) {
    Queue& queue = queue_of(end, lane);
    if (queue.current != nullptr) leave_queue(std::exchange(queue.current, nullptr));
    for (Frame* frame : std::exchange(queue.once, {})) release(frame);
  }
  for (const auto& channel : channels_) {
    if (channel->queue != nullptr && &channel->queue->end == &end) rewind(*channel);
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
    end = &links_.ends()[index_of_link(setup_.network, setup_.self, planned[0])];
    Rank at = end->peer;
    for (std::size_t hop = 1; hop < planned.size() && hop <= route.size(); ++hop) {
      route[hop - 1] =
          static_cast<std::uint16_t>(index_of_link(setup_.network, at, planned[hop]) + 1);
      at = setup_.network.links[planned[hop]].peer_of(at);
    }
  }
  Queue* const queue = end != nullptr ? &queue_of(*end, channel.lane) : nullptr;
  if (queue == channel.queue && route == channel.route) return false;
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
  ++channel.rewinds;
  channel.resend = channel.oldest;
  channel.waited = channel.next_check = Millis{0};
  wake(channel);
}

void Sender::check_for_gap(Channel& channel) {
  if (channel.oldest == nullptr || channel.queue == nullptr || !channel.queue->end.link()) return;
  FrameHeader header = make_header(GapCheck{
      channel.resend ? channel.resend->header.sequence : channel.next_sequence, channel.rewinds});
  address(channel, header);
  send_once(channel.queue->end, channel.lane, header);
}

bool Sender::tick(Rank peer, Millis elapsed, Millis patience) {
  bool overdue = false;
  for (Channel* channel : channels_to_[peer]) {
    if (!channel->oldest && (channel->queue != nullptr || channel->unsent.empty())) continue;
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
    channel->resend = nullptr;
    while (channel->oldest) finish(std::exchange(channel->oldest, channel->oldest->next));
    for (Frame* frame : std::exchange(channel->unsent, {})) finish(frame);
  }
}

bool Sender::is_all_acknowledged() const {
  return std::all_of(channels_.begin(), channels_.end(),
                     [](const auto& each) { return !each->oldest && each->unsent.empty(); });
}

bool Sender::is_mid_frame() const {
  return std::any_of(queues_.begin(), queues_.end(), [](auto& each) { return each.current; });
}

}  // namespace meshccl::channel
