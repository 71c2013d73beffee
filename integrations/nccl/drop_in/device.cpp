#include "integrations/nccl/drop_in/device.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <memory>
#include <meshccl/error.hpp>

namespace meshccl::drop_in {
namespace {

constexpr auto kCudaError = static_cast<ErrorCode>(ncclUnhandledCudaError);

void* driver_function(const char* name) {
  static void* const driver = [] {
    if (void* opened = ::dlopen("libcuda.so.1", RTLD_NOW)) return opened;
    throw Error(kCudaError, fmt::format("cannot load the CUDA driver ({}); install NVIDIA's "
                                        "driver, or give Docker --gpus all",
                                        ::dlerror()));
  }();
  if (void* function = ::dlsym(driver, name)) return function;
  throw Error(kCudaError, fmt::format("the CUDA driver has no {}; update it", name));
}

/// The arguments must have the very types that the function takes.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const int result = reinterpret_cast<int (*)(Arguments...)>(driver_function(name))(arguments...);
  if (result == 0) return;
  const char* text = nullptr;
  reinterpret_cast<int (*)(int, const char**)>(driver_function("cuGetErrorString"))(result, &text);
  throw Error(kCudaError, fmt::format("{} failed with CUDA error {}: {}", name, result,
                                      text != nullptr ? text : "unknown"));
}

/// Allocating or freeing would otherwise spoil any thread's capture in global mode.
template <class... Arguments>
void call_beside_captures(const char* name, Arguments... arguments) {
  int mode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
  const auto exchange =
      reinterpret_cast<int (*)(int*)>(driver_function("cuThreadExchangeStreamCaptureMode"));
  exchange(&mode);
  const std::unique_ptr<int, int (*)(int*)> restore(&mode, exchange);
  call_driver(name, arguments...);
}

}  // namespace

Device Device::current() {
  Device device;
  call_driver("cuInit", 0U);
  call_driver("cuCtxGetCurrent", &device.context);
  if (device.context == nullptr) {
    device = primary(0);
    device.make_current();
  }
  call_driver("cuCtxGetDevice", &device.ordinal);
  return device;
}

Device Device::primary(int ordinal) {
  Device device;
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &device.ordinal, ordinal);
  call_driver("cuDevicePrimaryCtxRetain", &device.context, device.ordinal);
  return device;
}

void Device::make_current() const { call_driver("cuCtxSetCurrent", context); }

std::uint64_t capture_of(cudaStream_t stream) {
  int status = 0;
  std::uint64_t id = 0;
  void* const unasked = nullptr;
  call_driver("cuStreamGetCaptureInfo_v2", stream, &status, &id, unasked, unasked, unasked);
  return status == 0 ? 0 : id + 1;
}

void* allocate_on_gpu(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  Device::current();
  unsigned long long address = 0;
  call_beside_captures("cuMemAlloc_v2", &address, bytes);
  return reinterpret_cast<void*>(address);
}

void free_on_gpu(void* memory) {
  if (memory == nullptr) return;
  Device::current();
  call_beside_captures("cuMemFree_v2", reinterpret_cast<unsigned long long>(memory));
}

}  // namespace meshccl::drop_in
