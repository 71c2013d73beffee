// What NCCL's interface leaves no place for but the process: its handles, and its mesh.
#pragma once

#include <meshccl/job_pool.hpp>
#include <unordered_map>

#include "integrations/nccl/drop_in/comm.hpp"

namespace meshccl::drop_in {

/// Any thread may call.
class Process {
 public:
  /// It is never destroyed, since a caller's threads may run on while the process exits.
  static Process& get();

  /// A handle is a number that is never used again, so a stale one is an error and not a crash.
  ncclComm_t add(std::shared_ptr<Comm> comm);
  std::shared_ptr<Comm> find(ncclComm_t handle) const;
  void remove(ncclComm_t handle);

  /// The jobs outlive their communicators, because other ranks may be relaying through this one.
  std::shared_ptr<JobPool> jobs();
  /// Call once CUDA is in use, so that the process leaves its jobs before CUDA shuts down.
  void leave_at_exit();

 private:
  void leave();

  mutable std::mutex mutex_;  ///< Guards the rest.
  std::unordered_map<ncclComm_t, std::shared_ptr<Comm>> comms_;
  std::uintptr_t handles_made_ = 0;
  std::shared_ptr<JobPool> jobs_;
  bool has_left_ = false;
};

}  // namespace meshccl::drop_in
