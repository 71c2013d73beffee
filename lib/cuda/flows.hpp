// A flow carries out one step of a ticket, a little at a time, and never blocks.
#pragma once

#include "lib/cuda/slices.hpp"

namespace meshccl::cuda {

/// How the engine's messages name the host call that opens a sliced collective. No call that
/// travels whole has varying counts, so none can be mistaken for it.
constexpr std::string_view kOpeningCall = "allgather of varying counts of uint16";

class Flow {
 public:
  static std::unique_ptr<Flow> of(Workspace& workspace, const Step& step);
  virtual ~Flow() = default;

  /// True if anything moved. A receive stores nothing past `store_limit` bytes.
  virtual bool advance(std::size_t store_limit) = 0;
  virtual bool is_done() const = 0;
  /// A host call that it waits for, or null.
  virtual Request* awaited() { return nullptr; }
  /// For a send, how many bytes of the caller's buffer it has finished reading.
  virtual std::size_t loaded() const { return Slices::kNoLimit; }
};

}  // namespace meshccl::cuda
