#include "lib/cuda/gpu.hpp"

#include "lib/cuda/courier_ptx.hpp"
#include "lib/os/memory.hpp"

namespace meshccl::cuda {

Gpu& Gpu::current(std::size_t pool_bytes) {
  CUctx_st* context = nullptr;
  if (driver().current_context.unchecked(&context) != 0 || context == nullptr) {
    throw Error(ErrorCode::InvalidArgument,
                "this thread has no CUDA context; call cudaSetDevice or cuCtxSetCurrent first");
  }
  // A context that is made after another was destroyed may get its address, but never its id.
  Word id = 0;
  driver().context_id(context, &id);

  // Never destroyed, since the driver may drop graphs while the process exits.
  static auto& known = *new std::pair<std::mutex, std::list<Gpu>>;
  const std::lock_guard lock(known.first);
  for (Gpu& gpu : known.second) {
    if (gpu.id_ == id) return gpu;
  }
  return known.second.emplace_back(context, id, pool_bytes);
}

Gpu::Gpu(CUctx_st* context, Word id, std::size_t pool_bytes) : context_(context), id_(id) {
  const RelaxedCapture relaxed;
  driver().context_device(&device_);
  const auto has = [this](int attribute) {
    int value = 0;
    driver().device_attribute(&value, attribute, device_);
    return value != 0;
  };
  constexpr int kIntegrated = 18, kPageableAccess = 88, kConcurrentManagedAccess = 89;
  reaches_pageable_ = has(kPageableAccess);
  // On a separate GPU, the processor's touch would move the pages to the host and back.
  shares_managed_ = has(kIntegrated) && has(kConcurrentManagedAccess);

  // Loading may wait for running kernels, so it must not be left to the first launch.
  CUmod_st* module = nullptr;
  driver().load_module(&module, kCourierPtx);
  driver().get_function(&courier_, module, "courier");
  setup_stream_ = new_stream();
  pool_.emplace(pool_bytes > 0 ? allocate_pinned(pool_bytes) : Pinned{}, pool_bytes);
}

Gpu::Lease Gpu::lease_station() {
  const RelaxedCapture relaxed;
  const std::lock_guard lock(mutex_);
  for (Station& station : stations_) {
    if (station.leased || station.graphs > 0) continue;
    if (driver().query_event.unchecked(station.chain) != 0) continue;
    station.lanes.reopen();
    station.leased = true;
    return Lease(&station);
  }
  const Word turn = new_turn();
  return Lease(&stations_.emplace_back(allocate_pinned(Lanes::kBytes), turn));
}

// Zeroing is work for the GPU, which may queue behind a waiting kernel. So it is done in advance.
Word Gpu::new_turn() {
  constexpr std::size_t kStride = 256, kBatchBytes = 256 * kStride;
  static_assert(sizeof(Turn) <= kStride);
  if (next_turn_ == end_of_turns_) {
    Word batch = 0;
    driver().allocate(&batch, kBatchBytes);
    driver().fill(batch, 0, kBatchBytes, setup_stream_);
    driver().synchronize_stream(setup_stream_);
    next_turn_ = batch;
    end_of_turns_ = batch + kBatchBytes;
  }
  return (next_turn_ += kStride) - kStride;
}

std::optional<Reach> Gpu::locate(const void* data, std::size_t bytes) const {
  if (bytes == 0) return Reach{};
  const auto address = reinterpret_cast<Word>(data);
  std::optional<Reach> first = locate(address);
  const std::optional<Reach> last = locate(address + bytes - 1);
  if (!first || !last) return std::nullopt;
  if (last->host == nullptr) first->host = nullptr;
  return first;
}

std::optional<Reach> Gpu::locate(Word address) const {
  constexpr unsigned kHostMemory = 1, kDeviceMemory = 2;
  constexpr int kMemoryType = 2, kDevicePointer = 3, kHostPointer = 4, kIsManaged = 8, kOrdinal = 9;
  unsigned type = 0, managed = 0;
  int device = 0;
  Reach reach;
  int attributes[] = {kMemoryType, kDevicePointer, kHostPointer, kIsManaged, kOrdinal};
  void* values[] = {&type, &reach.gpu, &reach.host, &managed, &device};
  driver().pointer_attributes(std::size(attributes), attributes, values, address);

  if (managed != 0) {
    return Reach{address, shares_managed_ ? reinterpret_cast<std::byte*>(address) : nullptr};
  }
  if (type == kHostMemory && reach.gpu != 0) return reach;
  // To the driver, pageable memory looks the same as a freed or wild pointer.
  const bool reaches =
      type == kDeviceMemory
          ? device == device_
          : reaches_pageable_ && !os::is_unreadable(reinterpret_cast<void*>(address));
  return reaches ? std::optional(Reach{address}) : std::nullopt;
}

}  // namespace meshccl::cuda
