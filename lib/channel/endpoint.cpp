#include "lib/channel/endpoint.hpp"

#include <fmt/format.h>

namespace meshccl::channel {

// A rank with more links than this pings its idle ones less often, to keep an idle job cheap.
constexpr std::size_t kLinksAtFullRate = 8;
// A rank that has left waits this long for the others, from when it last relayed for them. It waits
// longer if some of them have no other path of cables, or if its own frames have not all arrived.
constexpr Millis kLinger{1'000}, kLingerIfNeeded{30'000};

Endpoint::Endpoint(const Network& network, Rank self, transport::Connector& connector,
                   FrameHandler& handler, Timers timers, os::Log log)
    : setup_{&network, self, timers, std::move(log)},
      handler_(handler),
      slots_(connector, setup_.log),
      links_(setup_, connector, routes_, *this) {}

bool Endpoint::poll(bool expect_bulk) {
  bool moved = false, failed = false;
  if (workers_ != nullptr) {
    if (relay_.saw_bulk()) slots_.reclaim();
    moved = round_.run(*workers_, links_.ends(), [this](const WorkerRound::Arrival& arrival) {
      reading_ = arrival.end;
      if (!arrival.is_in_slot) return deliver(Lane::Bulk, arrival.header, arrival.payload);
      reading_->note_received(Lane::Bulk, arrival.header);
      relay_.forward(Lane::Bulk, arrival.header, arrival.payload, reading_->peer, &slots_);
    });
  }
  for (const auto& [end, lane] :
       poller_.look(expect_bulk || sender_.has_backlog() || relay_.saw_bulk())) {
    reading_ = end;
    if (!end->is_with_workers(lane) && end->poll(lane, *this)) {
      moved = true;
      poller_.note_moved(*end, lane);
    }
    failed |= end->link()->failed();
  }
  if (sender_.has_backlog()) moved |= sender_.flush();
  for (const Rank source : urgent_acks_) send_acks(source);
  urgent_acks_.clear();
  for (; !evictors_.empty(); evictors_.pop_back()) {
    lose(evictors_.back(), Fate::EvictedUs, "it has evicted this rank, having taken it for dead");
  }
  if (failed) links_.take_down_failed();
  if (routes_.has_changed() || since_leaving_) act_on_changes();
  return moved || failed;
}

void Endpoint::use_workers(Workers* workers) {
  if (std::exchange(workers_, workers) == workers) return;
  for (LinkEnd& end : links_.ends()) end.with_workers = false;
}

bool Endpoint::arm(std::vector<pollfd>& descriptors) {
  relisted_ = false;
  sender_.take_refused();
  return poller_.arm(descriptors) && !routes_.has_changed();
}

std::byte* Endpoint::place(const FrameHeader& header) { return receiver_.place(*reading_, header); }

void Endpoint::deliver(Lane lane, const FrameHeader& header, const std::byte* payload) {
  reading_->note_received(lane, header);
  if (header.kind < kFirstRoutedKind) return take_control_frame(header, payload);
  if (!receiver_.is_for_here(header)) return forward(lane, header, payload);
  peers_.note_heard(header.source);
  if ((header.flags & kHasAck) != 0)
    sender_.take_ack(header.source, header.ack_channel, header.ack);
  if (header.kind < kFirstChannelKind) return take_control_frame(header, payload);
  if (receiver_.receive(header, payload)) urgent_acks_.push_back(header.source);
}

void Endpoint::forward(Lane lane, const FrameHeader& header, const std::byte* payload) {
  const bool is_in_slot = lane == Lane::Bulk && receiver_.take_relayed(payload);
  relay_.forward(lane, header, payload, reading_->peer, is_in_slot ? &slots_ : nullptr);
}

void Endpoint::take_control_frame(const FrameHeader& header, const std::byte* payload) {
  switch (header.kind) {
    case LinkPing::kKind:
    case LinkPong::kKind:
      return health_.take(*reading_, header);
    case Evicted::kKind:
      return evictors_.push_back(reading_->peer);
    case Reports::kKind:
      return for_each_in<Report>(header, payload, [&](Report report) { routes_.apply(report); });
    case Acks::kKind:
      return for_each_in<Ack>(header, payload, [&](Ack ack) {
        sender_.take_ack(header.source, ack.channel, ack.next_sequence);
      });
    case GapCheck::kKind:
      return sender_.send_once(header.source, receiver_.check(header));
    case Gap::kKind:
      return sender_.take_gap(header.source, header.ack_channel, fields_of<Gap>(header));
    case RankPing::kKind:
      // The shortest path may be the very one that has failed unnoticed.
      return sender_.send_via(*reading_, header.source, make_header(RankPong{}));
    default:
      return;  // All that a RankPong or a Filler says is that it has arrived.
  }
}

void Endpoint::send_acks(Rank source) {
  const auto acks = std::as_bytes(receiver_.take_acks(source));
  if (!acks.empty()) sender_.send_once(source, make_header(Acks{}, acks.size()), acks.data());
}

void Endpoint::act_on_changes() {
  // It is announced only once all its frames have arrived, so that no rank waits for them in vain.
  if (since_leaving_ && !routes_.has_left(setup_.self) && sender_.is_all_acknowledged()) {
    routes_.apply({static_cast<std::uint32_t>(setup_.self), Report::kLeft, 1});
  }
  if (!routes_.has_changed()) return;
  const std::vector<Report> news = routes_.take_news();
  for (Rank rank = 0; rank < setup_.network->ranks(); ++rank) relay_.send_reports(rank, news);
  sender_.reroute();
}

void Endpoint::on_changed(LinkEnd& end) {
  poller_.list(links_.ends());
  relisted_ = true;
  if (end.link() == nullptr) {
    receiver_.revoke([&](const Receiver::Placement& each) { return each.end == &end; });
    sender_.on_closed(end);
  } else {
    health_.on_opened(end);
  }
  // The neighbour may have missed reports, on this link or for want of it.
  if (!routes_.is_dead(end.peer)) relay_.send_reports(end.peer, routes_.reports());
}

void Endpoint::lose(Rank rank, Fate fate, const std::string& cause) {
  if (routes_.is_dead(rank)) return;
  fates_[rank] = fate;
  // Shared memory stays connected until now. Over a cable, the rank is told when it dials again.
  LinkEnd* end = fate == Fate::Silent ? links_.connected_to(rank) : nullptr;
  if (end != nullptr) sender_.send_once(*end, Lane::Small, make_header(Evicted{}));
  routes_.set_dead(rank);
  links_.close_all(rank);
  receiver_.revoke([&](const Receiver::Placement& each) { return each.source == rank; });
  if (!routes_.has_left(rank) && !since_leaving_) {
    setup_.log(LogLevel::Warn,
               fmt::format("rank {} on {} is {}: {}", rank, setup_.network->host_of[rank],
                           fate == Fate::EvictedUs ? "lost" : "dead", cause));
    handler_.on_death(rank, cause);
  }
  sender_.drop(rank);
}

void Endpoint::tick(Millis elapsed) {
  // Time in which this process did not run is not held against its peers.
  elapsed = std::min(elapsed, 3 * setup_.timers.tick);
  if (since_leaving_) *since_leaving_ += elapsed;
  relay_.tick(elapsed);
  links_.tick(elapsed);
  for (LinkEnd& end : links_.ends()) {
    if (end.link() != nullptr) tick_link(end, elapsed);
  }
  act_on_changes();
  for (Rank rank = 0; rank < setup_.network->ranks(); ++rank) {
    if (rank != setup_.self && !routes_.is_dead(rank)) tick_peer(rank, elapsed);
  }
}

void Endpoint::tick_link(LinkEnd& end, Millis elapsed) {
  const auto slowdown = static_cast<int>(1 + poller_.connected_links() / kLinksAtFullRate);
  reading_ = &end;
  const Heartbeat::Verdict beat =
      health_.tick(end, elapsed, slowdown, [&](Lane lane) { return end.poll(lane, *this); });
  // A rank that is heard only on a link that carries no data is cut off all the same.
  if (beat.heard && routes_.usable(end.id)) peers_.note_heard(end.peer);
  // Shared memory cannot fail by itself, so it is the rank that is silent.
  if (beat.silent && end.is_lossless()) peers_.watch(end.peer);
}

void Endpoint::tick_peer(Rank rank, Millis elapsed) {
  send_acks(rank);
  if (sender_.tick(rank, elapsed, setup_.timers.heartbeat)) peers_.watch(rank);
  const Peers::Verdict verdict = peers_.tick(rank, elapsed, routes_.is_troubled(rank));
  if (verdict == Peers::Verdict::Dead) {
    return lose(rank, Fate::Silent,
                fmt::format("it has answered by no route for {:.1f} s, so it was killed, "
                            "stopped or cut off (MESHCCL_PEER_TIMEOUT sets this limit)",
                            std::chrono::duration<double>(peers_.silence(rank)).count()));
  }
  if (verdict != Peers::Verdict::Wait) sender_.send_once(rank, make_header(RankPing{}));
  if (verdict != Peers::Verdict::PingAndDial) return;
  links_.dial_all(rank);
  // A fault on the shortest path can take longer to find than the rank has left.
  if (LinkEnd* end = links_.in_turn(peers_.silence(rank) / setup_.timers.heartbeat)) {
    sender_.send_via(*end, rank, make_header(RankPing{}));
  }
}

void Endpoint::rewire(std::shared_ptr<const Network> network) {
  setup_.network = network.get();
  routes_.rewire(*network);
  links_.add_new();
  sender_.add_queues();
  health_.count_links();
  later_network_ = std::move(network);
}

void Endpoint::leave() {
  since_leaving_ = Millis{0};
  for (Rank rank = 0; rank < setup_.network->ranks(); ++rank) send_acks(rank);
  sender_.reroute();  // Its gap checks ask for the last acknowledgements.
  act_on_changes();
}

bool Endpoint::may_stop() const {
  const Millis leaving = since_leaving_.value_or(Millis{0});
  if (!routes_.has_left(setup_.self))
    return leaving >= std::max(kLingerIfNeeded, setup_.timers.peer_timeout);
  const Millis unused = std::min(leaving, relay_.idle());
  if (unused >= kLingerIfNeeded || poller_.connected_links() == 0) return true;
  if (sender_.is_mid_frame()) return false;
  for (Rank rank = 0; rank < setup_.network->ranks(); ++rank) {
    if (routes_.is_away(rank)) continue;
    return unused >= std::max(kLinger, 2 * setup_.timers.link_timeout) && !routes_.is_needed();
  }
  return true;
}

}  // namespace meshccl::channel
