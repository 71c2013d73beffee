// Jobs whose ranks are threads, each with a CUDA context of its own. It runs on the fake driver and
// on a real one.
#pragma once

#include <cuda.h>

#include <atomic>
#include <fake_cuda.hpp>
#include <future>
#include <meshccl/cuda.hpp>
#include <mutex>
#include <thread>

#include "lib/cuda/lanes.hpp"
#include "perf/bench/case_buffers.hpp"
#include "tests/support/catch.hpp"
#include "topology/random.hpp"

namespace meshccl::cuda_test {

using namespace std::chrono_literals;
using cuda::kSlotBytes;

// Catch's assertions are for the main thread only, so ranks throw.
void expect(bool holds, const std::string& what);
void expect_text(const std::string& message, const std::string& text);
/// Gives the message.
std::string expect_error(ErrorCode code, const std::string& text,
                         const std::function<void()>& call);
/// Waits up to a minute.
void eventually(const std::string& what, const std::function<bool()>& holds);
void check_driver(CUresult result, const char* call);
#define CU(call) check_driver(call, #call)

/// Sets a variable while it lives. Only the main thread may make one, while no job runs.
class Setting {
 public:
  Setting(const char* name, const std::string& value);
  Setting(const Setting&) = delete;
  ~Setting();

 private:
  const char* name_;
};

enum class Memory : std::uint8_t { Device, Pinned, Managed };

/// A context, and memory that is set aside in advance, since freeing waits for running kernels.
struct Place {
  static constexpr std::array<std::size_t, 3> kBytes = {48 << 20, 64 << 20, 16 << 20};

  explicit Place(int pool_mib);

  CUcontext context = nullptr;
  CUstream a = nullptr, b = nullptr;
  std::array<std::byte*, 3> memory = {};
};

class Rank {
 public:
  Rank(Communicator& joined, const Place& place);

  /// A barrier that works after `host` has failed.
  void meet() { all.barrier(); }

  /// Lasts until recycle(). Any thread of the rank may call.
  std::byte* take(std::size_t bytes, Memory kind = Memory::Device);
  void recycle();
  /// Device memory that holds these values.
  template <class T>
  Buffer upload(const std::vector<T>& values) {
    const Buffer buffer(take(values.size() * sizeof(T)), values.size(), data_type_of<T>());
    copy(buffer.data, values.data(), values.size() * sizeof(T));
    return buffer;
  }
  template <class T>
  std::vector<T> download(Buffer buffer) {
    std::vector<T> values(buffer.count);
    copy(values.data(), buffer.data, values.size() * sizeof(T));
    return values;
  }
  /// Waits for the copy, and for nothing else.
  void copy(void* to, const void* from, std::size_t bytes) const;

  /// Waits for the stream, and throws if `gpu` fails meanwhile.
  void finish(CUstream stream) const;
  std::string log() const;

  Communicator& host;
  Communicator all;
  const int rank, size, next, previous;
  CUcontext context;
  CUstream a, b;
  std::unique_ptr<CudaCommunicator> gpu;

 private:
  const Place& place_;
  std::array<std::atomic<std::size_t>, 3> taken_ = {};
  mutable std::mutex mutex_;
  std::string log_;
};

/// There is a rank for each entry of `pools`, which gives its MESHCCL_CUDA_POOL. Contexts are kept
/// for later jobs, unless `spoils_contexts`.
void on_ranks(const std::vector<int>& pools, const std::function<void(Rank&)>& body,
              bool spoils_contexts = false);
void on_ranks(int size, const std::function<void(Rank&)>& body);

/// Whether work on the stream is still unfinished after a while.
bool is_held(CUstream stream);

/// A case of the benchmark in GPU memory, between guards. Its data reaches that memory, and comes
/// back, by copies on the stream, so it is right only if the call keeps to the stream's order.
class DeviceCall {
 public:
  DeviceCall(Rank& rank, const bench::Case& what, Memory kind = Memory::Device,
             std::size_t misalignment = 0);

  /// Makes other data for the same calls.
  void reseed(std::uint64_t seed);
  void upload(CUstream stream) const;
  void enqueue(CudaCommunicator& gpu, CUstream stream) const;
  void download(CUstream stream) const;
  /// All three.
  void issue(CudaCommunicator& gpu, CUstream stream) const;
  void check() const;

 private:
  const Rank& rank_;
  bench::Case case_;
  std::optional<bench::CaseBuffers> data_;
  std::size_t bytes_;
  std::byte *mirror_, *device_;
};

/// Captures what `body` puts on the stream.
class Graph {
 public:
  Graph(CUstream stream, const std::function<void()>& body);
  Graph(const Graph&) = delete;
  ~Graph() { cuGraphExecDestroy(runnable_); }

  void launch(CUstream stream) const { CU(cuGraphLaunch(runnable_, stream)); }

 private:
  CUgraphExec runnable_ = nullptr;
};

/// Holds a stream until it is destroyed.
class Gate {
 public:
  explicit Gate(CUstream stream);
  Gate(const Gate&) = delete;
  ~Gate() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

/// Values that differ by rank, position and salt.
std::vector<int> values_of(int rank, std::size_t count, int salt = 0);

}  // namespace meshccl::cuda_test
