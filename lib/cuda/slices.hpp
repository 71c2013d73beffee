// Runs one call as a row of host calls, so that loading, the network and storing overlap. Slice k
// is the k-th part of every block. Its size depends on the call alone, never on the memory at hand.
#pragma once

#include <limits>

#include "lib/cuda/copier.hpp"
#include "lib/cuda/ticket.hpp"

namespace meshccl::cuda {

/// What the steps of one launch share.
struct Workspace {
  Communicator& host;
  Pool& pool;
  Copier loads, stores;
  /// The slices that one step may have under way.
  std::size_t window;
  /// Set once the pool had no room for something that could not be put off.
  bool& pool_ran_out;

  /// Takes from the pool, or else from the heap.
  Staged stage(std::size_t bytes);
};

class Slices {
 public:
  static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

  /// `count` is the size of the largest block on any rank.
  Slices(Workspace& workspace, const Step& step, std::size_t count);

  /// Lets host calls start. They take their operator and their peer from here.
  void release(Reduction reduction, int peer);
  /// True if anything moved. Nothing is stored past `store_limit` bytes.
  bool advance(std::size_t store_limit = kNoLimit);
  bool is_done() const { return is_all_added_ && slices_.empty(); }
  /// The bytes of each input block that have been read.
  std::size_t loaded() const { return loaded_; }
  /// The oldest host call in flight, or null.
  Request* awaited();

 private:
  enum class Stage : std::uint8_t { Loading, Loaded, Running, Finished, Storing };

  /// One side of a slice: its blocks back to back in staging, or the caller's own memory.
  struct Part {
    Staged memory;
    std::vector<std::size_t> counts;
    std::size_t total = 0;
    bool is_direct = false;
  };

  struct Slice {
    std::size_t begin = 0, end = 0;
    Part input, output;
    Stage stage = Stage::Loading;
    Copier::Mark mark = 0;
    Request request;  ///< Last, since destroying it waits until the memory is free.
  };

  std::size_t next_count() const;
  bool add_slice();
  bool place(Part& part, const Side& side, const Slice& slice);
  Copier::Mark copy(Copier& copier, const Part& part, const Side& side, const Slice& slice) const;
  void start(Slice& slice);

  Workspace& workspace_;
  const Step& step_;
  const std::size_t element_, count_;
  std::size_t least_ = 0, most_ = 0;  ///< Elements of one block in a slice.
  std::size_t next_ = 0, loaded_ = 0;
  bool is_all_added_ = false, released_ = false;
  Reduction reduction_;
  int peer_ = 0;
  std::deque<Slice> slices_;
};

}  // namespace meshccl::cuda
