// Pings this rank's links, and acts on what each one's Heartbeat and meters find. A silent or stuck
// link is taken down, and a slow or lossy one is reported. Each is tried with filler until it is
// well.
#pragma once

#include "lib/channel/echo_meter.hpp"
#include "lib/channel/lane_depth.hpp"
#include "lib/channel/loss_meter.hpp"
#include "lib/channel/sender.hpp"
#include "lib/channel/suspicion.hpp"

namespace meshccl::channel {

class LinkHealth {
 public:
  /// Polls a lane of the link, and returns whether anything moved.
  using Read = std::function<bool(Lane)>;

  LinkHealth(const Setup& setup, Routes& routes, Links& links, Sender& sender);

  /// Call it again when the network has changed.
  void count_links();
  void on_opened(LinkEnd& end);
  /// Takes a LinkPing or a LinkPong.
  void take(LinkEnd& end, const FrameHeader& header);
  /// The link may be closed on return.
  Heartbeat::Verdict tick(LinkEnd& end, Millis elapsed, int slowdown, const Read& read);

 private:
  struct Watch {
    EchoMeter echoes = {};
    LossMeter losses = {};
    LaneDepth depth = {};
    Suspicion suspicion = {};
    std::uint64_t told = 0;  ///< The last `bulk_sent` that went out.
  };

  /// Whether the link has a direct cable to itself.
  bool is_alone(const LinkEnd& end) const;
  /// The link is slow below this many bytes a second.
  double floor_of(const LinkEnd& end) const;
  void set_floor(LinkEnd& end);
  /// `is_dry` says that the small lane has just been found empty.
  void judge(LinkEnd& end, Millis elapsed, bool is_dry, const Read& read);
  void judge_losses(LinkEnd& end, Millis elapsed);
  void send_pong(LinkEnd& end, bool is_dry);
  std::uint64_t filler_wanted(const LinkEnd& end) const;

  const Setup& setup_;
  Routes& routes_;
  Links& links_;
  Sender& sender_;
  std::vector<int> users_;      ///< By resource: how many links draw on it.
  std::vector<Watch> watches_;  ///< By LinkEnd::index.
};

}  // namespace meshccl::channel
