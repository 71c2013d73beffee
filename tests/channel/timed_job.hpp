// Endpoints on simulated cables that have a speed, stepped a millisecond at a time. A cable moves
// the bytes that it was given whether or not its ranks run, as a kernel or a card does.
#pragma once

#include <random>

#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

/// One direction of a cable.
struct Wire {
  double speed_factor = 1;
  bool drops_large_packets = false;
  bool has_long_queue =
      false;  ///< A small frame waits for the bulk bytes that were given before it.
};

/// One direction of one lane of a connection. The first `crossed` frames wait at the far end.
struct Pipe {
  static constexpr double kUnsentLimit = 128 << 10, kReceiveWindow = 512 << 10;
  static double size_of(const FrameHeader& header) { return double(sizeof header + header.length); }

  /// Uses up to `budget` bytes of the wire.
  void carry(const Wire& wire, double& budget, const Pipe& bulk) {
    while (crossed < frames.size() && unread < kReceiveWindow && budget > 0) {
      if (wire.has_long_queue && behind[crossed] > bulk.given - bulk.unsent + 1) return;
      const double size = size_of(frames[crossed]), part = std::min(budget, size - carried);
      if (wire.drops_large_packets && size > 1500) return;
      budget -= part;
      unsent -= part;
      if ((carried += part) < size - 0.001) return;
      carried = 0;
      unread += size;
      ++crossed;
    }
  }

  std::deque<FrameHeader> frames;
  std::deque<std::string> small_payloads;
  std::size_t crossed = 0;
  std::deque<double> behind;  ///< By frame: what the bulk lane had been given before it.
  double carried = 0, unsent = 0, unread = 0, given = 0;
};

struct TimedConnection {
  std::array<std::array<Pipe, 2>, 2> from;  ///< By the sending side, and then by lane.
  bool closed = false;
};

/// Like verbs, it shows only whole frames. Bulk payloads are all zeros, and are not stored.
class TimedLink final : public transport::Link {
 public:
  TimedLink(std::shared_ptr<TimedConnection> connection, int side)
      : Link({"timed"}), connection_(std::move(connection)), side_(side) {}
  ~TimedLink() override { connection_->closed = true; }

  static const std::byte* zeros() {
    static const std::vector<std::byte> all(transport::kMaxPayloadBytes);
    return all.data();
  }
  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) override {
    Pipe& pipe = connection_->from[side_][int(lane)];
    if (pipe.unsent >= Pipe::kUnsentLimit) return false;
    pipe.behind.push_back(connection_->from[side_][int(Lane::Bulk)].given);
    pipe.given += Pipe::size_of(header);
    pipe.frames.push_back(header);
    if (lane == Lane::Small) pipe.small_payloads.push_back(text_of(header, payload));
    pipe.unsent += Pipe::size_of(header);
    return true;
  }
  bool poll(Lane lane, transport::LinkSink& sink) override {
    if (connection_->closed) fail("the peer closed the link");
    Pipe& pipe = connection_->from[1 - side_][int(lane)];
    if (failed() || pipe.crossed == 0) return false;
    const FrameHeader header = pipe.frames.front();
    pipe.frames.pop_front();
    pipe.behind.pop_front();
    --pipe.crossed;
    pipe.unread -= Pipe::size_of(header);
    sink.deliver(lane, header, lane == Lane::Small ? bytes_of(pipe.small_payloads[0]) : zeros());
    if (lane == Lane::Small) pipe.small_payloads.pop_front();
    return true;
  }
  int descriptor(Lane) const override { return -1; }

 private:
  std::shared_ptr<TimedConnection> connection_;
  int side_;
};

/// Every rank keeps sending bulk frames to each of its neighbours, over the link between them.
class TimedJob {
 public:
  struct Member final : FrameHandler, Lender {
    Place place(const FrameHeader&) override { return {}; }
    void deliver(const FrameHeader& header, const std::byte*) override {
      in_order &= fields_of<Note>(header).number == next_from[{header.source, header.channel}]++;
      bytes_from[header.source] += header.length;
    }
    void on_death(Rank rank, const std::string&) override { dead.push_back(rank); }
    void on_returned(std::uint32_t link) override { --in_flight[link]; }

    ScriptedConnector connector;
    std::unique_ptr<Endpoint> endpoint;
    std::map<std::pair<Rank, int>, std::uint32_t> next_from;
    std::map<LinkId, std::uint32_t> next_on, in_flight;
    std::map<Rank, double> bytes_from;
    std::vector<Rank> dead;
    bool in_order = true;
    Millis runs_at{0}, last_tick{0};
    /// After each turn it does not run for up to `longest_pause`. In a turn it polls `polls` times.
    int longest_pause = 0, polls = 4;
  };

  TimedJob(const std::string& shape, unsigned seed)
      : network(build_network(load_topology(shape))),
        wires(network.links.size()),
        members(network.ranks()),
        random(seed),
        connections_(network.links.size()) {
    for (Rank rank = 0; rank < network.ranks(); ++rank) {
      os::Log to_string{.sink = [this](LogLevel, const std::string& line) { log += line + "\n"; }};
      members[rank].endpoint = std::make_unique<Endpoint>(network, rank, members[rank].connector,
                                                          members[rank], Timers{}, to_string);
    }
  }

  void run_for(Millis span) {
    for (const Millis end = now_ + span; now_ < end; ++now_) {
      for (LinkId id = 0; id < wires.size(); ++id) {
        for (int side = 0; side < 2 && connections_[id]; ++side) {
          double budget = double(network.links[id].speed) / 8000 * wires[id][side].speed_factor;
          auto& pipes = connections_[id]->from[side];
          for (Pipe& pipe : pipes) pipe.carry(wires[id][side], budget, pipes[int(Lane::Bulk)]);
        }
      }
      for (Rank rank = 0; rank < network.ranks(); ++rank) {
        if (now_ >= members[rank].runs_at) take_turn(rank);
      }
    }
  }

  /// Returns the ranks that would plan without exactly these links.
  int ranks_without(const std::vector<LinkId>& links) const {
    return int(std::count_if(members.begin(), members.end(), [&](const Member& member) {
      return member.endpoint->routes().down() == links;
    }));
  }
  bool is_intact() const {
    return std::all_of(members.begin(), members.end(),
                       [](const Member& member) { return member.in_order && member.dead.empty(); });
  }

  const Network network;
  std::vector<std::array<Wire, 2>> wires;  ///< By link, and then by the sending side.
  std::vector<Member> members;
  std::minstd_rand random;
  std::uint32_t frame_bytes = 64 << 10, window_bytes = 1 << 20;
  std::string log;

 private:
  void take_turn(Rank rank) {
    Member& member = members[rank];
    Endpoint& endpoint = *member.endpoint;
    for (const LinkId id : std::exchange(member.connector.dialled, {})) {
      if (connections_[id] && !connections_[id]->closed) continue;
      connections_[id] = std::make_shared<TimedConnection>();
      for (const int side : {0, 1}) {
        members[network.links[id].ranks[side]].connector.ready.push_back(
            {id, std::make_unique<TimedLink>(connections_[id], side)});
      }
    }
    endpoint.accept();
    for (const LinkEnd& end : endpoint.links()) {
      for (; !endpoint.routes().is_dead(end.peer) &&
             member.in_flight[end.id] < window_bytes / frame_bytes;) {
        FrameHeader header = make_header(Note{member.next_on[end.id]++}, frame_bytes);
        header.flags = kAckNow;
        ++member.in_flight[end.id];
        endpoint.lend(endpoint.channel(end.peer, Lane::Bulk, {end.id}), header, TimedLink::zeros(),
                      member, end.id, std::uint64_t(now_.count()));
      }
    }
    for (int poll = 0; poll < member.polls && endpoint.poll(true);) ++poll;
    if (now_ - member.last_tick >= endpoint.timers().tick) {
      endpoint.tick(now_ - std::exchange(member.last_tick, now_));
    }
    member.runs_at = now_ + Millis(random() % (member.longest_pause + 1));
  }

  std::vector<std::shared_ptr<TimedConnection>> connections_;
  Millis now_{0};
};

}  // namespace meshccl::channel
