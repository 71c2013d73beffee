// The life of a link: dialled, watched by heartbeats, taken down, reported, and dialled again.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {
namespace {

// A link that fails again soon after it came back waits twice as long for its next chance.
constexpr Millis kFirstRedial{200};
constexpr Millis kLongestRedial{30'000};
constexpr Millis kStableAfter{10'000};
// A rank with more links than this pings its idle ones less often, to keep an idle job cheap.
constexpr std::size_t kLinksAtFullRate = 8;

void enter(LinkPort& port, LinkPort::State state) {
  port.state = state;
  port.in_state = Millis{0};
}

}  // namespace

bool Mesh::is_started() const {
  return std::none_of(ports_.begin(), ports_.end(), [](const LinkPort& port) {
    return port.state == LinkPort::State::Awaited || port.state == LinkPort::State::Dialing;
  });
}

void Mesh::dial(LinkPort& port) {
  if (port.state == LinkPort::State::Down) {
    port.redialing = true;
  } else {
    enter(port, LinkPort::State::Dialing);
  }
  connector_.dial(port.id);
}

void Mesh::accept() {
  const auto& own = network_.links_of[self_];
  for (transport::Connection& connection : connector_.take()) {
    LinkPort& port = ports_[std::lower_bound(own.begin(), own.end(), connection.id) - own.begin()];
    port.redialing = false;
    if (peers_[port.peer].lost) continue;
    if (connection.link) {
      connect(port, std::move(connection.link));
    } else if (port.link) {
      continue;  // The peer's own dial got through.
    } else if (connection.refused && peers_[port.peer].connected_port() == nullptr) {
      lose(port.peer, "its process has ended");
    } else if (port.state == LinkPort::State::Down) {
      port.in_state = Millis{0};
    } else {
      take_down(port, connection.error);
    }
  }
}

void Mesh::connect(LinkPort& port, std::unique_ptr<transport::Link> link) {
  if (port.link && port.link->traits().lossless && port.counters.frames_sent > 0) {
    return lose(port.peer, "the memory shared with it was replaced");
  }
  if (port.state == LinkPort::State::Down && !leaving_) {
    log_(LogLevel::Warn, fmt::format("{} is back", describe(port)));
  }
  const bool replaces = port.link != nullptr;
  if (replaces) close(port);
  port.link = std::move(link);
  port.transport = port.link->traits().transport;
  port.silent = port.mute = Millis{0};
  port.pinged = Millis{-1};
  enter(port, LinkPort::State::Up);
  list_links();

  send_reports(port, map_.reports());
  const Report report = map_.report(port.id, true);
  publish({&report, 1}, nullptr);
  // What went out on an earlier connection may be lost.
  for (Peer& peer : peers_) {
    for (const auto& channel : peer.channels) {
      if (channel->port == &port) rewind(*channel);
    }
  }
  backlog_ = true;
}

void Mesh::close(LinkPort& port) {
  forget_placements(port);
  if (port.link) port.link->abandon();
  port.link.reset();
  for (LaneQueue& queue : port.lanes) {
    if (queue.current != nullptr) queue.loose.push_back(std::exchange(queue.current, nullptr));
    for (Outgoing* frame : std::exchange(queue.loose, {})) {
      if ((frame->header.flags & kUnsequenced) != 0) {
        finish(frame);
      } else {
        release(frame);
      }
    }
  }
  list_links();
}

void Mesh::take_down(LinkPort& port, const std::string& cause) {
  const bool lossless = port.link && port.link->traits().lossless;
  // The links of a rank that has left end without a word, at both ends.
  const bool parting = map_.has_left(port.peer) || map_.has_left(self_);
  if (lossless || (parting && peers_[port.peer].connected_port(&port) == nullptr)) {
    return lose(port.peer, lossless ? "its process has ended" : cause);
  }
  log_(leaving_ || parting ? LogLevel::Debug : LogLevel::Warn,
       fmt::format("{} is down ({}); going round it. Check that cable.", describe(port), cause));
  const bool flapping = port.counters.failures++ > 0 && port.in_state < kStableAfter;
  port.redial_delay = flapping ? std::min(2 * port.redial_delay, kLongestRedial) : kFirstRedial;
  close(port);
  enter(port, LinkPort::State::Down);
  const Report report = map_.report(port.id, false);
  if (parting) {
    // Both ends go round it unaided. To flood it would swamp a large job that is ending.
    routes_stale_ |= map_.apply(report);
    return;
  }
  // It may have been the link that reports took to this peer.
  LinkPort* const other = peers_[port.peer].connected_port();
  if (other != nullptr) send_reports(*other, map_.reports());
  publish({&report, 1}, nullptr);
}

void Mesh::tick_port(LinkPort& port, Millis elapsed) {
  port.in_state += elapsed;
  if (peers_[port.peer].lost) return;
  switch (port.state) {
    case LinkPort::State::Awaited:
      if (port.in_state > timers_.peer_timeout) dial(port);
      break;
    case LinkPort::State::Down:
      if (!port.redialing && port.in_state >= port.redial_delay) dial(port);
      break;
    case LinkPort::State::Up:
      check_heartbeat(port, elapsed);
      break;
    default:
      break;
  }
}

void Mesh::check_heartbeat(LinkPort& port, Millis elapsed) {
  if (std::exchange(port.sent_at_tick, port.counters.frames_sent) != port.counters.frames_sent) {
    port.mute = Millis{0};
    port.heard_bulk = false;
  } else if ((port.mute += elapsed) >= timers_.heartbeat && port.heard_bulk) {
    // The peer's ping may be stuck behind its own data, so it is answered unasked.
    send_loose(port, transport::Lane::Small, make_header(FrameKind::Pong), nullptr);
  }
  if (std::exchange(port.heard, false)) {
    port.silent = Millis{0};
    port.pinged = Millis{-1};
    port.expecting = false;
    peers_[port.peer].heard = true;
    return;
  }
  port.silent += elapsed;
  if (port.pinged < Millis{0}) {
    const std::size_t links = socket_ports_.size() + memory_ports_.size();
    const auto slowdown = static_cast<int>(port.expecting ? 1 : 1 + links / kLinksAtFullRate);
    if (port.silent < slowdown * timers_.heartbeat) return;
    port.pinged = Millis{0};
    send_loose(port, transport::Lane::Small, make_header(FrameKind::Ping), nullptr);
    return;
  }
  // A management network may be slow, and busy with other traffic.
  if ((port.pinged += elapsed) < (port.standby ? 4 : 1) * timers_.link_timeout) return;
  if (port.link->traits().lossless) {
    watch(port.peer);
  } else {
    take_down(port, fmt::format("no answer for {} ms", port.silent.count()));
  }
}

void Mesh::receive_local(LinkPort& port, const transport::FrameHeader& header,
                         const std::byte* payload) {
  if (kind_of(header) == FrameKind::Ping) {
    send_loose(port, transport::Lane::Small, make_header(FrameKind::Pong), nullptr);
  } else if (kind_of(header) == FrameKind::Reports && header.length >= sizeof(Report)) {
    std::vector<Report> reports(header.length / sizeof(Report));
    std::memcpy(reports.data(), payload, reports.size() * sizeof(Report));
    publish(reports, &port);
  }
}

// Passes on what is news, once to each neighbour. A link that comes up is sent every report, so
// none is missed.
void Mesh::publish(std::span<const Report> reports, const LinkPort* from) {
  std::vector<Report> news;
  for (const Report& report : reports) {
    if (!map_.apply(report)) continue;
    news.push_back(report);
    routes_stale_ |= report.side != Report::kLeaving;
  }
  if (news.empty()) return;
  for (const Peer& peer : peers_) {
    LinkPort* const port = peer.connected_port();
    if (port != nullptr && (from == nullptr || from->peer != port->peer)) send_reports(*port, news);
  }
}

void Mesh::send_reports(LinkPort& port, std::span<const Report> reports) {
  while (!reports.empty()) {
    const auto batch =
        reports.first(std::min(reports.size(), transport::kMaxPayloadBytes / sizeof(Report)));
    transport::FrameHeader header = make_header(FrameKind::Reports);
    header.length = static_cast<std::uint32_t>(batch.size_bytes());
    send_loose(port, transport::Lane::Small, header, std::as_bytes(batch).data());
    reports = reports.subspan(batch.size());
  }
}

std::string Mesh::describe(const LinkPort& port) const {
  const LinkSpec& link = network_.links[port.id];
  const int side = link.side_of(self_);
  const auto end = [&](int at) {
    const std::string& host = network_.host_of[link.ranks[at]];
    return link.ports[at].empty() ? host : host + ":" + link.ports[at];
  };
  return fmt::format("the link from {} to rank {} on {}", end(side), port.peer, end(1 - side));
}

}  // namespace meshccl::channel
