// Allocations. The address of device memory is a range with no access, so the processor faults on
// it. Its bytes lie elsewhere, where only kernels and copies find them.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kTotalBytes = std::size_t{16} << 30;

struct Allocation {
  Memory kind = Memory::Pageable;
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  std::byte* storage = nullptr;
  std::shared_ptr<Context> context;
  std::uint64_t id = 0;
};

auto& allocations() { return immortal<std::map<CUdeviceptr, Allocation>>(); }

const Allocation* allocation_at(CUdeviceptr address) {
  auto next = allocations().upper_bound(address);
  if (next == allocations().begin()) return nullptr;
  const Allocation& found = (--next)->second;
  return address - found.address < found.bytes ? &found : nullptr;
}

std::size_t available_bytes() {
  std::size_t bytes = kTotalBytes;
  for (const auto& [address, each] : allocations()) {
    if (each.kind != Memory::Registered) bytes -= each.bytes;
  }
  return bytes;
}

CUdeviceptr allocate(Memory kind, std::size_t bytes) {
  const auto context = current_context();
  refuse_if_unsafe();
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
  void* storage = nullptr;
  require(bytes <= available_bytes() && ::posix_memalign(&storage, kPage, bytes) == 0,
          CUDA_ERROR_OUT_OF_MEMORY, "");
  // CUDA does not clear new memory.
  std::memset(storage, 0xCD, bytes);
  void* visible = storage;
  if (kind == Memory::Device) {
    visible = ::mmap(nullptr, bytes + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (visible == MAP_FAILED) {
      std::free(storage);
      throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
  }
  count(&FakeCudaCounts::allocations);
  if (kind == Memory::Pinned) count(&FakeCudaCounts::pinned_bytes, bytes);
  const auto address = reinterpret_cast<CUdeviceptr>(visible);
  allocations()[address] = {kind,    address,           bytes, static_cast<std::byte*>(storage),
                            context, ++driver().last_id};
  return address;
}

void discard(const Allocation& allocation) {
  if (allocation.kind == Memory::Device) {
    ::munmap(reinterpret_cast<void*>(allocation.address), allocation.bytes + kPage);
  }
  if (allocation.kind != Memory::Registered) std::free(allocation.storage);
}

void free_allocation(CUdeviceptr address, Memory kind, CUresult otherwise) {
  current_context();
  refuse_if_unsafe();
  const auto find = [&] {
    const auto found = allocations().find(address);
    require(found != allocations().end() && found->second.kind == kind, otherwise,
            "no allocation of this kind starts at the address");
    return found;
  };
  const auto owner = find()->second.context;
  drain_exclusively(*owner);
  count(&FakeCudaCounts::frees);
  discard(allocations().extract(find()).mapped());
}

/// A copy, since the wait for an exclusive call releases the lock. Its kind is Pageable if the
/// driver does not know the address.
Allocation look_up(CUdeviceptr address) {
  const Allocation* found = allocation_at(address);
  if (found == nullptr) return {};
  Allocation copy = *found;
  enter(*copy.context);
  return copy;
}

template <class T>
void answer_with(void* place, T value) {
  out(static_cast<T*>(place)) = value;
}

void describe(const Allocation& memory, CUpointer_attribute attribute, CUdeviceptr address,
              void* place) {
  const bool known = memory.kind != Memory::Pageable;
  const bool on_device = memory.kind == Memory::Device || memory.kind == Memory::Managed;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer_with<CUcontext>(place, known ? memory.context->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer_with<unsigned>(
          place, !known ? 0U : unsigned{on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer_with<CUdeviceptr>(place, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer_with(
          place, reinterpret_cast<void*>(known && memory.kind != Memory::Device ? address : 0));
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return answer_with<unsigned long long>(place, memory.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer_with<unsigned>(place, memory.kind == Memory::Managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer_with<int>(place, known ? memory.context->device : -2);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer_with(place, memory.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer_with(place, memory.bytes);
  }
  throw Refusal{CUDA_ERROR_INVALID_VALUE, "the fake lacks this attribute"};
}

}  // namespace

Memory memory_at(CUdeviceptr address) {
  const Allocation* found = allocation_at(address);
  return found != nullptr ? found->kind : Memory::Pageable;
}

std::byte* locate(const Context& context, CUdeviceptr address, std::size_t bytes) {
  const Allocation* found = allocation_at(address);
  if (found == nullptr || bytes > found->address + found->bytes - address) return nullptr;
  if (found->kind == Memory::Device && found->context.get() != &context) return nullptr;
  return found->storage + (address - found->address);
}

std::byte* reach(const Context& context, CUdeviceptr address, std::size_t bytes,
                 bool pageable_too) {
  const std::lock_guard guard(driver().lock);
  if (std::byte* found = locate(context, address, bytes)) return found;
  if (pageable_too && address != 0 && memory_at(address) == Memory::Pageable) {
    return reinterpret_cast<std::byte*>(address);
  }
  char reason[96];
  std::snprintf(reason, sizeof reason, "the GPU cannot reach %zu bytes at %#llx", bytes, address);
  throw Refusal{CUDA_ERROR_ILLEGAL_ADDRESS, reason};
}

void free_memory_of(const Context& context) {
  std::erase_if(allocations(), [&](const auto& entry) {
    if (entry.second.context.get() != &context) return false;
    discard(entry.second);
    return true;
  });
}

}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  return call(__func__, [&] { out(pointer) = allocate(Memory::Device, bytes); });
}

CUresult cuMemAllocManaged(CUdeviceptr* pointer, std::size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, CUDA_ERROR_INVALID_VALUE,
            "there is no such flag");
    out(pointer) = allocate(Memory::Managed, bytes);
  });
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    require(flags < 8, CUDA_ERROR_INVALID_VALUE, "there is no such flag");
    out(pointer) = reinterpret_cast<void*>(allocate(Memory::Pinned, bytes));
  });
}

CUresult cuMemAllocHost(void** pointer, std::size_t bytes) {
  return cuMemHostAlloc(pointer, bytes, 0);
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    if (pointer == 0) return;
    const Memory kind = memory_at(pointer) == Memory::Managed ? Memory::Managed : Memory::Device;
    free_allocation(pointer, kind, CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    if (pointer == nullptr) return;
    free_allocation(reinterpret_cast<CUdeviceptr>(pointer), Memory::Pinned,
                    CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemHostRegister(void* pointer, std::size_t bytes, unsigned) {
  return call(__func__, [&] {
    const auto context = current_context();
    refuse_if_unsafe();
    require(pointer != nullptr && bytes > 0, CUDA_ERROR_INVALID_VALUE, "the range is empty");
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    const auto next = allocations().lower_bound(address);
    require(allocation_at(address) == nullptr &&
                (next == allocations().end() || next->first >= address + bytes),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
            "the driver knows part of the range already");
    count(&FakeCudaCounts::allocations);
    allocations()[address] = {
        Memory::Registered, address, bytes, static_cast<std::byte*>(pointer), context,
        ++driver().last_id};
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call(__func__, [&] {
    free_allocation(reinterpret_cast<CUdeviceptr>(pointer), Memory::Registered,
                    CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* device, void* host, unsigned flags) {
  return call(__func__, [&] {
    current_context();
    const auto address = reinterpret_cast<CUdeviceptr>(host);
    const Memory kind = memory_at(address);
    require(flags == 0 && (kind == Memory::Pinned || kind == Memory::Registered),
            CUDA_ERROR_INVALID_VALUE, "the memory is not pinned, or the flags are not 0");
    out(device) = address;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* bytes, CUdeviceptr pointer) {
  return call(__func__, [&] {
    current_context();
    const Allocation found = look_up(pointer);
    require(found.kind != Memory::Pageable, CUDA_ERROR_NOT_FOUND, "");
    if (base != nullptr) *base = found.address;
    if (bytes != nullptr) *bytes = found.bytes;
  });
}

CUresult cuMemGetInfo(std::size_t* available, std::size_t* total) {
  return call(__func__, [&] {
    current_context();
    out(available) = available_bytes();
    out(total) = kTotalBytes;
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice) {
  return call(__func__, [&] { out(bytes) = kTotalBytes; });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return call(__func__, [&] {
    const Allocation found = look_up(pointer);
    require(found.kind != Memory::Pageable, CUDA_ERROR_INVALID_VALUE, "");
    require(found.kind != Memory::Device || attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER,
            CUDA_ERROR_INVALID_VALUE, "");
    describe(found, attribute, pointer, value);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr pointer) {
  return call(__func__, [&] {
    require(attributes != nullptr && values != nullptr, CUDA_ERROR_INVALID_VALUE, "a list is null");
    const Allocation found = look_up(pointer);
    for (unsigned i = 0; i < count; ++i) describe(found, attributes[i], pointer, values[i]);
  });
}
