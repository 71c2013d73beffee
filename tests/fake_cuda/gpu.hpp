// What the tests of the fake driver share.
#pragma once

#include <cuda.h>
#include <fake_cuda.hpp>

#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "lib/cuda/mailbox.hpp"
#include "tests/support/catch.hpp"

#define OK(call) REQUIRE((call) == CUDA_SUCCESS)

namespace meshccl::testing {

using namespace std::chrono_literals;

/// A context of its own with two streams, two events, some memory and the courier.
struct FakeGpu {
  static constexpr std::size_t kBytes = 4096;

  FakeGpu() {
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    for (CUstream* stream : {&one, &two}) OK(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING));
    for (CUevent* each : {&event, &other}) OK(cuEventCreate(each, CU_EVENT_DISABLE_TIMING));
    OK(cuMemAlloc(&device, kBytes));
    OK(cuMemAlloc(&turn, sizeof(cuda::Turn)));
    OK(cuMemsetD8(turn, 0, sizeof(cuda::Turn)));
    OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), kBytes));
    OK(cuMemAllocHost(reinterpret_cast<void**>(&lane), sizeof(cuda::Lane)));
    *lane = {};
    OK(cuModuleLoadData(&module, ".version 6.3\n.target sm_70\n.visible .entry courier("));
    OK(cuModuleGetFunction(&courier, module, "courier"));
  }
  FakeGpu(const FakeGpu&) = delete;
  ~FakeGpu() {
    std::atomic_ref(lane->posted).fetch_or(cuda::kAbandon);
    cuCtxDestroy(context);
  }

  /// The kernel holds the stream until release().
  CUresult hold(CUstream stream, cuda::Copy first = {}, cuda::Copy last = {}) {
    void* arguments[] = {&lane, &turn, &++calls, &first, &last};
    return cuLaunchKernel(courier, 1, 1, 1, cuda::kThreadsPerLane, 1, 1, 0, stream, arguments,
                          nullptr);
  }
  void await_arrival() const {
    while (std::atomic_ref(lane->arrived).exchange(0) == 0) std::this_thread::sleep_for(100us);
  }
  void release() { std::atomic_ref(lane->posted).store(2 * ++orders + cuda::kLeave); }

  template <class Call>
  std::future<CUresult> elsewhere(Call call) const {
    return std::async(std::launch::async,
                      [this, call] { return cuCtxSetCurrent(context), call(); });
  }

  /// Whether the stream has still not finished after work that could start would have.
  static bool is_held(CUstream stream) {
    std::this_thread::sleep_for(10ms);
    return cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
  }

  CUcontext context = nullptr;
  CUstream one = nullptr, two = nullptr;
  CUevent event = nullptr, other = nullptr;
  CUdeviceptr device = 0, turn = 0;
  unsigned char* pinned = nullptr;
  cuda::Lane* lane = nullptr;
  CUmodule module = nullptr;
  CUfunction courier = nullptr;
  cuda::Word calls = 0, orders = 0;
};

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace meshccl::testing
