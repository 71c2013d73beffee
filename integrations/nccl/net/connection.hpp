// One end of one of NCCL's one-way connections.
#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <meshccl/meshccl.hpp>
#include <mutex>

namespace meshccl::nccl {

/// The buffers in one receive, as in NCCL's own InfiniBand transport.
inline constexpr int kMaxReceiveBuffers = 8;
inline constexpr std::size_t kMaxMessageBytes = 1 << 30;

/// A connection is a subgroup of its own, with the sender first and the receiver last, so that
/// closing or failing it disturbs no other. NCCL calls from one thread at a time; the lock is for
/// the exit of the process, which may come at any moment.
class Connection {
 public:
  /// What NCCL holds as a request.
  struct Transfer {
    struct Part {
      Request request;
      ConstBuffer buffer;
    };
    Connection* connection;
    int count = 0, finished = 0;  ///< Of `parts`; a free Transfer has none.
    std::array<Part, kMaxReceiveBuffers> parts = {};
  };

  /// What NCCL holds as a memory handle.
  struct Region {
    const std::byte *begin, *end;
    std::shared_ptr<void> registration;
  };

  /// The two ends share `group` when a process connects to itself.
  Connection(std::shared_ptr<Communicator> group, bool sending, int peer);
  ~Connection() { close(); }

  /// Each gives null while the queue is full.
  Transfer* send(const void* data, std::size_t bytes, int tag);
  Transfer* receive(int buffers, void* const* data, const std::size_t* bytes, const int* tags);
  /// True once, when the transfer is done; `bytes`, if not null, then gets one size per buffer.
  bool test(Transfer& transfer, int* bytes);

  Region* add_region(const void* data, std::size_t bytes, std::shared_ptr<void> registration);
  /// NCCL frees a region before it closes the connection, so transfers still in it are cancelled.
  void remove_region(const void* region);

  /// Cancels the transfers in flight; finished sends still arrive. Later calls fail.
  void close() noexcept;

  /// "sending to rank 2", for errors.
  std::string description() const;
  /// True the first time: NCCL polls a broken connection many times.
  bool first_failure() { return !failure_reported_.exchange(true); }

 private:
  Transfer* take_transfer(int limit);
  void start(Transfer& transfer, const Call& call, ConstBuffer buffer);
  void cancel_within(const Region* region, const char* reason);
  void require_open() const;

  const bool sending_;
  const int peer_;  ///< Its rank in the job.
  std::atomic<bool> failure_reported_ = false;

  std::mutex mutex_;  ///< Guards the rest.
  std::shared_ptr<Communicator> group_;
  int peer_in_group_;
  std::list<Region> regions_;
  std::deque<Transfer> transfers_;
  std::vector<Transfer*> free_;
};

/// False if the request is still in flight; one that has failed is not.
bool has_ended(Request& request);

}  // namespace meshccl::nccl
