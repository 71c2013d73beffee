// Modules and launches. The fake reads no PTX: it runs the courier's source, compiled for the host,
// with one thread for each block.
#include <cstring>
#include <tuple>
#include <utility>

#include "lib/cuda/mailbox.hpp"
#include "tests/fake_cuda/driver/model.hpp"
#include "tests/fake_cuda/driver/polling.hpp"

namespace fake_cuda {
namespace {

struct Block {
  const Context* context;
  unsigned index, count;
};
thread_local Block this_block{};

unsigned long long polled(const unsigned long long* at, unsigned long long value) {
  // A failure ends all of a context's kernels.
  require(this_block.context->failure == CUDA_SUCCESS, this_block.context->failure, "");
  note_poll(at, value);
  return value;
}

}  // namespace
}  // namespace fake_cuda

// The primitives that courier.cu leaves to the host.
namespace meshccl::cuda {
namespace {

struct alignas(16) Wide {
  Word low, high;
};

inline unsigned thread_index() { return 0; }
inline unsigned thread_count() { return 1; }
inline unsigned lane_index() { return fake_cuda::this_block.index; }
inline unsigned lane_count() { return fake_cuda::this_block.count; }
inline void sync_lane() { fake_cuda::note_progress(); }
inline void trap() { throw fake_cuda::Refusal{CUDA_ERROR_LAUNCH_FAILED, "a kernel trapped"}; }

inline Word load_acquire(const Word* at) {
  return fake_cuda::polled(at, __atomic_load_n(at, __ATOMIC_ACQUIRE));
}

inline void store_release(Word* at, Word value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }

inline Word compare_and_swap(Word* at, Word expected, Word value) {
  const bool swapped =
      __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return swapped ? expected : fake_cuda::polled(at, expected);
}

inline Word fetch_add(Word* at, Word value) {
  return __atomic_fetch_add(at, value, __ATOMIC_ACQ_REL);
}

/// A plain load, so that TSan reports one that no flag orders.
template <class T>
T load_fresh(const T* at) {
  return *at;
}

template <class T>
T* reach(Word address, Word bytes) {
  if (bytes == 0) return nullptr;
  const fake_cuda::Context& context = *fake_cuda::this_block.context;
  return reinterpret_cast<T*>(fake_cuda::reach(context, address, bytes, context.reaches_pageable));
}

}  // namespace
}  // namespace meshccl::cuda

#define COURIER_ON_HOST
#define COURIER_DEVICE static inline
#define COURIER_KERNEL static
#define COURIER_SHARED thread_local
#include "lib/cuda/courier.cu"

namespace fake_cuda {
namespace {

/// The fake gives each block a thread, so it refuses a grid that no GPU would hold at once.
constexpr unsigned kMostBlocks = 144;

struct Function {
  CUmodule module;
};

auto& functions() { return immortal<Table<CUfunction, Function>>(); }

template <class T>
void read_argument(T& value, const void* place) {
  require(place != nullptr, CUDA_ERROR_INVALID_VALUE, "an argument is missing");
  std::memcpy(&value, place, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

template <class T>
T as_kernel_sees(T value) {
  if constexpr (std::is_pointer_v<T>) {
    using Pointee = std::remove_pointer_t<T>;
    if (value != nullptr)
      return meshccl::cuda::reach<Pointee>(reinterpret_cast<CUdeviceptr>(value), sizeof(Pointee));
  }
  return value;
}

/// Copies the arguments now, as a launch does.
template <class... Arguments>
Work bind_arguments(void (*kernel)(Arguments...), void** places) {
  std::tuple<Arguments...> values;
  std::apply([&](auto&... each) { (read_argument(each, *places++), ...); }, values);
  return [kernel, values] {
    std::apply([&](auto... each) { kernel(as_kernel_sees(each)...); }, values);
  };
}

}  // namespace
}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&] {
    const auto context = current_context();
    refuse_if_unsafe();
    require(image != nullptr, CUDA_ERROR_INVALID_VALUE, "the image is null");
    const std::string ptx = static_cast<const char*>(image);
    require(ptx.find(".version") != std::string::npos && ptx.find(".target") != std::string::npos,
            CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
    drain_exclusively(*context);
    out(module) = modules().add(std::make_shared<Module>(Module{context, ptx}));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, int*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] {
    const auto context = current_context();
    refuse_if_unsafe();
    require(modules().at(module)->context == context, CUDA_ERROR_INVALID_CONTEXT,
            "the module belongs to another context");
    drain_exclusively(*context);
    modules().remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, [&] {
    current_context();
    require(name != nullptr, CUDA_ERROR_INVALID_VALUE, "the name is null");
    const std::string entry = name;
    require(modules().at(handle)->ptx.find(".entry " + entry + "(") != std::string::npos,
            CUDA_ERROR_NOT_FOUND, "the module has no such kernel");
    require(entry == "courier", CUDA_ERROR_NOT_SUPPORTED, "the fake runs only the courier");
    out(function) = functions().add(std::make_shared<Function>(Function{handle}));
  });
}

CUresult cuFuncLoad(CUfunction function) {
  return call(__func__, [&] { enter(*modules().at(functions().at(function)->module)->context); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned,
                        CUstream handle, void** arguments, void** extra) {
  return call(__func__, [&] {
    count(&FakeCudaCounts::launches);
    const auto context = current_context();
    const auto stream = find_stream(handle);
    Node node{.module = functions().at(function)->module};
    require(modules().at(node.module)->context == context && stream->context == context,
            CUDA_ERROR_INVALID_HANDLE,
            "the kernel and the stream must belong to the current context");
    require(grid_x >= 1 && grid_x <= kMostBlocks && grid_y == 1 && grid_z == 1,
            CUDA_ERROR_INVALID_VALUE,
            "the grid must be one row of blocks that can all be resident");
    require(
        block_x >= 1 && block_x <= meshccl::cuda::kThreadsPerLane && block_y == 1 && block_z == 1,
        CUDA_ERROR_INVALID_VALUE, "a block must be one row within the kernel's launch bounds");
    require(arguments != nullptr && extra == nullptr, CUDA_ERROR_INVALID_VALUE,
            "the fake takes arguments as a list of pointers only");
    const Work kernel = bind_arguments(meshccl::cuda::courier, arguments);
    for (unsigned index = 0; index < grid_x; ++index) {
      node.pieces.emplace_back([kernel, block = Block{context.get(), index, grid_x}] {
        this_block = block;
        note_progress();
        kernel();
      });
    }
    wait_for_room(*stream);
    enqueue(*stream, std::move(node));
  });
}
