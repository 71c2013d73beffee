#include "integrations/nccl/drop_in/group.hpp"

#include <fmt/format.h>

#include <utility>

#include "integrations/nccl/drop_in/process.hpp"

namespace meshccl::drop_in {

CallGroup& CallGroup::of_this_thread() {
  // A plain pointer is still good after the thread's destructors, when those of statics may call.
  thread_local CallGroup* group = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(group, nullptr); }
  };
  if (group == nullptr) {
    thread_local const Owner owner;
    group = new CallGroup;
  }
  return *group;
}

void CallGroup::note(ncclResult_t result) {
  if (first_error_ == ncclSuccess && depth_ > 0) first_error_ = result;
}

void CallGroup::add(std::shared_ptr<Members> members, CudaCall call) {
  call.communicator = &members->cuda;
  held_.push_back(std::move(members));
  calls_.push_back(call);
}

void CallGroup::add(SetUp set_up) {
  ncclComm_t handle = nullptr;
  if (set_up.handle != nullptr) handle = *set_up.handle = Process::get().add(set_up.comm);
  set_ups_.push_back({std::move(set_up), handle});
}

ncclResult_t CallGroup::end(const char* function) noexcept {
  if (depth_ == 0) {
    return report(function, Error(ErrorCode::InvalidUsage,
                                  "this thread is in no group; call ncclGroupStart first"));
  }
  if (--depth_ > 0) return ncclSuccess;
  ncclResult_t result = std::exchange(first_error_, ncclSuccess);
  if (result == ncclSuccess) result = guard(function, [this] { launch_calls(); });
  calls_.clear();
  held_.clear();
  if (result == ncclSuccess) {
    result = launch_set_ups(function);
  } else {
    for (const Pending& pending : set_ups_) withdraw(pending);
  }
  set_ups_.clear();
  return result;
}

void CallGroup::launch_calls() {
  check_sends_to_self();
  bool is_uniform = true;
  for (std::size_t i = 1; i < calls_.size(); ++i) {
    is_uniform = is_uniform && calls_[i].stream == calls_[0].stream &&
                 held_[i]->device.context == held_[0]->device.context;
  }
  if (is_uniform) return CudaCommunicator::enqueue(calls_);

  // One of meshccl's groups lies in one context and one capture, and one of NCCL's need not.
  std::map<std::pair<void*, std::uint64_t>, std::vector<CudaCall>> parts;
  std::map<const Members*, std::uint64_t> captures;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const std::uint64_t capture = capture_of(calls_[i].stream);
    if (captures.emplace(held_[i].get(), capture).first->second != capture) {
      throw Error(ErrorCode::InvalidUsage,
                  "the streams of one communicator in a group must share one capture, or none");
    }
    parts[{held_[i]->device.context, capture}].push_back(calls_[i]);
  }
  for (const auto& part : parts) CudaCommunicator::enqueue(part.second);
}

void CallGroup::check_sends_to_self() const {
  std::map<const Members*, int> unreceived;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i].call;
    if (call.peer != held_[i]->rank) continue;
    if (call.collective == Collective::Send) ++unreceived[held_[i].get()];
    if (call.collective == Collective::Receive) --unreceived[held_[i].get()];
  }
  for (const auto& entry : unreceived) {
    if (entry.second == 0) continue;
    throw Error(ErrorCode::InvalidUsage,
                fmt::format("rank {} {} itself; put the matching {} in the same group",
                            entry.first->rank, entry.second > 0 ? "sends to" : "receives from",
                            entry.second > 0 ? "ncclRecv" : "ncclSend"));
  }
}

// All begin before any is waited for, since they may be ranks of one communicator.
ncclResult_t CallGroup::launch_set_ups(const char* function) {
  ncclResult_t result = ncclSuccess;
  const auto attempt = [&](Pending& pending, auto step) {
    const ncclResult_t own = guard(function, step);
    if (own == ncclSuccess) return;
    if (result == ncclSuccess) result = own;
    withdraw(pending);
    pending.set_up.comm.reset();
  };
  for (Pending& pending : set_ups_) {
    SetUp& set_up = pending.set_up;
    attempt(pending, [&] { set_up.comm->set_up(std::move(set_up.join), set_up.parent); });
  }
  bool in_progress = false;
  for (Pending& pending : set_ups_) {
    const SetUp& set_up = pending.set_up;
    if (!set_up.comm) continue;
    if (!(set_up.parent ? set_up.parent : set_up.comm)->is_blocking()) {
      in_progress = true;
      continue;
    }
    attempt(pending, [&] { set_up.comm->wait(); });
  }
  return result == ncclSuccess && in_progress ? ncclInProgress : result;
}

void CallGroup::withdraw(const Pending& pending) {
  if (pending.handle == nullptr) return;
  Process::get().remove(pending.handle);
  *pending.set_up.handle = nullptr;
}

}  // namespace meshccl::drop_in
