// Serves the bulk lanes that the processor copies for, each on a worker of its own.
//
// Only the moving of bytes runs in parallel. A worker takes frames and places under one mutex, and
// only notes what arrives. The driving thread delivers those frames after the round, so the layers
// above never see a second thread.
#pragma once

#include "lib/channel/sender.hpp"

namespace meshccl::channel {

class WorkerRound {
 public:
  /// A frame that a worker has read. Its payload is in its place, or else in `copy`.
  struct Arrival {
    LinkEnd* end;
    FrameHeader header;
    const std::byte* payload;
    PayloadPool::Copy copy = {};
    bool is_in_slot = false;  ///< It is to be relayed, and holds one of the RelaySlots.
  };

  WorkerRound(Sender& sender, Receiver& receiver) : sender_(sender), receiver_(receiver) {}

  /// Returns whether anything moved. `deliver` is called afterwards, on the calling thread.
  bool run(Workers& workers, std::span<LinkEnd> ends, const std::function<void(Arrival&)>& deliver);

 private:
  class Sink;

  Sender& sender_;
  Receiver& receiver_;
  std::mutex mutex_;  ///< During a round it guards the two above, and `arrivals_`.
  std::vector<LinkEnd*> served_;
  std::vector<Arrival> arrivals_;
};

}  // namespace meshccl::channel
