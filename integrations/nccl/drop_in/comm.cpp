#include "integrations/nccl/drop_in/comm.hpp"

#include <fmt/format.h>

#include <thread>

#include "integrations/nccl/drop_in/process.hpp"
#include "integrations/nccl/drop_in/report.hpp"

namespace meshccl::drop_in {
namespace {

/// The other ranks wait for this one at a barrier, so they must hear why it will not come.
CudaCommunicator attach_to_gpu(Communicator& host, Communicator& control) {
  try {
    return CudaCommunicator(host, say);
  } catch (const std::exception& error) {
    control.abort(error.what());
    throw;
  }
}

}  // namespace

Members::Members(Communicator joined, const Device& on)
    : control(std::move(joined)),
      rank(control.rank()),
      size(control.size()),
      device(on),
      host(control.shrink({})),
      cuda(attach_to_gpu(host, control)) {
  control.barrier();
}

void Comm::set_up(std::function<Communicator()> join, const std::shared_ptr<Comm>& parent) {
  (parent ? *parent : *this).begin([self = shared_from_this(), join = std::move(join)]() mutable {
    self->attempt([&] { self->adopt(join()); });
    // What it holds must be let go before the caller goes on, perhaps to exit.
    join = nullptr;
    const Lock lock(self->mutex_);
    self->is_set_up_ = true;
    self->changed_.notify_all();
  });
}

void Comm::adopt(Communicator joined) {
  if (!joined) return;
  device_.make_current();
  const auto made = std::make_shared<Members>(std::move(joined), device_);
  Process::get().leave_at_exit();
  say(LogLevel::Info,
      fmt::format("rank {} of {} is ready, on GPU {}", made->rank, made->size, device_.ordinal));
  const Lock lock(mutex_);
  if (stage_ != Stage::Closed) members_ = made;
}

void Comm::begin(std::function<void()> work) {
  const Lock lock(mutex_);
  // Nothing can interrupt a wait for ranks that have not arrived, so nobody joins this thread.
  std::thread([self = shared_from_this(), turn = begun_, work = std::move(work)]() mutable {
    Lock waiting(self->mutex_);
    self->changed_.wait(waiting, [&] { return self->finished_ == turn; });
    waiting.unlock();
    work();
    work = nullptr;
    waiting.lock();
    ++self->finished_;
    self->changed_.notify_all();
  }).detach();
  ++begun_;
}

void Comm::attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    // A blocking caller gets the error as its result, and it is logged then.
    if (!blocking_) say(LogLevel::Error, error.what());
    const Lock lock(mutex_);
    if (!error_) error_.emplace(static_cast<ErrorCode>(result_of(error)), error.what());
  }
}

void Comm::finalize() {
  members_for_a_call();  // It is refused whenever a call would be.
  {
    const Lock lock(mutex_);
    if (stage_ == Stage::Open) stage_ = Stage::Finalized;
  }
  begin([this] {
    Lock lock(mutex_);
    std::shared_ptr<Members> held = members_;
    if (!held) return;
    is_finalizing_ = true;
    lock.unlock();
    attempt([&] { held->cuda.synchronize(); });
    held.reset();
    lock.lock();
    is_finalizing_ = false;
  });
}

void Comm::revoke() {
  Lock lock(mutex_);
  const std::shared_ptr<Members> held = members(lock);
  stage_ = Stage::Revoked;
  lock.unlock();
  held->cuda.abandon();
}

void Comm::close(bool patiently) {
  Lock lock(mutex_);
  const std::shared_ptr<Members> held = members_;
  if (patiently && held && stage_ != Stage::Revoked) {
    // The members stay in place meanwhile, for another thread to abort.
    changed_.wait(lock, [this] { return finished_ == begun_ || stage_ == Stage::Closed; });
    lock.unlock();
    try {
      held->cuda.synchronize();
    } catch (const Error& error) {
      // Its streams are about to go on, so this may be all that the user hears of it.
      say(LogLevel::Error, std::string("a communicator is destroyed after a failure, so the "
                                       "outputs of its unfinished calls are undefined: ") +
                               error.what());
    }
    lock.lock();
  }
  const bool is_splitting = finished_ != begun_;
  stage_ = Stage::Closed;
  members_.reset();
  changed_.notify_all();
  lock.unlock();
  if (!held) return;
  if (is_splitting) held->control.abort();
  held->cuda.abandon();
  // That ends a finalize, whose thread must let go before the caller goes on, perhaps to exit.
  Lock waiting(mutex_);
  changed_.wait(waiting, [this] { return !is_finalizing_; });
}

const std::shared_ptr<Members>& Comm::members(const Lock&) const {
  if (members_) return members_;
  if (error_) throw Error(*error_);
  if (stage_ == Stage::Closed) {
    throw Error(ErrorCode::InvalidUsage, "the communicator was aborted, or the process is exiting");
  }
  throw Error(ErrorCode::InvalidArgument,
              "the communicator is not ready; end the group that makes it, and wait until "
              "ncclCommGetAsyncError gives ncclSuccess");
}

std::shared_ptr<Members> Comm::members() const { return members(Lock(mutex_)); }

std::shared_ptr<Members> Comm::members_for_a_call() const {
  const Lock lock(mutex_);
  if (stage_ == Stage::Finalized || stage_ == Stage::Revoked) {
    throw Error(ErrorCode::InvalidUsage,
                fmt::format("the communicator was {}; split, shrink or destroy it",
                            stage_ == Stage::Revoked ? "revoked" : "finalized"));
  }
  return members(lock);
}

bool Comm::is_in_progress() const {
  Lock lock(mutex_);
  if (stage_ == Stage::Closed) return false;
  if (error_) throw Error(*error_);
  if (!is_set_up_ || (!blocking_ && finished_ != begun_)) return true;
  const std::shared_ptr<Members> held = stage_ == Stage::Open ? members_ : nullptr;
  lock.unlock();
  if (held) held->cuda.check();
  return false;
}

bool Comm::has_failed() const {
  try {
    is_in_progress();
    return false;
  } catch (const Error&) {
    return true;
  }
}

void Comm::wait() const {
  Lock lock(mutex_);
  changed_.wait(lock,
                [this] { return (is_set_up_ && finished_ == begun_) || stage_ == Stage::Closed; });
  if (stage_ == Stage::Closed) throw Error(ErrorCode::InvalidUsage, "the communicator was aborted");
  if (error_) throw Error(*error_);
}

}  // namespace meshccl::drop_in
