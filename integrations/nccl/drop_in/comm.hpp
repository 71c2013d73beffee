// What lies behind an ncclComm_t.
#pragma once

#include <condition_variable>
#include <meshccl/cuda.hpp>

#include "integrations/nccl/drop_in/device.hpp"
#include "integrations/nccl/drop_in/operators.hpp"

namespace meshccl::drop_in {

/// A communicator once it is set up. A thread holds it for the length of a call, so that another
/// may abort the communicator meanwhile.
struct Members {
  /// Returns when every rank has one. The device's context must be current.
  Members(Communicator joined, const Device& on);

  /// For splitting and shrinking, which must work whatever has become of the calls on streams.
  Communicator control;
  const int rank, size;
  const Device device;
  Communicator host;
  CudaCommunicator cuda;
};

/// The state of a communicator, from before its set-up until after its end. Work that waits for
/// other ranks runs on a thread of its own, so that a caller can poll it or abort it. Any thread
/// may call.
class Comm : public std::enable_shared_from_this<Comm> {
 public:
  Comm(Device device, bool blocking) : device_(device), blocking_(blocking) {}

  const Device& device() const { return device_; }
  bool is_blocking() const { return blocking_; }
  Operators& operators() { return operators_; }

  /// Begins the set-up. `join` gives the ranks, or none to a rank that a split leaves out. If they
  /// come from `parent`, that is in progress meanwhile, and its children are made in order.
  void set_up(std::function<Communicator()> join, const std::shared_ptr<Comm>& parent);
  /// Begins to wait for the calls issued, and refuses later ones.
  void finalize();
  /// Stops the calls in flight, and refuses later ones.
  void revoke();
  /// Ends the communicator, after the calls issued if `patiently`. It does not wait for a set-up.
  void close(bool patiently);

  /// Throws unless the set-up is done.
  std::shared_ptr<Members> members() const;
  /// Also throws once calls are refused.
  std::shared_ptr<Members> members_for_a_call() const;
  /// True while it is being set up, split or finalized. Throws the error that has ended it.
  bool is_in_progress() const;
  bool has_failed() const;
  /// Waits until it is not in progress, and throws if that work failed.
  void wait() const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Stage : std::uint8_t { Open, Finalized, Revoked, Closed };

  /// Runs `work` on a new thread, after the work that was begun before it.
  void begin(std::function<void()> work);
  /// Does not throw: a failure becomes this communicator's error.
  void attempt(const std::function<void()>& work);
  void adopt(Communicator joined);
  const std::shared_ptr<Members>& members(const Lock& lock) const;

  const Device device_;
  const bool blocking_;
  Operators operators_;

  mutable std::mutex mutex_;  ///< Guards the rest.
  mutable std::condition_variable changed_;
  Stage stage_ = Stage::Open;
  bool is_set_up_ = false, is_finalizing_ = false;
  std::uint64_t begun_ = 0, finished_ = 0;  ///< Counts of the work given to begin().
  std::shared_ptr<Members> members_;
  std::optional<Error> error_;
};

}  // namespace meshccl::drop_in
