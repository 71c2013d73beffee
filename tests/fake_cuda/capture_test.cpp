// Each rule of capture, graphs and user objects is broken once here.
#include <functional>

#include "tests/fake_cuda/gpu.hpp"

namespace meshccl::testing {
namespace {

constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
constexpr auto kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

/// The result of the body, and that of the capture.
using Outcome = std::pair<CUresult, CUresult>;
constexpr Outcome kAllowed{CUDA_SUCCESS, CUDA_SUCCESS};
constexpr Outcome spoiled_by(CUresult result) {
  return {result, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
}

struct Capturing : FakeGpu {
  Outcome capture(const std::function<CUresult()>& body, CUstreamCaptureMode mode = kGlobal) {
    OK(cuStreamBeginCapture(one, mode));
    const CUresult result = body();
    return {result, cuStreamEndCapture(one, &graph)};
  }
  CUgraphExec instantiate(const std::function<CUresult()>& body) {
    REQUIRE(capture(body) == kAllowed);
    CUgraphExec runnable = nullptr;
    OK(cuGraphInstantiate(&runnable, graph, 0));
    OK(cuGraphDestroy(graph));
    return runnable;
  }

  CUgraph graph = nullptr;
};

}  // namespace

TEST_CASE_METHOD(Capturing, "An unsafe call spoils a capture, unless a mode allows it") {
  void* host = nullptr;
  const std::function<CUresult()> unsafe_calls[] = {
      [&] { return cuMemAlloc(&device, 8); },
      [&] { return cuMemAllocHost(&host, 8); },
      [&] { return cuMemFree(device); },
      [&] { return cuEventQuery(event); },
      [&] { return cuStreamSynchronize(two); },
      [&] { return cuModuleLoadData(&module, ".version .target"); },
  };
  for (const auto& unsafe : unsafe_calls) {
    const auto relaxed = [&] {
      CUstreamCaptureMode mode = kRelaxed;
      cuThreadExchangeStreamCaptureMode(&mode);
      const CUresult result = unsafe();
      cuThreadExchangeStreamCaptureMode(&mode);
      return result;
    };
    const auto from_another_thread = [&] { return elsewhere(unsafe).get(); };
    const auto fresh = [&](const std::function<CUresult()>& body, CUstreamCaptureMode mode) {
      OK(cuMemAlloc(&device, 8));
      return capture(body, mode);
    };
    CHECK(fresh(unsafe, kGlobal) == spoiled_by(kUnsupported));
    CHECK(fresh(unsafe, kLocal) == spoiled_by(kUnsupported));
    CHECK(fresh(from_another_thread, kGlobal) == spoiled_by(kUnsupported));
    CHECK(fresh(from_another_thread, kLocal) == kAllowed);
    CHECK(fresh(unsafe, kRelaxed) == kAllowed);
    CHECK(fresh(relaxed, kGlobal) == kAllowed);
  }
}

TEST_CASE_METHOD(Capturing, "No mode allows a wait for captured work") {
  CHECK(capture([&] { return cuCtxSynchronize(); }, kRelaxed) == spoiled_by(kUnsupported));
  CHECK(capture([&] { return cuStreamSynchronize(one); }, kRelaxed) == spoiled_by(kUnsupported));
  CHECK(capture([&] { return cuEventRecord(event, one), cuEventQuery(event); }, kRelaxed) ==
        spoiled_by(CUDA_ERROR_CAPTURED_EVENT));
}

TEST_CASE_METHOD(Capturing, "A capture is closed to outside events, and must join its streams") {
  OK(cuEventRecord(other, two));
  CHECK(capture([&] { return cuStreamWaitEvent(one, other, 0); }) ==
        spoiled_by(CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
  const auto fork = [&] {
    return cuEventRecord(event, one), cuStreamWaitEvent(two, event, 0), hold(two);
  };
  CHECK(capture(fork) == Outcome{CUDA_SUCCESS, CUDA_ERROR_STREAM_CAPTURE_UNJOINED});
  CHECK(capture([&] {
          return fork(), cuEventRecord(event, two), cuStreamWaitEvent(one, event, 0);
        }) == kAllowed);
  CHECK(cuStreamWaitEvent(two, event, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuStreamWaitEvent(two, other, CU_EVENT_WAIT_EXTERNAL) == CUDA_ERROR_ILLEGAL_STATE);
  CHECK(cuEventRecordWithFlags(other, two, CU_EVENT_RECORD_EXTERNAL) == CUDA_ERROR_ILLEGAL_STATE);
  CHECK(capture([&] {
          return elsewhere([&] { return cuStreamEndCapture(one, &graph); }).get();
        }).first == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

TEST_CASE_METHOD(Capturing, "The legacy stream is unusable while a blocking stream is captured") {
  const auto use_legacy = [&] { return cuMemsetD8Async(device, 0, 1, nullptr); };
  CHECK(cuStreamBeginCapture(nullptr, kGlobal) == kUnsupported);
  CHECK(capture(use_legacy) == kAllowed);
  OK(cuStreamCreate(&one, CU_STREAM_DEFAULT));
  CHECK(capture(use_legacy) == spoiled_by(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
}

TEST_CASE_METHOD(Capturing, "A capture runs nothing, and a replay repeats its arguments") {
  pinned[0] = pinned[1] = 0;
  const CUgraphExec runnable = instantiate([&] {
    return hold(one, {address_of(pinned + 1), address_of(pinned), 1});
  });
  OK(cuCtxSynchronize());
  CHECK(lane->arrived == 0);
  for (unsigned char round = 1; round <= 3; ++round) {
    pinned[0] = round;
    OK(cuGraphLaunch(runnable, two));
    await_arrival();
    CHECK(pinned[1] == round);
    release();
    OK(cuStreamSynchronize(two));
  }
  OK(cuModuleUnload(module));
  CHECK(cuGraphLaunch(runnable, two) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE_METHOD(Capturing, "External nodes act on their events as of the launch") {
  const CUgraphExec runnable = instantiate([&] {
    cuStreamWaitEvent(one, event, CU_EVENT_WAIT_EXTERNAL);
    return cuEventRecordWithFlags(other, one, CU_EVENT_RECORD_EXTERNAL);
  });
  OK(hold(two));
  OK(cuEventRecord(event, two));
  OK(cuGraphLaunch(runnable, one));
  CHECK(is_held(one));
  CHECK(cuEventQuery(other) == CUDA_ERROR_NOT_READY);
  release();
  OK(cuEventSynchronize(other));
  OK(cuEventDestroy(event));
  CHECK(cuGraphLaunch(runnable, one) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE_METHOD(Capturing, "A user object lives until the last replay has ended") {
  using Freed = std::promise<std::thread::id>;
  auto* promise = new Freed;
  auto freed = promise->get_future();
  const CUgraphExec runnable = instantiate([&] {
    CUstreamCaptureStatus status{};
    CUgraph open = nullptr;
    CUuserObject object = nullptr;
    const auto destroy = [](void* owned) {
      std::unique_ptr<Freed>(static_cast<Freed*>(owned))->set_value(std::this_thread::get_id());
    };
    OK(cuStreamGetCaptureInfo(one, &status, nullptr, &open, nullptr, nullptr, nullptr));
    OK(cuUserObjectCreate(&object, promise, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(open, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    CHECK(cuUserObjectRelease(object, 1) == CUDA_ERROR_INVALID_VALUE);
    return hold(one);
  });
  OK(cuGraphLaunch(runnable, two));
  OK(cuGraphExecDestroy(runnable));
  CHECK(freed.wait_for(10ms) == std::future_status::timeout);
  release();
  CHECK(freed.get() != std::this_thread::get_id());
}

}  // namespace meshccl::testing
