// What meshccl keeps for one CUDA context: the kernel, the pool, and the communicators' stations.
#pragma once

#include <atomic>
#include <list>
#include <optional>

#include "lib/cuda/lanes.hpp"
#include "lib/cuda/pool.hpp"

namespace meshccl::cuda {

/// All that a communicator's kernels and graphs refer to. Graphs may outlive the communicator, and
/// freeing would wait for other communicators' kernels, so a station is never freed, only reused.
struct Station {
  Station(Pinned memory, Word turn_address) : lanes(memory), turn(turn_address) {}

  Lanes lanes;
  const Word turn;
  /// Marks the end of the latest call enqueued or replay launched. The next one waits for it.
  Event chain = new_event();
  /// For a group over several streams or communicators. A stream that has joined a capture stays
  /// in it to its end, so each open capture has a side stream of its own.
  Event crossing = new_event();
  Stream eager_side_stream = nullptr;
  std::vector<Stream> captured_side_streams;

  std::atomic<bool> leased = true;
  std::atomic<int> graphs = 0;

  std::mutex mutex;  ///< Guards `spare_events`, which the driver's threads give back.
  std::vector<Event> spare_events;
};

/// A buffer as each side reaches it. `host` is null unless the processor may use it while a kernel
/// runs.
struct Reach {
  Word gpu = 0;
  std::byte* host = nullptr;
};

/// Any thread may call, with context() current.
class Gpu {
 public:
  struct EndLease {
    void operator()(Station* station) const { station->leased = false; }
  };
  using Lease = std::unique_ptr<Station, EndLease>;

  /// That of the calling thread's context. It lasts as long as the process.
  static Gpu& current(std::size_t pool_bytes);
  Gpu(CUctx_st* context, Word id, std::size_t pool_bytes);

  CUctx_st* context() const { return context_; }
  CUfunc_st* courier() const { return courier_; }
  Pool& pool() { return *pool_; }

  Lease lease_station();
  /// Empty if this GPU cannot reach both ends of the range.
  std::optional<Reach> locate(const void* data, std::size_t bytes) const;

 private:
  std::optional<Reach> locate(Word address) const;
  Word new_turn();

  CUctx_st* const context_;
  const Word id_;
  int device_ = 0;
  bool reaches_pageable_ = false, shares_managed_ = false;
  CUfunc_st* courier_ = nullptr;
  Stream setup_stream_ = nullptr;
  std::optional<Pool> pool_;

  std::mutex mutex_;  ///< Guards the rest.
  std::list<Station> stations_;
  Word next_turn_ = 0, end_of_turns_ = 0;
};

}  // namespace meshccl::cuda
