#include "streams.hpp"

#include <dlfcn.h>

#include <string>

namespace meshccl::python {
namespace {

/// False if the call fails, or the program has not loaded CUDA's driver.
template <class... Arguments>
bool call_driver(const char* name, Arguments... arguments) {
  void* driver = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* function = driver != nullptr ? ::dlsym(driver, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

/// Makes a GPU's primary context current for a while, unless the thread is on that GPU already.
/// Array libraries set a thread's context only when that thread first needs it.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal) {
    int wanted = 0, current = 0;
    if (ordinal < 0 || !call_driver("cuDeviceGet", &wanted, ordinal)) return;
    if (call_driver("cuCtxGetDevice", &current) && current == wanted) return;
    void* context = nullptr;
    pushed_ = call_driver("cuDevicePrimaryCtxRetain", &context, wanted) &&
              call_driver("cuCtxPushCurrent_v2", context);
    if (!pushed_) {
      throw Error(ErrorCode::System,
                  "CUDA gives no context on GPU " + std::to_string(ordinal) + "; check nvidia-smi");
    }
  }
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope() {
    void* popped = nullptr;
    if (pushed_) call_driver("cuCtxPopCurrent_v2", &popped);
  }

 private:
  bool pushed_ = false;
};

}  // namespace

CudaCommunicator& Streams::open(int device) {
  if (opened_ == nullptr) {
    const std::lock_guard lock(opening_);
    if (opened_ == nullptr) {
      const DeviceScope scope(device);
      opened_ = &communicator_.emplace(*host_);
    }
  }
  return *opened_;
}

}  // namespace meshccl::python
