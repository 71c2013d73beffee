// The benchmark as a CUDA program: it owns a context, memory, a stream and graphs.
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <meshccl/cuda.hpp>
#include <optional>
#include <thread>
#include <utility>

#include "lib/cuda/driver.hpp"
#include "perf/bench/device.hpp"
#include "perf/bench/measure.hpp"

namespace meshccl::bench {
namespace {

/// A function of the driver that the library does not need, and so has not loaded.
template <class... Parameters>
cuda::Entry<Parameters...> entry_of(const char* name) {
  cuda::driver();  // It throws if this machine has no driver.
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* function = ::dlsym(library, name);
  if (function == nullptr) {
    throw Error(ErrorCode::System, fmt::format("this CUDA driver has no {}; update it", name));
  }
  return {name, reinterpret_cast<int (*)(Parameters...)>(function)};
}

/// The arguments must have exactly the types of the function's parameters.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  entry_of<Arguments...>(name)(arguments...);
}

class CudaDevice final : public Device {
 public:
  CudaDevice(Communicator& group, std::span<std::byte> host_memory, int local_rank,
             const Flags& flags)
      : host_(host_memory.data()) {
    enter_context(local_rank);
    if (flags.null_stream == 0) stream_ = cuda::new_stream();
    if (flags.registered != 0) {
      constexpr unsigned kMapped = 2;
      registered_ = group.allocate(host_memory.size());
      cuda::driver().pin(registered_.get(), host_memory.size(), kMapped);
      cuda::driver().pinned_address(&memory_, registered_.get(), 0);
    } else {
      cuda::driver().allocate(&memory_, host_memory.size());
    }
    communicator_.emplace(group);
  }

  /// The context and its device memory last until the process ends.
  ~CudaDevice() override {
    communicator_.reset();
    if (graph_ != nullptr) destroy_graph_.unchecked(graph_);
    if (registered_) unpin_.unchecked(registered_.get());
  }

  std::string name() const override { return name_.data(); }

  void set_calls(const std::vector<Call>& calls, std::size_t bytes) override {
    bytes_ = bytes;
    calls_.clear();
    for (Call call : calls) {
      call.input.data = on_gpu(call.input.data);
      call.output.data = on_gpu(call.output.data);
      calls_.push_back({&*communicator_, call, stream_});
    }
  }

  void upload() override { copy(on_gpu(host_), host_); }
  void download() override { copy(host_, on_gpu(host_)); }

  void capture(int iterations) override {
    if (graph_ != nullptr) destroy_graph_(std::exchange(graph_, nullptr));
    if (iterations == 0) return;
    constexpr int kGlobalMode = 0;
    void* captured = nullptr;
    call_driver("cuStreamBeginCapture_v2", stream_, kGlobalMode);
    for (int i = 0; i < iterations; ++i) CudaCommunicator::enqueue(calls_);
    call_driver("cuStreamEndCapture", stream_, &captured);
    call_driver("cuGraphInstantiateWithFlags", &graph_, captured, 0ULL);
    call_driver("cuGraphDestroy", captured);
  }

  void start() override {
    graph_ != nullptr ? launch_graph_(graph_, stream_) : CudaCommunicator::enqueue(calls_);
  }

  /// It polls, since a failed call holds its stream. A pause is at most 1% of the time so far.
  void finish() override {
    const double start = now_us();
    for (int result = 0; (result = query_stream_.unchecked(stream_)) != 0;) {
      communicator_->check();
      if (result != cuda::kNotReady) cuda::throw_driver_error(query_stream_.name, result);
      const std::chrono::duration<double, std::micro> pause((now_us() - start) / 100);
      if (pause.count() < 100) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(
            std::min<decltype(+pause)>(pause, std::chrono::milliseconds(2)));
      }
    }
    communicator_->check();
  }

 private:
  void enter_context(int local_rank) {
    if (const int result = entry_of<unsigned>("cuInit").unchecked(0)) {
      throw Error(ErrorCode::System,
                  fmt::format("CUDA finds no GPU (cuInit gave {}); check nvidia-smi and "
                              "CUDA_VISIBLE_DEVICES, or leave out --device cuda",
                              result));
    }
    int count = 0, device = 0;
    void* context = nullptr;
    call_driver("cuDeviceGetCount", &count);
    call_driver("cuDeviceGet", &device, local_rank % std::max(count, 1));
    call_driver("cuDeviceGetName", name_.data(), static_cast<int>(name_.size()), device);
    call_driver("cuDevicePrimaryCtxRetain", &context, device);
    call_driver("cuCtxSetCurrent", context);
  }

  void* on_gpu(const void* host) const {
    if (host == nullptr) return nullptr;
    return reinterpret_cast<void*>(memory_ + (static_cast<const std::byte*>(host) - host_));
  }

  void copy(void* to, const void* from) {
    if (bytes_ != 0) call_driver("cuMemcpyAsync", to, from, bytes_, stream_);
    finish();
  }

  const cuda::Entry<void*, cuda::Stream> launch_graph_ =
      entry_of<void*, cuda::Stream>("cuGraphLaunch");
  const cuda::Entry<void*> destroy_graph_ = entry_of<void*>("cuGraphExecDestroy");
  const cuda::Entry<void*> unpin_ = entry_of<void*>("cuMemHostUnregister");
  const cuda::Entry<cuda::Stream> query_stream_ = entry_of<cuda::Stream>("cuStreamQuery");
  std::array<char, 64> name_{};
  std::byte* host_;
  cuda::Word memory_ = 0;
  std::shared_ptr<void> registered_;
  std::size_t bytes_ = 0;
  cuda::Stream stream_ = nullptr;
  void* graph_ = nullptr;
  std::optional<CudaCommunicator> communicator_;
  std::vector<CudaCall> calls_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(Communicator& group, std::span<std::byte> host_memory,
                                         int local_rank, const Flags& flags) {
  return std::make_unique<CudaDevice>(group, host_memory, local_rank, flags);
}

}  // namespace meshccl::bench
