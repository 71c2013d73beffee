// The entry points for the version, errors and memory.
#include <iterator>

#include "integrations/nccl/drop_in/environment.hpp"
#include "integrations/nccl/drop_in/process.hpp"
#include "integrations/nccl/drop_in/report.hpp"

using namespace meshccl;
using namespace meshccl::drop_in;

ncclResult_t ncclGetVersion(int* version) {
  return guard(__func__, [&] { required(version, "the version") = kNcclVersion; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {
      "no error",
      "unhandled cuda error (meshccl has logged the cause)",
      "unhandled system error (meshccl has logged the cause)",
      "internal error in meshccl (it has logged the cause)",
      "invalid argument (meshccl has logged the cause)",
      "invalid usage (meshccl has logged the cause)",
      "remote process exited or there was a network error",
      "NCCL operation in progress",
      "timeout: another rank did not arrive",
  };
  static_assert(std::size(kTexts) == ncclNumResults);
  return static_cast<unsigned>(result) < ncclNumResults ? kTexts[result] : "unknown result code";
}

// As in NCCL, it is the last error of the process, on whatever communicator.
const char* ncclGetLastError(ncclComm_t) {
  thread_local char copy[2048];
  copy[last_error().copy(copy, sizeof copy - 1)] = 0;
  return copy;
}

ncclResult_t ncclMemAlloc(void** memory, size_t bytes) {
  return guard(__func__, [&] {
    void*& made = required(memory, "the address");
    made = allocate_on_gpu(bytes);
  });
}

ncclResult_t ncclMemFree(void* memory) {
  return guard(__func__, [&] { free_on_gpu(memory); });
}

// The rest are hints. Every buffer takes the same way, and there is no GPU memory to suspend.

ncclResult_t ncclCommRegister(ncclComm_t comm, void* data, size_t, void** handle) {
  return guard(__func__, [&] {
    Process::get().find(comm);
    required(handle, "the handle") = data;
  });
}

// Null is how NCCL itself says that it has no windows on this hardware.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void*, size_t, ncclWindow_t* window, int) {
  return guard(__func__, [&] {
    Process::get().find(comm);
    required(window, "the window") = nullptr;
  });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t, uint64_t* value) {
  return guard(__func__, [&] {
    Process::get().find(comm);
    required(value, "the value") = 0;
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void*) {
  return guard(__func__, [&] { Process::get().find(comm); });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t) {
  return guard(__func__, [&] { Process::get().find(comm); });
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int) {
  return guard(__func__, [&] { Process::get().find(comm); });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return guard(__func__, [&] { Process::get().find(comm); });
}
