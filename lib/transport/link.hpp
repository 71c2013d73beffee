// What a transport gives the rest of the library: frames between two ranks, in order per lane.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "lib/os/packet_counts.hpp"
#include "lib/transport/frame.hpp"

namespace meshccl::transport {

/// A backlog on one lane never holds up the other. Either takes frames of any legal size.
enum class Lane : std::uint8_t { Small, Bulk };
inline constexpr std::array<Lane, 2> kLanes = {Lane::Small, Lane::Bulk};
constexpr std::size_t lane_index(Lane lane) { return static_cast<std::size_t>(lane); }

/// Takes frames from Link::poll. It never refuses one, and it may call send() and revoke() on any
/// link, the polled one included. It does not poll or destroy links.
class LinkSink {
 public:
  /// Optional, bulk lane only: where the payload of a frame that is yet to be delivered may be
  /// written, or null for "in your own buffer". Called at most once per frame, in order, and maybe
  /// several frames ahead. A link that gets a pointer must deliver that frame from it, or fail.
  virtual std::byte* place(const FrameHeader& header) = 0;
  /// The header and the payload are valid during the call. The payload may be unaligned.
  virtual void deliver(Lane lane, const FrameHeader& header, const std::byte* payload) = 0;

 protected:
  ~LinkSink() = default;
};

/// No call blocks, throws or allocates per frame. One thread calls at a time. Destroying a link
/// closes it, and no memory of the caller's is read or written afterwards.
class Link {
 public:
  struct Traits {
    std::string_view transport;  ///< "tcp", "shm", "verbs", "verbs-uc", "fabric".
    /// Each lane's descriptor is readable when poll() has work and writable when send() can go on,
    /// and polling costs a system call. Otherwise poll() is cheap and drives sends too.
    bool sockets = false;
    /// Loses nothing while both ranks live, so its frames need no acknowledgement.
    bool lossless = false;
    /// The peer's card can write a bulk payload straight into registered memory.
    bool writes_remotely = false;
  };

  explicit Link(Traits traits) : traits_(traits) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// True once the link has taken the whole frame. After false it may have taken a part, and the
  /// next send on this lane must offer the same header and a payload of the same length, which may
  /// have moved. The link keeps no pointer, with one exception: a bulk payload inside registered
  /// memory may be read until the far end has delivered it.
  virtual bool send(Lane lane, const FrameHeader& header, const std::byte* payload) = 0;
  /// Delivers a bounded batch of frames. True if anything moved, even part of a frame. Once it has
  /// returned, a `sockets` link holds no whole frame undelivered.
  virtual bool poll(Lane lane, LinkSink& sink) = 0;
  /// On return nothing more is written to memory that place() gave. Those frames are dropped; a
  /// link that cannot promise this otherwise shuts itself and fails.
  virtual void revoke() {}
  /// On return `payload`, of a bulk frame that the link took, is read no more, even if it is in
  /// registered memory and undelivered. A link that cannot promise this otherwise fails.
  virtual void recall(const std::byte* /*payload*/) {}

  /// Whether it may still read `payload`, of a bulk frame that it took.
  virtual bool may_read(const std::byte* /*payload*/) const { return false; }
  /// Whether the processor, and not a card, has lately moved the payloads of its bulk lane.
  virtual bool copies_bulk() const { return true; }
  /// While this is set, a `sockets` link's bulk lane takes as much as it can hold, rather than just
  /// enough to keep the cable busy.
  virtual void set_deep(bool /*deep*/) {}
  /// Those of the bulk lane, or zeros if the transport cannot tell.
  virtual os::PacketCounts packet_counts() const { return {}; }

  /// Before a link that is given up is destroyed: its last frames are then not waited for.
  virtual void abandon() {}

  /// What to sleep on; -1 for none. Both lanes may give the same one.
  virtual int descriptor(Lane lane) const = 0;
  /// Not called on `sockets` links. Before a sleep: makes the descriptor turn readable on an
  /// arrival, a failure, or room for a refused send. False if there is work already.
  virtual bool arm() { return true; }
  /// After arm(), slept or not: consumes the wake-ups.
  virtual void disarm() {}

  const Traits& traits() const { return traits_; }
  /// A failed link sends and delivers nothing more.
  bool failed() const { return !failure_.empty(); }
  const std::string& failure() const { return failure_; }

 protected:
  void fail(std::string cause) {
    if (failure_.empty()) failure_ = std::move(cause);
  }

 private:
  Traits traits_;
  std::string failure_;
};

}  // namespace meshccl::transport
