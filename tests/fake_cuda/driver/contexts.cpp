// Devices and contexts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

struct Primary {
  CUcontext context = nullptr;
  int references = 0;
};

auto& contexts() { return immortal<Table<CUcontext, Context>>(); }

/// An array, since a vector would be gone before the thread's other destructors call CUDA.
struct ContextStack {
  static constexpr int kDepth = 64;
  CUcontext entries[kDepth];
  int size;

  CUcontext top() const { return size > 0 ? entries[size - 1] : nullptr; }
  void push(CUcontext context) {
    require(size < kDepth, CUDA_ERROR_OUT_OF_MEMORY, "contexts are pushed and never popped");
    entries[size++] = context;
  }
};
thread_local ContextStack context_stack{};

bool is_spark() {
  const char* profile = std::getenv("FAKE_CUDA_PROFILE");
  return profile != nullptr && std::string_view(profile) == "spark";
}

void require_device(CUdevice device) {
  require(device >= 0 && device < setting("FAKE_CUDA_DEVICES", 1), CUDA_ERROR_INVALID_DEVICE,
          "there is no such device");
}

Primary& primary_of(CUdevice device) {
  require_device(device);
  return immortal<std::map<CUdevice, Primary>>()[device];
}

CUcontext make_context(CUdevice device) {
  require_device(device);
  const auto context = std::make_shared<Context>();
  context->device = device;
  context->reaches_pageable = is_spark();
  context->longest_delay_us = std::max(0L, setting("FAKE_CUDA_DELAY_US", 200));
  context->legacy = make_stream(context, CU_STREAM_DEFAULT);
  context->blocking.clear();
  return context->handle = contexts().add(context);
}

void destroy_context(CUcontext handle) {
  const auto context = contexts().at(handle, CUDA_ERROR_INVALID_CONTEXT);
  contexts().remove(handle);
  drain(*context);
  context->failure = CUDA_ERROR_CONTEXT_IS_DESTROYED;
  free_memory_of(*context);
  context->legacy = nullptr;
  context->blocking.clear();
  context->per_thread.clear();
}

int attribute_of(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 48;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 1536;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return is_spark() ? 12 : 9;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return is_spark() ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      return is_spark() ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST:
      return 0;
  }
  throw Refusal{CUDA_ERROR_INVALID_VALUE, "the fake lacks this attribute"};
}

}  // namespace

std::shared_ptr<Context> current_context() {
  require(context_stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "the thread has no context");
  auto context = contexts().at(context_stack.top(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  enter(*context);
  return context;
}

void enter(Context& context) {
  driver().changed.wait(driver().lock, [&] { return context.exclusive_calls == 0; });
  require(context.failure == CUDA_SUCCESS, context.failure, "");
}

void drain(Context& context) {
  count(&FakeCudaCounts::synchronizations);
  for (const auto& task : Tasks(context.unfinished.begin(), context.unfinished.end())) await(task);
}

void drain_exclusively(Context& context) {
  ++context.exclusive_calls;
  drain(context);
  --context.exclusive_calls;
  driver().changed.notify_all();
  require(context.failure == CUDA_SUCCESS, context.failure, "");
}

}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] {
    require_device(ordinal);
    out(device) = ordinal;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { out(count) = static_cast<int>(setting("FAKE_CUDA_DEVICES", 1)); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    require_device(device);
    require(length > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    std::snprintf(&out(name), length, "fake GPU");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    require_device(device);
    out(value) = attribute_of(attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    Primary& primary = primary_of(device);
    CUcontext& answer = out(context);
    if (primary.references++ == 0) primary.context = make_context(device);
    answer = primary.context;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    Primary& primary = primary_of(device);
    require(primary.references > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--primary.references == 0) destroy_context(primary.context);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, [&] {
    out(active) = primary_of(device).references > 0 ? 1 : 0;
    out(flags) = 0;
  });
}

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams* parameters, unsigned, CUdevice device) {
  return call(__func__, [&] {
    require(parameters == nullptr, CUDA_ERROR_NOT_SUPPORTED, "the fake takes no parameters");
    CUcontext& answer = out(context);
    context_stack.push(answer = make_context(device));
  });
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
  return cuCtxCreate(context, nullptr, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
  return call(__func__, [&] {
    const CUdevice device = contexts().at(context, CUDA_ERROR_INVALID_CONTEXT)->device;
    require(context != primary_of(device).context, CUDA_ERROR_INVALID_CONTEXT,
            "a primary context is released, and not destroyed");
    destroy_context(context);
    if (context_stack.top() == context) --context_stack.size;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    if (context != nullptr) contexts().at(context, CUDA_ERROR_INVALID_CONTEXT);
    if (context_stack.size > 0) --context_stack.size;
    if (context != nullptr) context_stack.push(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] { out(context) = context_stack.top(); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] {
    context_stack.push(contexts().at(context, CUDA_ERROR_INVALID_CONTEXT)->handle);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    require(context_stack.size > 0, CUDA_ERROR_INVALID_CONTEXT, "the thread has no context");
    if (context != nullptr) *context = context_stack.top();
    --context_stack.size;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] {
    // Programs ask this to learn whether there is a context, so that is no broken rule.
    require(context_stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "");
    out(device) = current_context()->device;
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return call(__func__, [&] {
    const auto found = context != nullptr ? contexts().at(context, CUDA_ERROR_CONTEXT_IS_DESTROYED)
                                          : current_context();
    out(id) = reinterpret_cast<std::uintptr_t>(found->handle);
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    current_context();
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    const auto context = current_context();
    refuse_if_capturing(*context);
    drain(*context);
    enter(*context);
  });
}
