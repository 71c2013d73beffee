// Pings this rank's links, and acts on what each one's Heartbeat and BulkMeter find. A silent or
// stuck link is taken down, and a slow one is reported. Either is tried with filler until it is
// well.
#pragma once

#include "lib/channel/sender.hpp"

namespace meshccl::channel {

class LinkHealth {
 public:
  LinkHealth(const Setup& setup, Routes& routes, Links& links, Sender& sender);

  /// Call it again when the network has changed.
  void count_links();
  void on_opened(LinkEnd& end);
  /// Takes a LinkPing or a LinkPong.
  void take(LinkEnd& end, const FrameHeader& header);
  /// `read` polls the link's bulk lane. The link may be closed on return.
  Heartbeat::Verdict tick(LinkEnd& end, Millis elapsed, int slowdown,
                          const std::function<void()>& read);

 private:
  void judge(LinkEnd& end, Millis elapsed, const std::function<void()>& read);
  std::uint64_t filler_wanted(const LinkEnd& end) const;
  void send_pong(LinkEnd& end);

  const Setup& setup_;
  Routes& routes_;
  Links& links_;
  Sender& sender_;
  std::vector<int> users_;           ///< By resource: how many links draw on it.
  std::vector<std::uint64_t> told_;  ///< By LinkEnd::index: the last `bulk_sent` that went out.
};

}  // namespace meshccl::channel
