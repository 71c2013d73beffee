// The life of this rank's links: each is dialled, taken down when it fails, and dialled again.
#pragma once

#include <span>

#include "lib/channel/link_end.hpp"
#include "lib/channel/routes.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::channel {

class Links {
 public:
  class Listener {
   public:
    /// The link has been connected or closed.
    virtual void on_changed(LinkEnd& end) = 0;
    /// A link has shown that its peer is gone.
    virtual void on_gone(Rank peer, const std::string& cause) = 0;

   protected:
    ~Listener() = default;
  };

  /// Dials the links that are connected at start. Their ups and downs are recorded in `routes`.
  Links(const Setup& setup, transport::Connector& connector, Routes& routes, Listener& listener);

  /// The ends are in the order of Network::links_of, and never move.
  std::span<LinkEnd> ends() { return ends_; }
  std::span<const LinkEnd> ends() const { return ends_; }
  /// Finds a connected link to a neighbour, if there is one, and a usable one before others.
  LinkEnd* connected_to(Rank peer, const LinkEnd* apart_from = nullptr) const;
  /// Finds the first link of a shortest path, if there is one. It may be yet to be dialled.
  LinkEnd* toward(Rank destination) const;
  /// Each of the connected, usable links as `turn` counts up; null if there is none.
  LinkEnd* in_turn(std::size_t turn, Rank not_to = Routes::kNoRank);
  /// Whether each link that is connected at start has been, or has failed.
  bool is_started() const;

  /// Makes ends for the links that the network has gained. They begin as if they had failed.
  void add_new();
  /// Takes new connections from the connector.
  void accept();
  void tick(Millis elapsed);
  void dial_if_unused(const LinkEnd& end);
  /// Dials every link to a neighbour that is not connected, without the usual delay.
  void dial_all(Rank peer);
  void take_down(LinkEnd& end, const std::string& cause);
  /// Takes down the links whose transports have reported a failure.
  void take_down_failed();
  /// A link that has failed is on trial once it is connected again, and unused until that ends.
  bool is_on_trial(const LinkEnd& end) const { return lives_[end.index].state == State::OnTrial; }
  void end_trial(const LinkEnd& end);
  bool is_slow(const LinkEnd& end) const { return lives_[end.index].slow; }
  void set_slow(const LinkEnd& end, const std::string& seen);
  void set_sound(const LinkEnd& end);
  /// Closes the links to a dead rank for good.
  void close_all(Rank peer);

 private:
  /// An Awaited link is one that the peer is expected to dial.
  enum class State : std::uint8_t { Unused, Awaited, Dialing, Up, Down, Redialing, OnTrial };
  struct Life {
    State state = State::Unused;
    Millis in_state{0}, redial_delay{0};
    bool slow = false;
    bool warned = false;  ///< The log has called it down or slow, and not yet back.
    std::unique_ptr<transport::Link> turned_away;  ///< A dead rank has made this connection.
  };

  LinkEnd& add_end(LinkId id);
  void enter(const LinkEnd& end, State state);
  void report(const LinkEnd& end);
  void dial(const LinkEnd& end);
  void open(LinkEnd& end, std::unique_ptr<transport::Link> link);
  void turn_away(const LinkEnd& end, std::unique_ptr<transport::Link> link);
  void close(LinkEnd& end);
  std::string describe(const LinkEnd& end) const;

  const Setup& setup_;
  transport::Connector& connector_;
  Routes& routes_;
  Listener& listener_;
  std::vector<LinkEnd> ends_;
  std::vector<Life> lives_;                     ///< By LinkEnd::index.
  std::vector<std::vector<LinkEnd*>> ends_to_;  ///< By neighbour.
};

/// Finds the place of a link among those of one of its ranks.
std::size_t index_of_link(const Network& network, Rank rank, LinkId link);

}  // namespace meshccl::channel
