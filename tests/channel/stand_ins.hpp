// What surrounds a part of the channel layer in its tests: links that only record, a connector that
// does what the test says, and a layer above that keeps what it is given.
#pragma once

#include <deque>
#include <map>

#include "lib/channel/endpoint.hpp"
#include "tests/support/catch.hpp"
#include "topology/file.hpp"

namespace meshccl::channel {

/// A frame of the layer above.
struct Note {
  static constexpr std::uint8_t kKind = kFirstChannelKind;
  std::uint32_t number;
};

struct Recorded {
  FrameHeader header;
  std::string payload;
  Lane lane = Lane::Small;
};

inline const std::byte* bytes_of(const std::string& text) {
  return reinterpret_cast<const std::byte*>(text.data());
}
inline std::string text_of(const FrameHeader& header, const std::byte* payload) {
  return header.length == 0 ? ""
                            : std::string(reinterpret_cast<const char*>(payload), header.length);
}

/// It holds its caller to the rule that a refused frame is offered again, unchanged.
class RecordingLink final : public transport::Link {
 public:
  explicit RecordingLink(Traits traits = {"test"}) : Link(traits) {}
  using Link::fail;

  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) override {
    const Recorded frame{header, text_of(header, payload), lane};
    std::optional<Recorded>& begun = begun_[std::size_t(lane)];
    if (begun && (std::memcmp(&begun->header, &header, sizeof header) != 0 ||
                  begun->payload != frame.payload)) {
      fail("a refused frame was not offered again");
    }
    begun = frame;
    if (full || failed()) return false;
    begun.reset();
    sent.push_back(frame);
    return true;
  }
  bool poll(Lane lane, transport::LinkSink& sink) override {
    if (arriving.empty() || arriving.front().lane != lane) return false;
    sink.deliver(lane, arriving.front().header, bytes_of(arriving.front().payload));
    arriving.pop_front();
    return true;
  }
  void revoke() override { ++revocations; }
  int descriptor(Lane lane) const override { return descriptors[std::size_t(lane)]; }

  /// Returns the payloads of the channels' frames sent since the last call, as "0:a 1:b".
  std::string take_sent() {
    std::string all;
    for (const Recorded& frame : std::exchange(sent, {})) {
      if (frame.header.kind < kFirstChannelKind) continue;
      all += (all.empty() ? "" : " ") + std::to_string(frame.header.sequence) + ":" + frame.payload;
    }
    return all;
  }

  bool full = false;
  int revocations = 0;
  std::array<int, 2> descriptors{-1, -1};
  std::vector<Recorded> sent;
  std::deque<Recorded> arriving;

 private:
  std::array<std::optional<Recorded>, 2> begun_;
};

struct ScriptedConnector final : transport::Connector {
  void dial(LinkId id) override { dialled.push_back(id); }
  std::vector<transport::Connection> take() override { return std::exchange(ready, {}); }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }

  std::vector<LinkId> dialled;
  std::vector<transport::Connection> ready;
};

struct RecordingHandler : FrameHandler, Lender {
  virtual ~RecordingHandler() = default;
  Place place(const FrameHeader&) override { return next_place; }
  void deliver(const FrameHeader& header, const std::byte* payload) override {
    delivered += text_of(header, payload);
  }
  void on_death(Rank rank, const std::string&) override { dead.push_back(rank); }
  void on_returned(std::uint32_t token) override { returned.push_back(token); }

  Place next_place;
  std::string delivered;
  std::vector<Rank> dead;
  std::vector<std::uint32_t> returned;
};

inline LinkId link_between(const Network& network, Rank a, Rank b) {
  for (const LinkId id : network.links_of[a]) {
    if (network.links[id].peer_of(a) == b) return id;
  }
  throw std::logic_error("no such link");
}

/// The lowest parts of one rank, on which the others are built.
struct OneRank : Links::Listener {
  explicit OneRank(const std::string& shape, Rank self = 0)
      : network(build_network(load_topology(shape))), setup{&network, self} {
    setup.log.sink = [this](LogLevel, const std::string& line) { log += line + "\n"; };
  }
  virtual ~OneRank() = default;
  void on_changed(LinkEnd&) override { ++changes; }
  void on_gone(Rank rank, const std::string&) override { gone.push_back(rank); }

  LinkEnd& end_to(Rank peer) {
    return links
        .ends()[index_of_link(network, setup.self, link_between(network, setup.self, peer))];
  }
  RecordingLink& connect(Rank peer, transport::Link::Traits traits = {"test"}) {
    connector.ready.push_back({end_to(peer).id, std::make_unique<RecordingLink>(traits)});
    links.accept();
    links.end_trial(end_to(peer));
    return static_cast<RecordingLink&>(*end_to(peer).link());
  }

  const Network network;
  Setup setup;
  std::string log;
  int changes = 0;
  std::vector<Rank> gone;
  ScriptedConnector connector;
  RecordingHandler handler;
  Routes routes{network, setup.self};
  Links links{setup, connector, routes, *this};
};

struct SendingRank : OneRank {
  using OneRank::OneRank;
  void on_changed(LinkEnd& end) override {
    if (end.link() == nullptr) sender.on_closed(end);
  }
  void send(Channel& channel, const std::string& text) {
    FrameHeader header = make_header(Note{}, text.size());
    sender.send(channel, header, bytes_of(text));
  }
  void lend(Channel& channel, const std::string& text, std::uint32_t priority) {
    sender.lend(channel, make_header(Note{}, text.size()), bytes_of(text), &handler, priority,
                priority);
  }

  Receiver receiver{setup, routes, handler};
  Sender sender{setup, routes, links, receiver};
};

/// Makes the header of a channel's frame for rank 0.
inline FrameHeader note_from(Rank source, std::uint32_t sequence, std::size_t length = 1) {
  FrameHeader header = make_header(Note{sequence}, length);
  header.source = static_cast<std::uint8_t>(source);
  header.sequence = sequence;
  return header;
}

}  // namespace meshccl::channel
