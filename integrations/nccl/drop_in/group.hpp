// What a thread asks for between ncclGroupStart and ncclGroupEnd.
#pragma once

#include <vector>

#include "integrations/nccl/drop_in/comm.hpp"
#include "integrations/nccl/drop_in/report.hpp"

namespace meshccl::drop_in {

/// A communicator to be made.
struct SetUp {
  std::shared_ptr<Comm> comm;
  std::function<Communicator()> join;
  std::shared_ptr<Comm> parent = {};
  ncclComm_t* handle = nullptr;  ///< The caller's; null on a rank that a split leaves out.
};

/// Groups nest, and the outermost end launches. A call outside any is a group of one.
class CallGroup {
 public:
  static CallGroup& of_this_thread();

  /// Runs an entry point whose `body` adds to this thread's group.
  template <class Body>
  static ncclResult_t member(const char* function, Body body) noexcept {
    CallGroup& group = of_this_thread();
    group.start();
    const ncclResult_t own = guard(function, [&] { body(group); });
    group.note(own);
    const ncclResult_t launched = group.end(function);
    return own != ncclSuccess ? own : launched;
  }

  void start() { ++depth_; }
  ncclResult_t end(const char* function) noexcept;
  /// Keeps the group from launching if `result` is an error.
  void note(ncclResult_t result);

  void add(std::shared_ptr<Members> members, CudaCall call);
  /// Gives the caller its handle at once, so that another thread can abort the set-up.
  void add(SetUp set_up);

 private:
  struct Pending {
    SetUp set_up;
    ncclComm_t handle;
  };

  void launch_calls();
  void check_sends_to_self() const;
  ncclResult_t launch_set_ups(const char* function);
  static void withdraw(const Pending& pending);

  int depth_ = 0;
  ncclResult_t first_error_ = ncclSuccess;
  std::vector<CudaCall> calls_;
  std::vector<std::shared_ptr<Members>> held_;  ///< One for each of `calls_`.
  std::vector<Pending> set_ups_;
};

}  // namespace meshccl::drop_in
