#include "lib/channel/links.hpp"

#include <fmt/format.h>

namespace meshccl::channel {

// A link that fails again soon after it came back waits twice as long for its next chance.
constexpr Millis kFirstRedial{200}, kLongestRedial{30'000}, kStableAfter{10'000};
constexpr Millis kRetrialDelay{1'000};

std::size_t index_of_link(const Network& network, Rank rank, LinkId link) {
  const auto& links = network.links_of[rank];
  return std::lower_bound(links.begin(), links.end(), link) - links.begin();
}

Links::Links(const Setup& setup, transport::Connector& connector, Routes& routes,
             Listener& listener)
    : setup_(setup), connector_(connector), routes_(routes), listener_(listener) {
  const std::vector<bool> first = links_to_connect_first(*setup.network);
  ends_to_.resize(setup.network->ranks());
  ends_.reserve(setup.network->links_of[setup.self].size() + kMostAddedLinks);
  for (const LinkId id : setup.network->links_of[setup.self]) {
    const LinkEnd& end = add_end(id);
    if (first[id]) setup.self < end.peer ? dial(end) : enter(end, State::Awaited);
  }
}

LinkEnd& Links::add_end(LinkId id) {
  const LinkSpec& link = setup_.network->links[id];
  LinkEnd& end = ends_.emplace_back(ends_.size(), id, link.peer_of(setup_.self), link.standby);
  ends_to_[end.peer].push_back(&end);
  lives_.emplace_back();
  return end;
}

void Links::add_new() {
  for (const LinkId id : std::span(setup_.network->links_of[setup_.self]).subspan(ends_.size())) {
    enter(add_end(id), State::Down);
    lives_.back().redial_delay = kFirstRedial;
  }
}

LinkEnd* Links::connected_to(Rank peer, const LinkEnd* apart_from) const {
  LinkEnd* found = nullptr;
  for (LinkEnd* end : ends_to_[peer]) {
    if (end == apart_from || end->link() == nullptr) continue;
    if (found == nullptr || !routes_.usable(found->id)) found = end;
  }
  return found;
}

LinkEnd* Links::toward(Rank destination) const {
  const Rank next = routes_.next_rank(destination);
  if (next == Routes::kNoRank) return nullptr;
  const auto cost = [](const LinkEnd* end) { return std::pair(end->standby, !end->link()); };
  LinkEnd* best = nullptr;
  for (LinkEnd* end : ends_to_[next]) {
    if (routes_.usable(end->id) && (best == nullptr || cost(end) < cost(best))) best = end;
  }
  return best;
}

LinkEnd* Links::in_turn(std::size_t turn, Rank not_to) {
  std::vector<LinkEnd*> working;
  for (LinkEnd& end : ends_) {
    if (end.link() != nullptr && routes_.usable(end.id) && end.peer != not_to)
      working.push_back(&end);
  }
  return working.empty() ? nullptr : working[turn % working.size()];
}

bool Links::is_started() const {
  return std::none_of(lives_.begin(), lives_.end(), [](const Life& life) {
    return life.state == State::Awaited || life.state == State::Dialing;
  });
}

void Links::accept() {
  for (transport::Connection& connection : connector_.take()) {
    // The connector learns of a new link just before this layer does. Its peer will dial again.
    const std::size_t index = index_of_link(*setup_.network, setup_.self, connection.id);
    if (index == ends_.size()) continue;
    LinkEnd& end = ends_[index];
    if (routes_.is_dead(end.peer)) {
      turn_away(end, std::move(connection.link));
    } else if (connection.link) {
      open(end, std::move(connection.link));
    } else if (connection.unplugged) {
      if (end.link() != nullptr) take_down(end, connection.error);
    } else if (end.link() != nullptr) {
      continue;  // This end's dial failed, but the peer's got through.
    } else if (connection.refused && connected_to(end.peer) == nullptr) {
      listener_.on_gone(end.peer, "its process has ended");
    } else if (lives_[end.index].state >= State::Down) {
      enter(end, State::Down);
    } else {
      take_down(end, connection.error);
    }
  }
}

// The link is kept, since closing it could reset the connection before the frame has been read.
void Links::turn_away(const LinkEnd& end, std::unique_ptr<transport::Link> link) {
  if (!link) return;
  link->send(Lane::Small, make_header(Evicted{}), nullptr);
  link->abandon();
  lives_[end.index].turned_away = std::move(link);
}

void Links::tick(Millis elapsed) {
  take_down_failed();
  for (LinkEnd& end : ends_) {
    Life& life = lives_[end.index];
    life.in_state += elapsed;
    if (routes_.is_dead(end.peer)) continue;
    if (life.warned && routes_.is_sound(end.id) && !routes_.has_left(setup_.self)) {
      life.warned = false;
      setup_.log(LogLevel::Warn, describe(end) + " is back");
    }
    // Others route over an awaited link, so a dead peer must be found before they lose patience.
    if (life.state == State::Awaited && life.in_state > setup_.timers.peer_timeout / 4) dial(end);
    if (life.state == State::Down && life.in_state >= life.redial_delay) dial(end);
  }
}

void Links::enter(const LinkEnd& end, State state) {
  lives_[end.index].state = state;
  lives_[end.index].in_state = Millis{0};
}

void Links::dial(const LinkEnd& end) {
  enter(end, lives_[end.index].state == State::Down ? State::Redialing : State::Dialing);
  connector_.dial(end.id);
}

void Links::dial_if_unused(const LinkEnd& end) {
  if (lives_[end.index].state == State::Unused) dial(end);
}

void Links::dial_all(Rank peer) {
  for (const LinkEnd* end : ends_to_[peer]) {
    lives_[end->index].state == State::Down ? dial(*end) : dial_if_unused(*end);
  }
}

void Links::open(LinkEnd& end, std::unique_ptr<transport::Link> link) {
  // Frames on a lossless link are not kept for resending.
  if (end.is_lossless() && end.counters.frames_sent > 0) {
    return listener_.on_gone(end.peer, "the memory shared with it was replaced");
  }
  const bool has_failed = lives_[end.index].state >= State::Down;
  if (end.link() != nullptr) close(end);
  end.open(std::move(link), setup_.timers);
  enter(end, has_failed ? State::OnTrial : State::Up);
  listener_.on_changed(end);
}

void Links::end_trial(const LinkEnd& end) {
  if (!is_on_trial(end)) return;
  enter(end, State::Up);
  report(end);
}

void Links::set_slow(const LinkEnd& end, const std::string& seen) {
  lives_[end.index].slow = lives_[end.index].warned = true;
  setup_.log(LogLevel::Warn, describe(end) + " is slow (" + seen +
                                 "); going round it if other cables allow. Check that cable, its "
                                 "ports' speed and errors (ethtool), and other traffic on it.");
  report(end);
}

void Links::set_sound(const LinkEnd& end) {
  lives_[end.index].slow = false;
  report(end);
}

void Links::report(const LinkEnd& end) {
  if (lives_[end.index].state != State::Up) return;
  routes_.set_link(end.id, is_slow(end) ? LinkState::Slow : LinkState::Up);
}

void Links::close(LinkEnd& end) {
  end.close();
  enter(end, State::Down);
  listener_.on_changed(end);
}

void Links::take_down(LinkEnd& end, const std::string& cause) {
  if (end.is_lossless()) return listener_.on_gone(end.peer, "its process has ended");
  // The links of a rank that has left are expected to end, and both ends see that for themselves.
  // To flood it would swamp a large job that is ending.
  const bool expected = routes_.has_left(end.peer) || routes_.has_left(setup_.self);
  if (expected && !connected_to(end.peer, &end)) return listener_.on_gone(end.peer, cause);
  Life& life = lives_[end.index];
  // A link whose trial fails at either end has never been back, so that is no new failure.
  if (life.state == State::OnTrial || (life.warned && !routes_.is_up(end.id))) {
    life.redial_delay = std::max(life.redial_delay, kRetrialDelay);
  } else {
    setup_.log(expected ? LogLevel::Debug : LogLevel::Warn,
               describe(end) + " is down (" + cause + "); going round it. Check that cable.");
    const bool flapping = end.counters.failures++ > 0 && life.in_state < kStableAfter;
    life.redial_delay = flapping ? std::min(2 * life.redial_delay, kLongestRedial) : kFirstRedial;
  }
  life.warned = true;
  routes_.set_link(end.id, LinkState::Down, !expected);
  close(end);
}

void Links::take_down_failed() {
  for (LinkEnd& end : ends_) {
    if (end.has_failed()) take_down(end, std::string(end.link()->failure()));
  }
}

void Links::close_all(Rank peer) {
  for (LinkEnd* end : ends_to_[peer]) {
    // Ranks with no link to the dead one learn of the trouble from this report.
    if (!end->standby) routes_.set_link(end->id, LinkState::Down, !routes_.has_left(setup_.self));
    close(*end);
  }
}

std::string Links::describe(const LinkEnd& end) const {
  const LinkSpec& link = setup_.network->links[end.id];
  const auto name = [&](int side) {
    const std::string& host = setup_.network->host_of[link.ranks[side]];
    return link.ports[side].empty() ? host : host + ":" + link.ports[side];
  };
  const int side = link.side_of(setup_.self);
  return fmt::format("the link from {} to rank {} on {}", name(side), end.peer, name(1 - side));
}

}  // namespace meshccl::channel
