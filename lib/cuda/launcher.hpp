// The callers' side of a communicator. It only launches, so a graph replays all that it did.
#pragma once

#include <map>

#include "lib/cuda/server.hpp"

namespace meshccl::cuda {

/// Whether a stream is being captured, and into what.
struct CaptureState {
  std::uint64_t id = 0;
  CUgraph_st* graph = nullptr;  ///< Null outside a capture.

  static CaptureState of(Stream stream);
};

/// Any thread may call, with the context current and `mutex` held.
class Launcher {
 public:
  Launcher(const Gpu& gpu, Station& station, Server& server, int rank, int ranks)
      : gpu_(gpu), station_(station), server_(server), writer_(gpu, station.lanes, rank, ranks) {}

  /// Writes the next ticket, as TicketWriter::write does.
  void prepare(std::span<const CudaCall> group, const CudaCommunicator* owner);
  /// Launches the prepared ticket, behind every earlier one.
  void launch(Stream stream, const CaptureState& capture);

  /// Makes later work on `follower` wait for what `leader` has so far.
  void follow(Stream follower, Stream leader);
  Stream side_stream(const CaptureState& capture);

  std::mutex mutex;

 private:
  struct Graph;

  std::shared_ptr<Graph> graph_of(const CaptureState& capture);
  void launch_kernel(Ticket& ticket, Stream stream);

  const Gpu& gpu_;
  Station& station_;
  Server& server_;
  const TicketWriter writer_;

  /// Tickets move between these lists and those of graphs, and so keep their addresses. The first
  /// spare one is the prepared ticket.
  std::list<Ticket> spare_, issued_;
  std::uint64_t reclaimed_ = 0;
  std::map<std::uint64_t, std::weak_ptr<Graph>> graphs_;
};

}  // namespace meshccl::cuda
