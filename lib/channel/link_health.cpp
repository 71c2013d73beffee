#include "lib/channel/link_health.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace meshccl::channel {

// A link is slow below this part of its even share of every cable, bus and cap that it draws on.
// Below the first, most wirings are faster without it. Links that share a cable or a switch can
// crowd each other, so they get the second.
constexpr double kSlowShareAlone = 0.6, kSlowShareInCompany = 1.0 / 8;
// No link is slow at this many bytes a second, since its queue then drains within a few ticks.
constexpr double kHighestFloor = 50e6;
// A lossy link is left out below this many floors, and is then tried after each rest.
constexpr double kLossyFloors = 1.5;
constexpr Millis kRestIfLossy{4'000};
// A queue that delays pings by this much is no passing burst.
constexpr Millis kLongQueue{40};
// A filler frame is larger than any packet, so it crosses only a link that passes full-size ones.
constexpr std::size_t kFillerBytes = 64 << 10;
// This bounds what one ping can make a rank queue. It covers the longest tick at the highest floor.
constexpr std::uint64_t kMostFillers = 320;

// Shared memory has no cable to blame.
static bool is_judged(const LinkEnd& end) { return !end.is_lossless(); }

LinkHealth::LinkHealth(const Setup& setup, Routes& routes, Links& links, Sender& sender)
    : setup_(setup), routes_(routes), links_(links), sender_(sender) {
  count_links();
}

void LinkHealth::count_links() {
  watches_.resize(links_.ends().size());
  users_.assign(setup_.network->resources.size(), 0);
  for (const LinkSpec& link : setup_.network->links) {
    for (const auto& side : link.resources) {
      for (const ResourceId id : side) users_[id] += link.standby ? 0 : 1;
    }
  }
  for (LinkEnd& end : links_.ends()) set_floor(end);
}

bool LinkHealth::is_alone(const LinkEnd& end) const {
  const LinkSpec& link = setup_.network->links[end.id];
  return link.switches == 0 && users_[link.resources[0].front()] == 1;
}

double LinkHealth::floor_of(const LinkEnd& end) const {
  const LinkSpec& link = setup_.network->links[end.id];
  const double slow_share = is_alone(end) ? kSlowShareAlone : kSlowShareInCompany;
  double floor = kHighestFloor;
  for (const ResourceId id : link.resources[link.side_of(end.peer)]) {
    const double share = double(setup_.network->resources[id].speed) / 8 / std::max(users_[id], 1);
    floor = std::min(floor, slow_share * share);
  }
  return floor;
}

void LinkHealth::set_floor(LinkEnd& end) {
  const double floor = floor_of(end);
  end.meter.set_floor(floor, Timers(end.patience() * setup_.timers.peer_timeout));
  const std::chrono::nanoseconds round_trip(2LL * setup_.network->links[end.id].latency_ns);
  const auto queued_ticks = (kLongQueue + round_trip) / setup_.timers.tick;
  watches_[end.index].echoes.set_limits(floor, end.meter.window_length(),
                                        std::uint32_t(queued_ticks));
}

void LinkHealth::on_opened(LinkEnd& end) {
  end.meter = {};
  watches_[end.index] = {};
  set_floor(end);
  if (!is_judged(end)) links_.end_trial(end);
}

void LinkHealth::take(LinkEnd& end, const FrameHeader& header) {
  Watch& watch = watches_[end.index];
  if (header.kind == LinkPong::kKind) {
    const auto pong = fields_of<LinkPong>(header);
    watch.echoes.note(pong.stamps);
    watch.losses.note(pong.packets);
    return end.meter.note_sent(pong.bulk_sent);
  }
  const auto ping = fields_of<LinkPing>(header);
  watch.echoes.note(ping.stamps);
  watch.losses.note(ping.packets);
  end.meter.note_sent(ping.bulk_sent);
  const std::uint64_t wanted =
      sender_.has_room_for_filler(end) ? std::min(ping.fillers, kMostFillers) : 0;
  for (std::uint64_t queued = sender_.waiting_once(end, Lane::Bulk); queued < wanted; ++queued) {
    static const std::array<std::byte, kFillerBytes> filler{};
    sender_.send_once(end, Lane::Bulk, make_header(Filler{}, filler.size()), filler.data());
  }
  send_pong(end, false);
}

void LinkHealth::send_pong(LinkEnd& end, bool is_dry) {
  Watch& watch = watches_[end.index];
  const LinkPong pong{watch.told = end.bulk_sent(), watch.echoes.stamps(is_dry),
                      end.link()->packet_counts()};
  sender_.send_once(end, Lane::Small, make_header(pong));
}

Heartbeat::Verdict LinkHealth::tick(LinkEnd& end, Millis elapsed, int slowdown, const Read& read) {
  Watch& watch = watches_[end.index];
  const bool is_dry = watch.echoes.is_active() && !read(Lane::Small);
  const Heartbeat::Verdict beat = end.heartbeat.tick(elapsed, slowdown);
  const bool judged = is_judged(end);
  const std::uint64_t fillers = judged ? filler_wanted(end) : 0;
  if (beat.send_ping || fillers > 0 || (judged && end.meter.is_waiting())) {
    const LinkPing ping{watch.told = end.bulk_sent(), fillers, watch.echoes.stamps(is_dry),
                        end.link()->packet_counts()};
    sender_.send_once(end, Lane::Small, make_header(ping));
  } else if (beat.send_pong || watch.echoes.is_active() ||
             (judged && watch.told != end.bulk_sent())) {
    send_pong(end, is_dry);
  }
  if (beat.silent && !end.is_lossless()) {
    links_.take_down(end, fmt::format("no answer for {} ms", end.heartbeat.silence().count()));
  } else if (judged) {
    judge(end, elapsed, is_dry, read);
  }
  return beat;
}

std::uint64_t LinkHealth::filler_wanted(const LinkEnd& end) const {
  if (routes_.has_left(setup_.self) || routes_.has_left(end.peer)) return 0;
  if (links_.is_on_trial(end)) return end.meter.is_waiting() ? 0 : 1;
  const auto each_tick = [&](double rate) {
    const double bytes = rate * double(setup_.timers.tick.count()) / 1000;
    return static_cast<std::uint64_t>(std::ceil(bytes / kFillerBytes));
  };
  if (watches_[end.index].suspicion.wants_filler()) return each_tick(end.meter.floor());
  // A slow link that is still in use is judged by its data, which filler would only hold up.
  if (!links_.is_slow(end) || routes_.usable(end.id) || end.meter.is_resting()) return 0;
  return each_tick(2 * end.meter.sound_rate());
}

void LinkHealth::judge_losses(LinkEnd& end, Millis elapsed) {
  const bool slow = links_.is_slow(end);
  const std::optional<double> lost = watches_[end.index].losses.tick(
      elapsed, end.meter.received(), kLossyFloors * end.meter.floor(), slow);
  if (!lost) return;
  end.meter.rest(kRestIfLossy);
  if (!slow)
    links_.set_slow(end, fmt::format("it loses {:.0f}% of its packets or more", 100 * *lost));
}

void LinkHealth::judge(LinkEnd& end, Millis elapsed, bool is_dry, const Read& read) {
  if (end.meter.received() >= kFillerBytes) links_.end_trial(end);
  Watch& watch = watches_[end.index];
  const bool was_deep = watch.depth.is_deep();
  watch.depth.tick(elapsed, end.is_full(Lane::Bulk), end.bulk_sent(), end.meter.floor());
  if (watch.depth.is_deep() != was_deep) end.link()->set_deep(!was_deep);

  std::optional<EchoMeter::Finding> late;
  if (is_alone(end) && !end.standby) {
    judge_losses(end, elapsed);
    late = watch.echoes.tick(elapsed, is_dry,
                             {end.counters.bytes_sent, end.counters.bytes_received,
                              end.bulk_sent() + end.meter.received()});
  }
  const bool slow = links_.is_slow(end);
  const BulkMeter::Verdict verdict = end.meter.tick(elapsed, slow, [&] { read(Lane::Bulk); });
  std::optional<double> low_rate;
  if (late && late->is_sure) low_rate = late->rate;
  if (verdict == BulkMeter::Verdict::Slow) low_rate = end.meter.rate();

  watch.suspicion.tick(elapsed);
  if (low_rate || !routes_.is_sound(end.id) || verdict == BulkMeter::Verdict::Sound) {
    watch.suspicion.settle();
  } else if ((late || verdict == BulkMeter::Verdict::Suspect) && !end.standby) {
    if (watch.suspicion.raise(end.meter.window_length())) end.meter.begin_window();
  }

  if (verdict == BulkMeter::Verdict::Stuck) {
    links_.take_down(end, "small packets arrive but large ones do not, as when the MTUs differ");
  } else if (verdict == BulkMeter::Verdict::Sound && slow) {
    links_.set_sound(end);
  } else if (low_rate && !slow && !end.standby) {
    // A management network has no speed to keep, so it is only ever found stuck.
    end.meter.begin_window();
    links_.set_slow(end, fmt::format("about {:.0f} of {:.0f} Mbit/s arrive", *low_rate * 8e-6,
                                     double(setup_.network->links[end.id].speed) * 1e-6));
  }
}

}  // namespace meshccl::channel
