// Decides whether other ranks live.
//
// A rank is dead only when it answers by no route at all. Its progress thread answers whatever its
// caller is doing, so a late rank is never taken for a dead one.
#pragma once

#include "lib/channel/setup.hpp"

namespace meshccl::channel {

class Peers {
 public:
  enum class Verdict : std::uint8_t { Wait, Ping, PingAndDial, Dead };

  Peers(int ranks, Timers timers) : timers_(timers), peers_(ranks) {}

  void note_heard(Rank rank) { peers_[rank].heard = true; }
  /// Someone waits on this rank, so find out over the next seconds whether it lives.
  void watch(Rank rank) { peers_[rank].watched = 2 * timers_.peer_timeout; }
  Millis silence(Rank rank) const { return peers_[rank].silence; }

  /// A rank that is neither watched nor `troubled` may be silent for ever.
  Verdict tick(Rank rank, Millis elapsed, bool troubled) {
    Peer& peer = peers_[rank];
    peer.watched = std::max(peer.watched - elapsed, Millis{0});
    if (std::exchange(peer.heard, false) || (peer.watched == Millis{0} && !troubled)) {
      peer.silence = peer.pinged_at = Millis{0};
      return Verdict::Wait;
    }
    if ((peer.silence += elapsed) >= timers_.peer_timeout) return Verdict::Dead;
    if (peer.silence < peer.pinged_at + timers_.heartbeat) return Verdict::Wait;
    peer.pinged_at = peer.silence;
    // To try its links one after another could outlast the limit, so all are dialled at once.
    return peer.silence < timers_.peer_timeout / 4 ? Verdict::Ping : Verdict::PingAndDial;
  }

 private:
  struct Peer {
    bool heard = false;
    Millis watched{0}, silence{0}, pinged_at{0};
  };

  const Timers timers_;
  std::vector<Peer> peers_;
};

}  // namespace meshccl::channel
