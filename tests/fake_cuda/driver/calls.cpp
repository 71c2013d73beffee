// What every entry point shares, and the calls that need no device.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

thread_local FakeCudaCounts thread_counts{};
thread_local bool calls_forbidden = false;
std::atomic<bool> forked = false;
std::atomic<void (*)(const char*)> call_hook = nullptr;

const char* name_of(CUresult result) {
#define NAMED(name) \
  case name:        \
    return #name;
  switch (result) {
    NAMED(CUDA_SUCCESS)
    NAMED(CUDA_ERROR_INVALID_VALUE)
    NAMED(CUDA_ERROR_OUT_OF_MEMORY)
    NAMED(CUDA_ERROR_NOT_INITIALIZED)
    NAMED(CUDA_ERROR_NO_DEVICE)
    NAMED(CUDA_ERROR_INVALID_DEVICE)
    NAMED(CUDA_ERROR_INVALID_IMAGE)
    NAMED(CUDA_ERROR_INVALID_CONTEXT)
    NAMED(CUDA_ERROR_INVALID_HANDLE)
    NAMED(CUDA_ERROR_ILLEGAL_STATE)
    NAMED(CUDA_ERROR_NOT_FOUND)
    NAMED(CUDA_ERROR_NOT_READY)
    NAMED(CUDA_ERROR_ILLEGAL_ADDRESS)
    NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED)
    NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
    NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)
    NAMED(CUDA_ERROR_LAUNCH_FAILED)
    NAMED(CUDA_ERROR_NOT_PERMITTED)
    NAMED(CUDA_ERROR_NOT_SUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    NAMED(CUDA_ERROR_CAPTURED_EVENT)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
  }
#undef NAMED
  return nullptr;
}

}  // namespace

CUresult call(const char* name, const std::function<void()>& body) {
  // CUDA does not survive a fork, and the child's copy of the lock may be held.
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (const auto hook = call_hook.load()) hook(name);
  const std::lock_guard guard(driver().lock);
  count(&FakeCudaCounts::calls);
  try {
    require(!calls_forbidden, CUDA_ERROR_NOT_PERMITTED,
            "a host function or a user object's destructor must not call CUDA");
    require(driver().initialised || std::string_view(name) == "cuInit", CUDA_ERROR_NOT_INITIALIZED,
            "");
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.reason.empty()) {
      count(&FakeCudaCounts::refusals);
      std::fprintf(stderr, "fake CUDA: %s: %s\n", name, refusal.reason.c_str());
    }
    return refusal.result;
  }
}

void count(std::uint64_t FakeCudaCounts::*counter, std::uint64_t amount) {
  driver().counts.*counter += amount;
  thread_counts.*counter += amount;
}

long setting(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atol(text) : otherwise;
}

void forbid_calls_on_this_thread() { calls_forbidden = true; }

}  // namespace fake_cuda

using namespace fake_cuda;

void fake_cuda_counts(FakeCudaCounts* counts) {
  const std::lock_guard guard(driver().lock);
  *counts = driver().counts;
}

void fake_cuda_thread_counts(FakeCudaCounts* counts) { *counts = thread_counts; }

void fake_cuda_on_call(void (*hook)(const char* name)) { call_hook = hook; }

CUresult cuInit(unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    require(setting("FAKE_CUDA_DEVICES", 1) > 0, CUDA_ERROR_NO_DEVICE, "");
    if (!driver().initialised) ::pthread_atfork(nullptr, nullptr, [] { forked = true; });
    driver().initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  if (version == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *name = name_of(error);
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  if (symbol == nullptr || function == nullptr || version > 13000) return CUDA_ERROR_INVALID_VALUE;
  const std::string name = symbol;
  // Only these two have signatures that differ between the versions that the fake exports.
  const bool older = (name == "cuCtxCreate" || name == "cuStreamGetCaptureInfo") && version < 13000;
  void* self = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = nullptr;
  for (const char* suffix : {older ? "_v2" : "_v4", "_v3", "_v2", "", "WithFlags"}) {
    if (*function == nullptr) *function = ::dlsym(self, (name + suffix).c_str());
  }
  if (status != nullptr) {
    *status =
        *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}
