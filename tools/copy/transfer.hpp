// One rank's part in a copy. For each batch, rank 0 lists its pieces, the others say which they
// lack, and those are broadcast. The next batch is listed and started while that one is in flight,
// so the cables do not wait for the disks.
#pragma once

#include <meshccl/meshccl.hpp>

#include "tools/copy/batch.hpp"

namespace meshccl::copy {

/// It means something only on rank 0.
struct Outcome {
  Totals totals;
  int copies = 0;  ///< The places, other than the source, that now hold it.
  std::uint64_t checked_bytes = 0, sent_bytes = 0;
  double seconds = 0;
};

/// Collective. `path` is the source on rank 0, and the destination elsewhere. Rank 0 calls
/// `on_progress` often. A failure on any rank is thrown on all.
Outcome transfer(Communicator& job, const std::string& path,
                 const std::function<void(const Outcome&)>& on_progress);

}  // namespace meshccl::copy
