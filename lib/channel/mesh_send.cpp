// From a channel's queue to a link.
#include <algorithm>
#include <limits>
#include <meshccl/error.hpp>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

bool goes_later(const Outgoing* a, const Outgoing* b) { return a->priority > b->priority; }

bool needs_no_sequence(const Channel& channel) {
  return channel.direct && channel.port->link->traits().lossless && channel.oldest == nullptr;
}

}  // namespace

Channel& Mesh::channel(Rank peer, transport::Lane lane, const Route& route) {
  auto& channels = peers_[peer].channels;
  for (const auto& channel : channels) {
    if (channel->lane == lane && channel->planned == route) return *channel;
  }
  if (channels.size() > std::numeric_limits<std::uint16_t>::max()) {
    throw Error(ErrorCode::Internal, "more than 65536 routes to one rank; restart the job");
  }
  Channel& channel = *channels.emplace_back(std::make_unique<Channel>());
  channel.peer = peer;
  channel.id = static_cast<std::uint16_t>(channels.size() - 1);
  channel.lane = lane;
  channel.planned = route;
  choose_route(channel);
  return channel;
}

void Mesh::send(Channel& channel, transport::FrameHeader& header, const std::byte* payload) {
  LinkPort* const port = channel.port;
  if (port == nullptr || !port->link || !port->queue(channel.lane).idle()) {
    if (peers_[channel.peer].lost) return;
    Outgoing* frame = new_frame(header, payload);
    keep_copy(*frame);
    frame->priority = next_priority_++;
    enqueue(channel, frame);
    return;
  }

  // The frame leaves before it is copied, which keeps the copy off the critical path.
  const bool sequenced = !needs_no_sequence(channel);
  header.flags = sequenced ? 0 : kUnsequenced;
  header.sequence = channel.next_sequence;
  stamp(channel, header);
  const bool taken = offer(*port, channel.lane, header, payload);
  if (taken && !sequenced) return;

  Outgoing* frame = new_frame(header, payload);
  keep_copy(*frame);
  if (sequenced) number(channel, frame);
  if (!taken) {
    LaneQueue& queue = port->queue(channel.lane);
    queue.current = frame;
    queue.header = header;
    frame->holders += sequenced ? 1 : 0;
  }
}

void Mesh::lend(Channel& channel, const transport::FrameHeader& header, const std::byte* payload,
                Lender& lender, std::uint64_t priority) {
  Outgoing* frame = new_frame(header, payload);
  frame->lender = &lender;
  frame->priority = priority;
  if (peers_[channel.peer].lost) return finish(frame);
  enqueue(channel, frame);
}

void Mesh::disown(const Lender& lender) {
  for (Peer& peer : peers_) {
    for (const auto& channel : peer.channels) {
      std::erase_if(channel->fresh, [&](Outgoing* frame) {
        if (frame->lender != &lender) return false;
        release(frame);
        return true;
      });
      std::make_heap(channel->fresh.begin(), channel->fresh.end(), goes_later);
    }
  }
  // A frame that has a sequence number must still arrive, or its channel would stop.
  for (Outgoing& frame : frames_) {
    if (frame.lender != &lender) continue;
    for (LinkPort* port : memory_ports_) {
      port->link->recall(frame.payload);
      link_failed_ |= port->link->failed();
    }
    keep_copy(frame);
    frame.lender = nullptr;
  }
}

Outgoing* Mesh::new_frame(const transport::FrameHeader& header, const std::byte* payload) {
  Outgoing* frame = spare_frames_ != nullptr ? spare_frames_ : &frames_.emplace_back();
  spare_frames_ = std::exchange(frame->next, nullptr);
  frame->header = header;
  frame->payload = payload;
  frame->holders = 1;
  return frame;
}

void Mesh::keep_copy(Outgoing& frame) {
  if (frame.copy) return;
  frame.copy = pool_.copy(frame.payload, frame.header.length);
  frame.payload = frame.copy.get();
}

void Mesh::release(Outgoing* frame) {
  if (--frame->holders > 0) return;
  frame->copy.reset();
  frame->lender = nullptr;
  frame->next = std::exchange(spare_frames_, frame);
}

// The frame has arrived, or never will.
void Mesh::finish(Outgoing* frame) {
  if (std::exchange(frame->relayed, false)) relayed_bytes_ -= frame->header.length;
  if (Lender* lender = std::exchange(frame->lender, nullptr)) {
    // A link may be halfway through a duplicate.
    if (frame->holders > 1) keep_copy(*frame);
    lender->on_returned(frame->header.tile);
  }
  release(frame);
}

void Mesh::enqueue(Channel& channel, Outgoing* frame) {
  channel.fresh.push_back(frame);
  std::push_heap(channel.fresh.begin(), channel.fresh.end(), goes_later);
  wake(channel);
}

void Mesh::wake(Channel& channel) {
  if (channel.port == nullptr || (channel.fresh.empty() && channel.resend == nullptr)) return;
  LaneQueue& queue = channel.port->queue(channel.lane);
  if (!std::exchange(channel.listed, true)) queue.channels.push_back(&channel);
  if (queue.current == nullptr) flush(*channel.port, channel.lane);
}

void Mesh::stamp(Channel& channel, transport::FrameHeader& header) {
  header.source = static_cast<std::uint8_t>(self_);
  header.destination = static_cast<std::uint8_t>(channel.peer);
  header.channel = channel.id;
  header.route = channel.route;
  Peer& peer = peers_[channel.peer];
  // A bulk frame may queue for long, so its acknowledgement would come late.
  if (peer.last_inbound >= 0 && channel.lane == transport::Lane::Small) {
    Inbound& inbound = peer.inbound[peer.last_inbound];
    header.flags |= kHasAck;
    header.ack_channel = static_cast<std::uint16_t>(peer.last_inbound);
    header.ack = inbound.expected;
    inbound.unacknowledged = 0;
  }
}

void Mesh::number(Channel& channel, Outgoing* frame) {
  frame->header.sequence = channel.next_sequence++;
  (channel.oldest == nullptr ? channel.oldest : channel.newest->next) = frame;
  channel.newest = frame;
}

bool Mesh::offer(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
                 const std::byte* payload) {
  return count_offer(port, header, port.link->send(lane, header, payload));
}

bool Mesh::count_offer(LinkPort& port, const transport::FrameHeader& header, bool taken) {
  if (!taken) {
    backlog_ = disturbed_ = true;
    link_failed_ |= port.link->failed();
    return false;
  }
  ++port.counters.frames_sent;
  port.counters.bytes_sent += sizeof header + header.length;
  port.expecting |= kind_of(header) >= kFirstRoutedKind;
  return true;
}

// Makes the most urgent waiting frame the current one.
bool Mesh::take_next(LinkPort& port, LaneQueue& queue) {
  if (!queue.loose.empty()) {
    queue.current = queue.loose.front();
    queue.header = queue.current->header;
    queue.loose.pop_front();
    return true;
  }
  std::erase_if(queue.channels, [](Channel* channel) {
    channel->listed = channel->resend != nullptr || !channel->fresh.empty();
    return !channel->listed;
  });
  Channel* best = nullptr;
  for (Channel* channel : queue.channels) {
    if (channel->resend != nullptr) {
      best = channel;
      break;
    }
    if (!channel->direct && channel->lane == transport::Lane::Bulk &&
        relayed_bytes_ >= relay_allowance_) {
      backlog_ = true;
    } else if (best == nullptr || goes_later(best->fresh.front(), channel->fresh.front())) {
      best = channel;
    }
  }
  if (best == nullptr) return false;

  Outgoing* frame = best->resend;
  if (frame != nullptr) {
    best->resend = frame->next;
    frame->header.flags |= kAckNow;
    ++frame->holders;
    ++port.counters.frames_resent;
  } else {
    std::pop_heap(best->fresh.begin(), best->fresh.end(), goes_later);
    frame = best->fresh.back();
    best->fresh.pop_back();
    if (needs_no_sequence(*best)) {
      frame->header.flags |= kUnsequenced;
    } else {
      number(*best, frame);
      ++frame->holders;
    }
    if (!best->direct && best->lane == transport::Lane::Bulk) {
      frame->relayed = true;
      frame->header.flags |= kAckNow;
      relayed_bytes_ += frame->header.length;
    }
  }
  queue.current = frame;
  queue.header = frame->header;
  stamp(*best, queue.header);
  return true;
}

bool Mesh::flush(LinkPort& port, transport::Lane lane) {
  if (!port.link || is_crewed(port, lane)) {
    if (port.state == LinkPort::State::Unused) dial(port);
    backlog_ = true;
    return false;
  }
  LaneQueue& queue = port.queue(lane);
  bool moved = false;
  while ((queue.current != nullptr || take_next(port, queue)) &&
         offer(port, lane, queue.header, queue.current->payload)) {
    Outgoing* frame = std::exchange(queue.current, nullptr);
    if ((queue.header.flags & kUnsequenced) != 0) {
      finish(frame);
    } else {
      release(frame);
    }
    moved = true;
  }
  return moved;
}

// Loose frames pass the channels' waiting ones, but not one that the link has begun.
void Mesh::send_loose(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
                      const std::byte* payload) {
  LaneQueue& queue = port.queue(lane);
  const bool next_in_line = port.link && queue.current == nullptr && queue.loose.empty();
  if (next_in_line && offer(port, lane, header, payload)) return;
  Outgoing* frame = new_frame(header, payload);
  keep_copy(*frame);
  if (next_in_line) {
    queue.current = frame;
    queue.header = header;
    return;
  }
  queue.loose.push_back(frame);
  if (queue.current == nullptr) flush(port, lane);
}

void Mesh::send_routed(Rank peer, transport::FrameHeader header, const void* payload) {
  LinkPort* port = port_toward(peer);
  if (port == nullptr) return;
  header.source = static_cast<std::uint8_t>(self_);
  header.destination = static_cast<std::uint8_t>(peer);
  send_loose(*port, transport::Lane::Small, header, static_cast<const std::byte*>(payload));
}

}  // namespace meshccl::channel
