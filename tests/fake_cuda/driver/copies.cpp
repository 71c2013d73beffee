// The driver's copies and fills. Each waits no longer than CUDA's "API synchronization behavior"
// promises: a fill, or a copy from pageable memory, may still be under way when its call returns.
#include <algorithm>
#include <cstring>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

/// What a call's name says about one end of the copy.
enum class End { Any, Host, Device };
enum class Form { Synchronous, Asynchronous };

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

Memory check_end(const Context& context, CUdeviceptr address, std::size_t bytes, End end) {
  const Memory kind = memory_at(address);
  const bool fits = kind == Memory::Pageable ? end != End::Device && address != 0
                                             : locate(context, address, bytes) != nullptr;
  require(fits, CUDA_ERROR_INVALID_VALUE, "the range is not within an allocation of the context");
  require(end != End::Host || kind != Memory::Device, CUDA_ERROR_INVALID_VALUE,
          "the host's end of the copy is device memory");
  return kind;
}

void copy_bytes(CUdeviceptr to, End to_end, CUdeviceptr from, End from_end, std::size_t bytes,
                CUstream handle, Form form) {
  count(&FakeCudaCounts::copies);
  const auto stream = find_stream(handle);
  if (bytes == 0) return;
  const Context* context = stream->context.get();
  const Memory target = check_end(*context, to, bytes, to_end);
  const Memory source = check_end(*context, from, bytes, from_end);
  const bool eager = !stream->captured.capture;
  if (form == Form::Synchronous) {
    enqueue(*stream, {});
    refuse_if_unsafe();
  }
  if (eager && source == Memory::Pageable && target == Memory::Device) {
    if (form == Form::Synchronous) synchronize(*stream);
    const auto* first = reinterpret_cast<const std::byte*>(from);
    const auto staged = std::make_shared<std::vector<std::byte>>(first, first + bytes);
    enqueue(*stream, {.pieces = {[=] {
                        std::memcpy(reach(*context, to, bytes, false), staged->data(), bytes);
                      }}});
    return;
  }
  enqueue(*stream, {.pieces = {[=] {
                      std::memmove(reach(*context, to, bytes, target == Memory::Pageable),
                                   reach(*context, from, bytes, source == Memory::Pageable), bytes);
                    }}});
  const bool pageable = source == Memory::Pageable || target == Memory::Pageable;
  const bool within_device = source == Memory::Device && target == Memory::Device;
  if (eager && (pageable || (form == Form::Synchronous && !within_device))) synchronize(*stream);
}

template <class T>
void fill_with(CUdeviceptr to, T value, std::size_t elements, CUstream handle, Form form) {
  count(&FakeCudaCounts::copies);
  const auto stream = find_stream(handle);
  if (elements == 0) return;
  require(to % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE, "the address is not aligned");
  const Context* context = stream->context.get();
  const std::size_t bytes = elements * sizeof(T);
  const Memory target = check_end(*context, to, bytes, End::Device);
  if (form == Form::Synchronous) {
    enqueue(*stream, {});
    refuse_if_unsafe();
  }
  enqueue(*stream, {.pieces = {[=] {
                      std::fill_n(reinterpret_cast<T*>(reach(*context, to, bytes, false)), elements,
                                  value);
                    }}});
  if (form == Form::Synchronous && target != Memory::Device) synchronize(*stream);
}

}  // namespace
}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  return call(__func__,
              [&] { copy_bytes(to, End::Any, from, End::Any, bytes, nullptr, Form::Synchronous); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call(__func__,
              [&] { copy_bytes(to, End::Any, from, End::Any, bytes, stream, Form::Asynchronous); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t bytes) {
  return call(__func__, [&] {
    copy_bytes(to, End::Device, address_of(from), End::Host, bytes, nullptr, Form::Synchronous);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    copy_bytes(to, End::Device, address_of(from), End::Host, bytes, stream, Form::Asynchronous);
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes) {
  return call(__func__, [&] {
    copy_bytes(address_of(to), End::Host, from, End::Device, bytes, nullptr, Form::Synchronous);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    copy_bytes(address_of(to), End::Host, from, End::Device, bytes, stream, Form::Asynchronous);
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  return call(__func__, [&] {
    copy_bytes(to, End::Device, from, End::Device, bytes, nullptr, Form::Synchronous);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    copy_bytes(to, End::Device, from, End::Device, bytes, stream, Form::Asynchronous);
  });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, std::size_t count) {
  return call(__func__, [&] { fill_with(to, value, count, nullptr, Form::Synchronous); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t count, CUstream stream) {
  return call(__func__, [&] { fill_with(to, value, count, stream, Form::Asynchronous); });
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, std::size_t count) {
  return call(__func__, [&] { fill_with(to, value, count, nullptr, Form::Synchronous); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream stream) {
  return call(__func__, [&] { fill_with(to, value, count, stream, Form::Asynchronous); });
}
