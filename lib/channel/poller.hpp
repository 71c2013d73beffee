// Chooses which lanes are read at each look, and what a thread with nothing to do sleeps on.
#pragma once

#include <poll.h>

#include <span>

#include "lib/channel/link_end.hpp"

namespace meshccl::channel {

class Poller {
 public:
  struct LinkLane {
    LinkEnd* end;
    Lane lane;
  };

  /// Call it whenever a link has opened or closed.
  void list(std::span<LinkEnd> ends);
  std::size_t connected_links() const { return (always_ + sockets_.size()) / 2; }

  /// Returns the lanes to read now, and tells full sockets that they have room again.
  std::span<const LinkLane> look(bool expect_bulk) {
    const bool bulk = expect_bulk || ++looks_ % kBulkLookInterval == 0;
    if (!bulk && streak_ >= kStreak && looks_ % kWideLookInterval != 0) return {&favourite_, 1};
    if (!sockets_.empty()) look_at_sockets(bulk);
    return std::span(to_read_).subspan(bulk ? 0 : always_ / 2);
  }
  /// While one link's small lane has all the traffic, most looks are at it alone, so that the links
  /// which the calls do not use cost them next to nothing.
  void note_moved(LinkEnd& end, Lane lane) {
    if (lane == Lane::Bulk) return;
    streak_ = std::exchange(favourite_.end, &end) == &end ? std::min(streak_ + 1, kStreak) : 0;
  }

  /// Appends what to sleep on. Returns false if there is work already; call disarm() either way.
  bool arm(std::vector<pollfd>& descriptors);
  void disarm();

 private:
  /// How rarely bulk lanes are read while no bulk frame is expected. On TCP and libfabric each
  /// look is a system call, which a small frame would wait behind.
  static constexpr unsigned kBulkLookInterval = 128;
  static constexpr unsigned kStreak = 8, kWideLookInterval = 16;

  void look_at_sockets(bool bulk);

  /// The first `always_` are the bulk lanes and then the small lanes of links that are read without
  /// asking. The sockets that were ready at the last look follow.
  std::vector<LinkLane> to_read_;
  std::size_t always_ = 0;
  std::vector<LinkLane> sockets_;
  std::vector<pollfd> descriptors_;
  LinkLane favourite_{nullptr, Lane::Small};
  unsigned looks_ = 0, streak_ = 0;
};

}  // namespace meshccl::channel
