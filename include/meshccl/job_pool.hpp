// One set of links for a process that makes many communicators, each from an id of its own.
#pragma once

#include <meshccl/meshccl.hpp>

namespace meshccl {

/// Keeps the jobs that this process has joined, and relays in them until it is destroyed. With
/// MESHCCL_ROOT and MESHCCL_SIZE set, its first communicator also joins the job of all those
/// processes. Any thread may call.
class MESHCCL_API JobPool {
 public:
  /// Joining waits as long as a call does, since a rank may first have a model to load.
  explicit JobPool(const Options& options = {});
  JobPool(const JobPool&) = delete;
  JobPool& operator=(const JobPool&) = delete;
  /// Communicators may outlive it.
  ~JobPool();

  /// As Communicator::from_id, but every rank must call it on a JobPool. If one job holds all their
  /// pools, the communicator is part of that job: its other ranks relay, and nothing is measured
  /// again. Otherwise they make a new job, which has only the cables between them.
  Communicator from_id(const UniqueId& id, int rank, int size);
  /// Leaves the jobs now, as the destructor would, even while other threads wait in from_id().
  /// The pool keeps no later job.
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace meshccl
