// The channel layer of one rank: reliable frames to any rank, over links that come and go.
//
// A Mesh has no thread or clock of its own. Its owner calls it from one thread at a time, and tells
// it how much time has passed. The methods are spread over mesh_*.cpp, one file per concern.
#pragma once

#include <poll.h>

#include <string>

#include "lib/channel/channel.hpp"
#include "lib/channel/crew.hpp"
#include "lib/channel/link_map.hpp"
#include "lib/os/log.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::channel {

/// The layer above. It may call the Mesh back, but not poll() or tick().
class FrameHandler {
 public:
  /// Where the payload of a frame that will be delivered next may go; see LinkSink::place.
  virtual std::byte* place(const transport::FrameHeader& header) = 0;
  virtual void deliver(const transport::FrameHeader& header, const std::byte* payload) = 0;
  /// Called before the frames lent to that rank are returned.
  virtual void on_death(Rank rank, const std::string& cause) = 0;

 protected:
  ~FrameHandler() = default;
};

/// Every interval of the protocol, derived from how long a rank may be silent.
struct Timers {
  Timers(Millis peer_limit, int crowding);

  Millis peer_timeout;
  Millis tick;          ///< How often the owner should call tick().
  Millis heartbeat;     ///< Silence after which a link is pinged, or a channel probed.
  Millis link_timeout;  ///< How long that ping may go unanswered.
};

class Mesh {
 public:
  Mesh(const Network& network, Rank self, transport::Connector& connector, FrameHandler& handler,
       Crew& crew, Timers timers, os::Log log);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  // Sending (mesh_send.cpp).

  /// Lives as long as the Mesh. An empty route means the shortest path.
  Channel& channel(Rank peer, transport::Lane lane, const Route& route = {});
  /// The payload is free on return. `header` is used as scratch.
  void send(Channel& channel, transport::FrameHeader& header, const std::byte* payload = nullptr);
  /// The payload stays in use until it is returned to its lender.
  void lend(Channel& channel, const transport::FrameHeader& header, const std::byte* payload,
            Lender& lender, std::uint64_t priority);
  /// Stops reading this lender's payloads, and returns none of them.
  void disown(const Lender& lender);
  /// Stops writing to the places given for this stream's frames.
  void revoke(std::uint64_t stream);

  // Driving (mesh_poll.cpp).

  /// True if anything moved. `expect_bulk` makes it look at the bulk lanes every time.
  bool poll(bool expect_bulk);
  /// Takes new links from the connector.
  void accept();
  void tick(Millis elapsed);
  /// Appends what to sleep on. False if there is work already; call disarm() either way.
  bool arm(std::vector<pollfd>& descriptors);
  void disarm();
  /// Whether a thread asleep since arm() is watching the wrong things. Clears the answer.
  bool take_disturbed() { return std::exchange(disturbed_, false); }
  /// Whether frames are waiting for a link, or were relayed a moment ago.
  bool wants_driver() const { return backlog_ || since_relay_ < timers_.heartbeat; }

  // Links and peers (mesh_links.cpp, mesh_peers.cpp).

  /// Whether each link that is connected at start has been, or has failed.
  bool is_started() const;
  /// Finds out, over the next seconds, whether a rank lives.
  void watch(Rank rank) { peers_[rank].watched = 2 * timers_.peer_timeout; }
  bool is_lost(Rank rank) const { return peers_[rank].lost; }
  /// Flushes, and then tells all ranks that this one has left. It goes on relaying.
  void leave();
  /// Whether this rank, having left, may stop.
  bool may_stop() const;

  LinkMap& map() { return map_; }
  const std::deque<LinkPort>& ports() const { return ports_; }
  const Timers& timers() const { return timers_; }
  PayloadPool& pool() { return pool_; }

 private:
  class Sink;
  class CrewSink;

  // mesh_send.cpp
  Outgoing* new_frame(const transport::FrameHeader& header, const std::byte* payload);
  void keep_copy(Outgoing& frame);
  void release(Outgoing* frame);
  void finish(Outgoing* frame);
  void enqueue(Channel& channel, Outgoing* frame);
  void wake(Channel& channel);
  void stamp(Channel& channel, transport::FrameHeader& header);
  void number(Channel& channel, Outgoing* frame);
  bool offer(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
             const std::byte* payload);
  bool count_offer(LinkPort& port, const transport::FrameHeader& header, bool taken);
  bool take_next(LinkPort& port, LaneQueue& queue);
  bool flush(LinkPort& port, transport::Lane lane);
  void send_loose(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
                  const std::byte* payload);
  void send_routed(Rank peer, transport::FrameHeader header, const void* payload = nullptr);

  // mesh_recovery.cpp
  LinkPort* port_toward(Rank destination);
  bool choose_route(Channel& channel);
  void reroute_all();
  void rewind(Channel& channel);
  void probe(Channel& channel);
  void acknowledge(Peer& peer, std::uint32_t id, std::uint32_t next);
  void tick_channels(Millis elapsed);
  void drop_frames(Channel& channel);

  // mesh_receive.cpp
  bool poll_lane(LinkPort& port, transport::Lane lane);
  std::byte* place(LinkPort& port, const transport::FrameHeader& header);
  void receive(LinkPort& port, transport::Lane lane, const transport::FrameHeader& header,
               const std::byte* payload);
  void receive_control(const transport::FrameHeader& header, const std::byte* payload);
  void receive_sequenced(LinkPort& port, const transport::FrameHeader& header,
                         const std::byte* payload);
  void relay(transport::Lane lane, transport::FrameHeader header, const std::byte* payload);
  void forget_placements(LinkPort& port);
  void owe_ack(Rank source, std::uint16_t channel, bool urgent);
  void send_acks(Rank source);

  // mesh_poll.cpp
  bool poll_sockets(bool look_at_bulk);
  void list_links();

  // mesh_crew.cpp
  bool poll_with_crew();
  /// A lossless link's payloads are reduced where they lie, which a crew would turn into a copy.
  bool is_crewed(const LinkPort& port, transport::Lane lane) const {
    return lane == transport::Lane::Bulk && crew_.is_engaged() && port.link &&
           !port.link->traits().lossless;
  }

  // mesh_links.cpp
  void dial(LinkPort& port);
  void connect(LinkPort& port, std::unique_ptr<transport::Link> link);
  void close(LinkPort& port);
  void take_down(LinkPort& port, const std::string& cause);
  void tick_port(LinkPort& port, Millis elapsed);
  void check_heartbeat(LinkPort& port, Millis elapsed);
  void receive_local(LinkPort& port, const transport::FrameHeader& header,
                     const std::byte* payload);
  void publish(std::span<const Report> reports, const LinkPort* from);
  void send_reports(LinkPort& port, std::span<const Report> reports);
  std::string describe(const LinkPort& port) const;

  // mesh_peers.cpp
  void tick_peer(Rank rank, Millis elapsed);
  void lose(Rank rank, const std::string& cause);
  void announce_leaving();

  const Network& network_;
  const Rank self_;
  transport::Connector& connector_;
  FrameHandler& handler_;
  Crew& crew_;
  const Timers timers_;
  const os::Log log_;
  LinkMap map_;

  PayloadPool pool_;
  std::deque<Outgoing> frames_;
  Outgoing* spare_frames_ = nullptr;
  std::vector<Peer> peers_;
  std::deque<LinkPort> ports_;  ///< In the order of Network::links_of.
  std::vector<LinkPort*> socket_ports_, memory_ports_;
  std::vector<pollfd> socket_lanes_;  ///< Two for each of socket_ports_.
  std::vector<Rank> urgent_acks_;
  std::vector<LinkPort*> crew_ports_;
  std::mutex crew_mutex_;

  std::uint64_t next_priority_ = 0;
  std::size_t relayed_bytes_ = 0;
  const std::size_t relay_allowance_;
  unsigned polls_ = 0;
  bool backlog_ = false;      ///< Some queue may be waiting.
  bool link_failed_ = false;  ///< Some link may have failed.
  bool routes_stale_ = false;
  bool disturbed_ = false;
  bool leaving_ = false;
  Millis since_relay_ = std::chrono::hours(1);
  Millis since_bulk_{0};  ///< Since a bulk frame for another rank arrived.
  Millis since_leaving_{0};
};

}  // namespace meshccl::channel
