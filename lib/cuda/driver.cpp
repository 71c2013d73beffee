#include "lib/cuda/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <cstring>

namespace meshccl::cuda {
namespace {

template <class... Parameters>
void find_entry(void* library, Entry<Parameters...>& entry) {
  entry.unchecked = reinterpret_cast<decltype(entry.unchecked)>(::dlsym(library, entry.name));
  if (entry.unchecked != nullptr) return;
  throw Error(
      ErrorCode::System,
      fmt::format("this CUDA driver has no {}; install one for CUDA 12.3 or later", entry.name));
}

Driver load_driver() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    throw Error(ErrorCode::System,
                fmt::format("calls on a CUDA stream need NVIDIA's driver ({}); install it, or in a "
                            "container pass --gpus all",
                            ::dlerror()));
  }
  Driver d;
  const auto find = [library](auto&... entries) { (find_entry(library, entries), ...); };
  find(d.error_name, d.current_context, d.context_id, d.context_device, d.push_context,
       d.pop_context, d.device_attribute, d.load_module, d.get_function, d.allocate, d.fill, d.pin,
       d.pinned_address, d.pointer_attributes, d.create_stream, d.synchronize_stream, d.wait_event,
       d.capture_info, d.create_event, d.record_event, d.query_event, d.exchange_capture_mode,
       d.create_user_object, d.release_user_object, d.retain_user_object, d.launch);
  return d;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

void throw_driver_error(const char* function, int result) {
  const char* name = nullptr;
  driver().error_name.unchecked(result, &name);
  throw Error(ErrorCode::System, fmt::format("CUDA's {} failed with {} ({})", function,
                                             name != nullptr ? name : "an unknown error", result));
}

Event new_event() {
  constexpr unsigned kDisableTiming = 2;
  Event event = nullptr;
  driver().create_event(&event, kDisableTiming);
  return event;
}

Stream new_stream() {
  constexpr unsigned kNonBlocking = 1;
  Stream stream = nullptr;
  driver().create_stream(&stream, kNonBlocking);
  return stream;
}

ContextScope::ContextScope(CUctx_st* context) {
  CUctx_st* current = nullptr;
  driver().current_context(&current);
  if (current == context) return;
  driver().push_context(context);
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUctx_st* popped = nullptr;
  if (pushed_) driver().pop_context.unchecked(&popped);
}

Pinned allocate_pinned(std::size_t bytes) {
  constexpr std::size_t kLargestPage = 64 << 10;
  constexpr unsigned kPortableAndMapped = 3;
  bytes = (bytes + kLargestPage - 1) / kLargestPage * kLargestPage;
  Pinned memory{static_cast<std::byte*>(std::aligned_alloc(kLargestPage, bytes))};
  if (memory.host == nullptr) {
    throw Error(ErrorCode::System,
                fmt::format("cannot allocate {} KiB of staging memory; lower MESHCCL_CUDA_POOL",
                            bytes >> 10));
  }
  std::memset(memory.host, 0, bytes);
  if (const int result = driver().pin.unchecked(memory.host, bytes, kPortableAndMapped)) {
    std::free(memory.host);
    throw_driver_error(driver().pin.name, result);
  }
  driver().pinned_address(&memory.gpu, memory.host, 0);
  return memory;
}

}  // namespace meshccl::cuda
