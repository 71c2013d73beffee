// The fake is worth having only if it objects, so each rule of memory and streams is broken here.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <numeric>

#include "tests/fake_cuda/gpu.hpp"

namespace meshccl::testing {

TEST_CASE_METHOD(FakeGpu, "The processor cannot read device memory") {
  int ends[2];
  REQUIRE(::pipe(ends) == 0);
  // The system call reports the fault that a load would take.
  CHECK((::write(ends[1], reinterpret_cast<void*>(device), 1) == -1 && errno == EFAULT));
  CHECK(::write(ends[1], pinned, 1) == 1);
  for (const int end : ends) ::close(end);
}

TEST_CASE_METHOD(FakeGpu, "The courier's source runs, and copies at any alignment") {
  const unsigned offset = GENERATE(0, 1, 4);
  std::iota(pinned, pinned + 200, 1);
  OK(hold(one, {device + offset, address_of(pinned), 199},
          {address_of(pinned + 1024), device + offset, 199}));
  await_arrival();
  CHECK(is_held(one));
  release();
  OK(cuStreamSynchronize(one));
  CHECK(std::memcmp(pinned, pinned + 1024, 199) == 0);
  CHECK(pinned[1024 + 199] == 0xCD);
}

TEST_CASE_METHOD(FakeGpu, "A kernel's bad address or trap fails every later call") {
  static unsigned char pageable[16];
  CUresult expected = CUDA_ERROR_ILLEGAL_ADDRESS;
  SECTION("past the end") { OK(hold(one, {device + 1, address_of(pinned), kBytes})); }
  SECTION("pageable") { OK(hold(one, {device, address_of(pageable), 16})); }
  SECTION("trap") {
    OK(hold(one));
    std::atomic_ref(lane->posted).store(cuda::kTrap);
    expected = CUDA_ERROR_LAUNCH_FAILED;
  }
  CHECK(cuStreamSynchronize(one) == expected);
  CHECK(cuStreamSynchronize(two) == expected);
  CHECK(cuMemsetD8Async(device, 0, 1, two) == expected);
}

TEST_CASE("A Spark's GPU reaches pageable memory") {
  ::setenv("FAKE_CUDA_PROFILE", "spark", 1);
  FakeGpu gpu;
  ::unsetenv("FAKE_CUDA_PROFILE");
  const unsigned char pageable = 7;
  gpu.release();
  OK(gpu.hold(gpu.one, {address_of(gpu.pinned), address_of(&pageable), 1}));
  OK(cuStreamSynchronize(gpu.one));
  CHECK(gpu.pinned[0] == 7);
}

TEST_CASE_METHOD(FakeGpu, "Bad ranges, stale handles and a missing context are refused") {
  CHECK(cuMemcpyHtoD(device + 1, pinned, kBytes) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyDtoH(reinterpret_cast<void*>(device), turn, 8) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemFree(device + 1) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemFree(address_of(pinned)) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemHostRegister(pinned + 1, 8, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK(cuMemHostUnregister(pinned) == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  OK(cuStreamDestroy(two));
  CHECK(cuStreamQuery(two) == CUDA_ERROR_INVALID_HANDLE);
  CHECK(std::async(std::launch::async, [&] { return hold(one); }).get() ==
        CUDA_ERROR_INVALID_CONTEXT);
  const FakeGpu second;
  CHECK(hold(second.one) == CUDA_ERROR_INVALID_HANDLE);
  CHECK(cuEventRecord(event, second.one) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE_METHOD(FakeGpu, "Pointers are told apart") {
  CUdeviceptr managed = 0;
  OK(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));
  const auto attribute = [](CUpointer_attribute which, CUdeviceptr pointer) {
    unsigned value = 99;
    void* place = &value;
    OK(cuPointerGetAttributes(1, &which, &place, pointer));
    return value;
  };
  CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, device + 5) == CU_MEMORYTYPE_DEVICE);
  CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pinned)) == CU_MEMORYTYPE_HOST);
  CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(&managed)) == 0);
  CHECK(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, managed) == 1);
  CHECK(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, device) == 0);
  unsigned type = 0;
  CHECK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(&type)) ==
        CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE_METHOD(FakeGpu, "Streams are ordered only by events and by the legacy stream") {
  CUstream blocking = nullptr;
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  OK(hold(nullptr));
  OK(cuEventRecord(event, nullptr));
  for (const CUstream stream : {one, blocking})
    OK(cuMemsetD8Async(device + (stream == one), 1, 1, stream));
  OK(cuStreamSynchronize(one));
  OK(cuStreamWaitEvent(two, event, 0));
  // A later record does not change what a stream already waits for.
  OK(cuEventRecord(event, one));
  CHECK(is_held(two));
  CHECK(is_held(blocking));
  release();
  OK(cuStreamSynchronize(two));
  OK(cuStreamSynchronize(blocking));
}

TEST_CASE_METHOD(FakeGpu, "Work starts late, so a missing wait shows") {
  int early = 0;
  for (int round = 0; round < 200; ++round) {
    OK(cuMemsetD8Async(device, 1, 1, one));
    early += cuStreamQuery(one) == CUDA_ERROR_NOT_READY ? 1 : 0;
    OK(cuStreamSynchronize(one));
  }
  CHECK(early > 20);
}

TEST_CASE_METHOD(FakeGpu, "A copy reads pageable memory at the call, and pinned memory later") {
  unsigned char pageable[2] = {1, 0};
  pinned[0] = 1;
  OK(hold(one));
  OK(cuMemcpyHtoDAsync(device, pageable, 1, one));
  OK(cuMemcpyHtoDAsync(device + 1, pinned, 1, one));
  pageable[0] = pinned[0] = 2;
  release();
  OK(cuMemcpyDtoHAsync(pageable, device, 2, one));
  CHECK((pageable[0] == 1 && pageable[1] == 2));
}

TEST_CASE_METHOD(FakeGpu, "A free waits for a kernel, and other calls wait for the free") {
  OK(hold(one));
  auto freed = elsewhere([&] { return cuMemFree(device); });
  std::future<CUresult> query;
  do {
    query = elsewhere([&] { return cuStreamQuery(two); });
  } while (query.wait_for(50ms) == std::future_status::ready);
  CHECK(freed.wait_for(10ms) == std::future_status::timeout);
  release();
  OK(freed.get());
  OK(query.get());
}

TEST_CASE_METHOD(FakeGpu, "A stream's queue of launches is finite") {
  auto launched = elsewhere([&] {
    while (calls < 1100) hold(one);
    return CUDA_SUCCESS;
  });
  CHECK(launched.wait_for(200ms) == std::future_status::timeout);
  std::atomic_ref(lane->posted).store(cuda::kAbandon);
  launched.get();
  OK(cuStreamSynchronize(one));
}

TEST_CASE_METHOD(FakeGpu, "A host function must not call the driver") {
  CUresult result = CUDA_SUCCESS;
  OK(cuLaunchHostFunc(
      one, [](void* place) { *static_cast<CUresult*>(place) = cuInit(0); }, &result));
  OK(cuStreamSynchronize(one));
  CHECK(result == CUDA_ERROR_NOT_PERMITTED);
}

TEST_CASE_METHOD(FakeGpu, "Calls are counted, for the process and for each thread") {
  FakeCudaCounts before{}, after{}, mine_before{}, mine{};
  fake_cuda_counts(&before);
  fake_cuda_thread_counts(&mine_before);
  release();
  OK(hold(one));
  OK(cuMemcpyDtoHAsync(pinned, device, 1, one));
  OK(cuStreamSynchronize(one));
  OK(elsewhere([&] { return cuMemAlloc(&device, 1); }).get());
  fake_cuda_counts(&after);
  fake_cuda_thread_counts(&mine);
  CHECK(after.launches - before.launches == 1);
  CHECK(after.copies - before.copies == 1);
  CHECK(after.synchronizations - before.synchronizations == 1);
  CHECK(after.allocations - before.allocations == 1);
  CHECK(mine.allocations == mine_before.allocations);
  CHECK(mine.calls - mine_before.calls == 3);
}

TEST_CASE("A name is resolved to the version that was asked for") {
  void* found = nullptr;
  OK(cuGetProcAddress("cuStreamGetCaptureInfo", &found, 12000, 0, nullptr));
  CHECK(found == reinterpret_cast<void*>(cuStreamGetCaptureInfo_v2));
  OK(cuGetProcAddress("cuMemAlloc", &found, 13000, 0, nullptr));
  CHECK(found == reinterpret_cast<void*>(cuMemAlloc));
}

}  // namespace meshccl::testing
