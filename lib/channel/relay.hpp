// Passes on what is meant for other ranks: frames along their routes, and reports to everyone.
#pragma once

#include "lib/channel/sender.hpp"

namespace meshccl::channel {

class Relay {
 public:
  Relay(const Setup& setup, const Routes& routes, Links& links, Sender& sender)
      : setup_(setup), routes_(routes), links_(links), sender_(sender) {}

  /// It never refuses a frame, so full queues cannot form a cycle. The senders bound what it holds.
  /// The payload is copied if it must wait, unless it lies in one of `slots`.
  void forward(Lane lane, FrameHeader header, const std::byte* payload, Rank from = Routes::kNoRank,
               RelaySlots* slots = nullptr);
  /// Does nothing unless a link to that rank is connected.
  void send_reports(Rank neighbour, std::span<const Report> reports);

  void tick(Millis elapsed) {
    idle_ += elapsed;
    saw_bulk_ = false;
  }
  /// The time since a channel's frame was passed on.
  Millis idle() const { return idle_; }
  /// Whether a bulk frame was passed on since the last tick, so that more are likely to follow.
  bool saw_bulk() const { return saw_bulk_; }

 private:
  /// Null if the frame must be dropped.
  LinkEnd* next_link(FrameHeader& header, Rank from);

  const Setup& setup_;
  const Routes& routes_;
  Links& links_;
  Sender& sender_;
  Millis idle_ = std::chrono::hours(1);
  bool saw_bulk_ = false;
};

}  // namespace meshccl::channel
