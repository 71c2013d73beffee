// The sending ends of all channels, and the queue in front of each lane.
//
// A channel is in order from end to end, so a lost frame shows as a gap. The sender rewinds to its
// oldest unacknowledged frame when the route changes, or when a GapCheck finds such a gap. The
// receiver drops whatever it does not expect, so resending too much is harmless.
#pragma once

#include <list>
#include <mutex>

#include "lib/channel/links.hpp"
#include "lib/channel/payload_pool.hpp"
#include "lib/channel/receiver.hpp"

namespace meshccl::channel {

/// Frames to one rank, delivered once and in order over a route that may change.
struct Channel;

class Sender {
 public:
  /// `receiver` is only asked for the acknowledgements that ride on small frames.
  Sender(const Setup& setup, const Routes& routes, Links& links, Receiver& receiver);
  ~Sender();

  /// A channel lives as long as the Sender. An empty route means the shortest path.
  Channel& channel(Rank peer, Lane lane, const Route& route);
  /// The payload is free on return. The channel's part of `header` is overwritten.
  void send(Channel& channel, FrameHeader& header, const std::byte* payload);
  /// The payload stays in use until it is returned to its lender; with none it is copied. The
  /// lowest priority goes first.
  void lend(Channel& channel, const FrameHeader& header, const std::byte* payload, Lender* lender,
            std::uint32_t token, std::uint64_t priority);
  /// Stops reading this lender's payloads, and returns none of them.
  void disown(const Lender& lender);
  /// Sends a frame outside this rank's channels. It is not resent, and it passes their waiting
  /// frames. A lender gets the payload back once the link has taken or lost the frame.
  void send_once(LinkEnd& end, Lane lane, const FrameHeader& header, const std::byte* payload = {},
                 Lender* lender = nullptr, std::uint32_t token = 0);
  /// Does the same over the shortest path to a rank.
  void send_once(Rank peer, const FrameHeader& header, const std::byte* payload = {});
  /// Does the same, with `first` as the first link.
  void send_via(LinkEnd& first, Rank peer, FrameHeader header, const std::byte* payload = {});

  /// The frames before `next_sequence` on that channel to `peer` have arrived.
  void take_ack(Rank peer, std::uint32_t id, std::uint32_t next_sequence);
  /// Resends what is unacknowledged, unless the channel has rewound since it asked.
  void take_gap(Rank peer, std::uint32_t id, Gap gap);

  /// Whether some frame may be waiting for a link.
  bool has_backlog() const { return backlog_; }
  /// Whether a link has refused a frame since the last call.
  bool take_refused() { return std::exchange(refused_, false); }
  /// Offers the waiting frames to their links. Returns whether any was taken.
  bool flush();
  /// Does that for one bulk lane, on any thread. `mutex` guards the Sender, and is not held while
  /// the link moves bytes.
  bool flush_bulk(LinkEnd& end, std::mutex& mutex);

  /// Makes queues for the links that have none.
  void add_queues();
  void hold_bulk(bool hold) { holds_bulk_ = hold; }
  bool has_bulk_in_flight() const;
  /// Drops what was sent once, and has the link's channels resend on its next connection.
  void on_closed(const LinkEnd& end);
  /// Gives each channel the best route that it has now.
  void reroute();
  /// Returns whether frames to `peer` have gone unacknowledged for `patience`.
  bool tick(Rank peer, Millis elapsed, Millis patience);
  /// Drops all frames to a dead rank.
  void drop(Rank peer);
  bool is_all_acknowledged() const;
  /// Whether a link that is in use has a frame to finish.
  bool is_mid_frame() const;
  /// How many frames from send_once() the lane has yet to take.
  std::size_t waiting_once(const LinkEnd& end, Lane lane) {
    return queue_of(end, lane).once.size();
  }
  /// Whether frames from send_once() would hold up no data on the bulk lane, nor a measurement.
  bool has_room_for_filler(const LinkEnd& end);
  PayloadPool& pool() { return pool_; }

 private:
  friend struct Channel;
  struct Frame {
    FrameHeader header;
    const std::byte* payload = nullptr;
    PayloadPool::Copy copy;
    std::array<std::byte, 64> tiny_copy;  ///< It saves the smallest calls a trip to the pool.
    Lender* lender = nullptr;
    std::uint32_t token = 0;
    std::uint64_t priority = 0;
    bool offered = false;  ///< It has its sequence number, so no frame can pass it any more.
    bool relayed = false;  ///< It is counted in `relayed_bytes_`.
  };
  using Frames = std::list<Frame>;
  struct Queue {
    LinkEnd& end;
    Lane lane;
    /// A link may take a part of a frame, and must then be offered the same frame again. That is
    /// this channel's next frame or, if there is no such channel, the first of `once`.
    Channel* begun = nullptr;
    Frames once = {};
    std::vector<Channel*> channels = {};  ///< These may have frames waiting.

    bool is_clear() const { return begun == nullptr && once.empty(); }
  };

  Queue& queue_of(const LinkEnd& end, Lane lane) { return queues_[2 * end.index + int(lane)]; }
  Frame& insert(Frames& frames, Frames::iterator before, const FrameHeader& header,
                const std::byte* payload, Lender* lender = nullptr);
  void finish(Frames& frames, Frames::iterator frame);
  void wake(Channel& channel);
  void address(const Channel& channel, FrameHeader& header);
  Channel* begin_next(Queue& queue);
  bool flush(Queue& queue, std::unique_lock<std::mutex>* lock = nullptr);
  void pass(Channel& channel);
  void set_aside(Channel& channel);
  bool choose_route(Channel& channel);
  void rewind(Channel& channel);
  void check_for_gap(Channel& channel);

  const Setup& setup_;
  const Routes& routes_;
  Links& links_;
  Receiver& receiver_;
  PayloadPool pool_;
  Frames spare_;  ///< Frames are recycled, so that the steady state allocates nothing.
  std::vector<Queue> queues_;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::vector<std::vector<Channel*>> channels_to_;  ///< By rank, and then by Channel::id.
  std::uint64_t next_priority_ = 0;
  std::size_t relayed_bytes_ = 0;  ///< Of the unacknowledged bulk frames that cross a relay.
  bool backlog_ = false, refused_ = false, holds_bulk_ = false;
};

}  // namespace meshccl::channel
