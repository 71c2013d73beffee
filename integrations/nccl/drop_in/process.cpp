#include "integrations/nccl/drop_in/process.hpp"

#include <unistd.h>

#include <cstdlib>

#include "integrations/nccl/drop_in/report.hpp"

namespace meshccl::drop_in {

Process& Process::get() {
  static auto* const process = new Process;
  return *process;
}

ncclComm_t Process::add(std::shared_ptr<Comm> comm) {
  const std::lock_guard lock(mutex_);
  auto* const handle = reinterpret_cast<ncclComm_t>(++handles_made_ * alignof(std::max_align_t));
  comms_.emplace(handle, std::move(comm));
  return handle;
}

std::shared_ptr<Comm> Process::find(ncclComm_t handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = comms_.find(handle);
  if (found != comms_.end()) return found->second;
  throw Error(ErrorCode::InvalidArgument,
              handle == nullptr ? "the communicator is null"
                                : "the communicator has been destroyed, or is another library's");
}

void Process::remove(ncclComm_t handle) {
  std::unique_lock lock(mutex_);
  const auto removed = comms_.extract(handle);
  lock.unlock();
}

std::shared_ptr<JobPool> Process::jobs() {
  const std::lock_guard lock(mutex_);
  if (has_left_) throw Error(ErrorCode::InvalidUsage, "the process is exiting");
  if (!jobs_) jobs_ = std::make_shared<JobPool>(Options{.log = say});
  return jobs_;
}

void Process::leave_at_exit() {
  static const pid_t owner = ::getpid();
  [[maybe_unused]] static const int registered = std::atexit([] {
    // A forked child has the memory, but neither the threads nor the right to close the links.
    if (::getpid() == owner) guard("exit", [] { get().leave(); });
  });
}

// The handles stay valid, for a caller that destroys them later still.
void Process::leave() {
  std::unique_lock lock(mutex_);
  has_left_ = true;
  const auto comms = comms_;
  const std::shared_ptr<JobPool> jobs = std::move(jobs_);
  lock.unlock();
  for (const auto& entry : comms) entry.second->close(false);
  // A set-up that still waits for a rank holds the pool too.
  if (jobs) jobs->close();
}

}  // namespace meshccl::drop_in
