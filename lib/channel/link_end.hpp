// This rank's end of one link, connected or not. Every frame passes through here, and is counted.
#pragma once

#include <memory>

#include "lib/channel/bulk_meter.hpp"
#include "lib/channel/frames.hpp"
#include "lib/channel/heartbeat.hpp"
#include "lib/transport/link.hpp"

namespace meshccl::channel {

using transport::Lane;

class LinkEnd {
 public:
  struct Counters {
    std::uint64_t bytes_sent = 0, bytes_received = 0, frames_sent = 0, frames_received = 0;
    std::uint64_t frames_relayed = 0, frames_resent = 0, failures = 0;
  };

  LinkEnd(std::size_t place, LinkId link, Rank far_rank, bool is_standby)
      : index(place), id(link), peer(far_rank), standby(is_standby) {}

  void open(std::unique_ptr<transport::Link> link, const Timers& timers) {
    link_ = std::move(link);
    transport = link_->traits().transport;
    heartbeat = {timers.heartbeat, patience() * timers.link_timeout};
  }
  void close() {
    if (link_) link_->abandon();
    link_.reset();
    refused_ = {};
    bulk_sent_ = 0;
    bulk_begun_ = false;
    with_workers = false;
  }

  /// The factor on its time limits. A management network may be slow, and busy with other traffic.
  int patience() const { return standby ? 4 : 1; }
  /// It is null while the link is not connected.
  transport::Link* link() const { return link_.get(); }
  bool is_lossless() const { return link_ && link_->traits().lossless; }
  bool has_failed() const { return link_ && link_->failed(); }
  /// Whether the lane's socket has refused a frame, and has not reported room since.
  bool is_full(Lane lane) const { return refused_[std::size_t(lane)] && link_->traits().sockets; }
  bool is_with_workers(Lane lane) const { return with_workers && lane == Lane::Bulk; }
  /// The bytes given to the bulk lane of this connection, with all of a frame that it has begun.
  std::uint64_t bulk_sent() const { return bulk_sent_; }
  void note_room(Lane lane) { refused_[std::size_t(lane)] = false; }

  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) {
    refused_[std::size_t(lane)] = !link_->send(lane, header, payload);
    if (lane == Lane::Bulk && !std::exchange(bulk_begun_, refused_[std::size_t(lane)])) {
      bulk_sent_ += sizeof header + header.length;
    }
    if (refused_[std::size_t(lane)]) return false;
    ++counters.frames_sent;
    counters.bytes_sent += sizeof header + header.length;
    heartbeat.note_sent(header.kind >= kFirstRoutedKind);
    return true;
  }

  bool poll(Lane lane, transport::LinkSink& sink) {
    if (!link_->poll(lane, sink)) return false;
    // On a socket, movement is bytes from the peer. Elsewhere it may be a send that has completed,
    // which proves nothing.
    if (!link_->traits().sockets) return true;
    heartbeat.note_heard();
    if (lane == Lane::Bulk) {
      heartbeat.note_bulk_bytes();
      meter.note_part_of_frame();
    }
    return true;
  }

  void note_received(Lane lane, const FrameHeader& header) {
    if (lane == Lane::Bulk) meter.note_frame(sizeof header + header.length);
    ++counters.frames_received;
    counters.bytes_received += sizeof header + header.length;
    heartbeat.note_heard();
  }

  const std::size_t index;  ///< Its place in this rank's Network::links_of.
  const LinkId id;
  const Rank peer;
  const bool standby;
  std::string_view transport;  ///< That of its latest connection.
  Counters counters;
  Heartbeat heartbeat{{}, {}};
  BulkMeter meter;
  bool with_workers = false;  ///< Only a WorkerRound moves the bytes of its bulk lane.

 private:
  std::unique_ptr<transport::Link> link_;
  std::array<bool, 2> refused_{};
  std::uint64_t bulk_sent_ = 0;
  bool bulk_begun_ = false;
};

}  // namespace meshccl::channel
