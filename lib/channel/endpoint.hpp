// The channel layer of one rank: reliable frames to any rank, over links that come and go.
//
// An Endpoint owns the layer's parts, and hands each frame and event to the part that it concerns.
// It has no thread or clock. Its owner calls it from one thread at a time, and tells it how much
// time has passed.
#pragma once

#include "lib/channel/link_health.hpp"
#include "lib/channel/peers.hpp"
#include "lib/channel/poller.hpp"
#include "lib/channel/relay.hpp"
#include "lib/channel/worker_round.hpp"

namespace meshccl::channel {

/// What has become of another rank. One that is Silent may still be running somewhere.
enum class Fate : std::uint8_t { Living, Silent, Ended, EvictedUs };

class Endpoint final : private Links::Listener, private transport::LinkSink {
 public:
  Endpoint(const Network& network, Rank self, transport::Connector& connector,
           FrameHandler& handler, Timers timers, os::Log log);

  // Sending; see Sender.

  Channel& channel(Rank peer, Lane lane, const Route& route = {}) {
    return sender_.channel(peer, lane, route);
  }
  void send(Channel& channel, FrameHeader& header, const std::byte* payload = nullptr) {
    sender_.send(channel, header, payload);
  }
  /// Sends a frame on the small lane's channel that takes the shortest path.
  template <FrameFields Fields>
  void send_to(Rank peer, const Fields& fields, std::string_view text = {}) {
    FrameHeader header = make_header(fields, text.size());
    send(channel(peer, Lane::Small), header, reinterpret_cast<const std::byte*>(text.data()));
  }
  void lend(Channel& channel, const FrameHeader& header, const std::byte* payload, Lender& lender,
            std::uint32_t token, std::uint64_t priority) {
    sender_.lend(channel, header, payload, &lender, token, priority);
  }
  void disown(const Lender& lender) { sender_.disown(lender); }
  /// On return no link writes to a Place of this owner.
  void revoke(std::uint64_t owner) {
    receiver_.revoke([=](const Receiver::Placement& each) { return each.place.owner == owner; });
  }

  // Driving.

  /// Returns whether anything moved. With `expect_bulk` the bulk lanes are read at every call.
  bool poll(bool expect_bulk);
  /// Takes new connections from the connector.
  void accept() { links_.accept(); }
  /// Frames may be delivered from within this too.
  void tick(Millis elapsed);
  /// Appends what to sleep on. Returns false if there is work already; call disarm() either way.
  bool arm(std::vector<pollfd>& descriptors);
  void disarm() { poller_.disarm(); }
  /// Whether a thread asleep since arm() is watching the wrong things. This clears the answer.
  bool take_disturbed() { return std::exchange(relisted_, false) || sender_.take_refused(); }
  /// Whether frames are waiting for a link, or were relayed a moment ago.
  bool wants_driver() const {
    return sender_.has_backlog() || relay_.idle() < setup_.timers.heartbeat;
  }
  /// Leaves the bulk lanes to workers, or with null takes them back, as is needed before arm().
  void use_workers(Workers* workers);
  Workers* workers() const { return workers_; }

  // Links and other ranks.

  /// Whether each link that is connected at start has been, or has failed.
  bool is_started() const { return links_.is_started(); }
  Fate fate_of(Rank rank) const { return fates_[rank]; }
  /// Flushes, and then tells all ranks that this one has left. It goes on relaying.
  void leave();
  /// Whether this rank, having left, is no longer needed.
  bool may_stop() const;

  /// Changes to a later version of the network. Its new links are down until they pass a trial.
  void rewire(std::shared_ptr<const Network> network);
  /// While this is set, channels begin no bulk frame, so that the cables can be measured.
  void hold_bulk(bool hold) { sender_.hold_bulk(hold); }
  bool has_bulk_in_flight() const { return sender_.has_bulk_in_flight(); }

  const Network& network() const { return *setup_.network; }
  /// The latest that rewire() was given, or null.
  const std::shared_ptr<const Network>& later_network() const { return later_network_; }
  const Routes& routes() const { return routes_; }
  std::span<const LinkEnd> links() const { return links_.ends(); }
  const Timers& timers() const { return setup_.timers; }
  PayloadPool& pool() { return sender_.pool(); }

 private:
  std::byte* place(const FrameHeader& header) override;
  void deliver(Lane lane, const FrameHeader& header, const std::byte* payload) override;
  void on_changed(LinkEnd& end) override;
  void on_gone(Rank rank, const std::string& cause) override { lose(rank, Fate::Ended, cause); }
  void lose(Rank rank, Fate fate, const std::string& cause);

  void forward(Lane lane, const FrameHeader& header, const std::byte* payload);
  void take_control_frame(const FrameHeader& header, const std::byte* payload);
  void send_acks(Rank source);
  void act_on_changes();
  void tick_link(LinkEnd& end, Millis elapsed);
  void tick_peer(Rank rank, Millis elapsed);

  Setup setup_;
  std::shared_ptr<const Network> later_network_;
  FrameHandler& handler_;
  Routes routes_{*setup_.network, setup_.self};
  RelaySlots slots_;  ///< It outlives the links, which read and write it.
  Links links_;
  Poller poller_;
  Peers peers_{setup_.network->ranks(), setup_.timers};
  Receiver receiver_{setup_, routes_, handler_, &slots_};
  Sender sender_{setup_, routes_, links_, receiver_};
  Relay relay_{setup_, routes_, links_, sender_};
  LinkHealth health_{setup_, routes_, links_, sender_};
  WorkerRound round_{sender_, receiver_};

  std::vector<Fate> fates_ = std::vector<Fate>(setup_.network->ranks());
  std::vector<Rank> evictors_;  ///< Their links are closed at the end of this poll.
  Workers* workers_ = nullptr;
  LinkEnd* reading_ = nullptr;     ///< This link's frames are being delivered.
  std::vector<Rank> urgent_acks_;  ///< These ranks are sent theirs at the end of this poll.
  bool relisted_ = false;
  std::optional<Millis> since_leaving_;
};

}  // namespace meshccl::channel
