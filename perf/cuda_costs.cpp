// What CudaCommunicators cost one rank when they are made and while they idle, on the fake driver.
// With a count, it only makes so many small calls, for perf/instructions.py.
#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <list>
#include <meshccl/cuda.hpp>
#include <thread>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double resident_mib() {
  double size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * double(::sysconf(_SC_PAGESIZE)) / (1 << 20);
}

double percent_of_a_core() {
  std::this_thread::sleep_for(500ms);
  const std::clock_t before = std::clock();
  const auto start = Clock::now();
  std::this_thread::sleep_for(3s);
  return 1e5 * double(std::clock() - before) / CLOCKS_PER_SEC / ms_since(start);
}

void time_replays(const char* when, CUgraphExec graph, CUstream stream, Clock::duration pause) {
  std::vector<double> times;
  for (int i = 0; i < 41; ++i) {
    std::this_thread::sleep_for(pause + pause * i / 100);
    const auto start = Clock::now();
    check(cuGraphLaunch(graph, stream));
    check(cuStreamSynchronize(stream));
    times.push_back(ms_since(start));
  }
  std::sort(times.begin(), times.end());
  std::printf("a replay %s: median %.2f ms, p90 %.2f ms\n", when, times[20], times[36]);
}

}  // namespace

int main(int argc, char** argv) {
  ::setenv("FAKE_CUDA_DELAY_US", "0", 1);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuMemAlloc(&memory, 8));
  const meshccl::Buffer data(reinterpret_cast<void*>(memory), 2, meshccl::DataType::Float32);
  const auto call = meshccl::Call::all_reduce(data, data);

  auto host = meshccl::Communicator::from_id(meshccl::UniqueId::create(), 0, 1);
  meshccl::CudaCommunicator first(host);
  for (int calls = argc > 1 ? std::stoi(argv[1]) : 1; calls > 0; --calls) {
    first.enqueue(call, stream);
    check(cuStreamSynchronize(stream));
  }
  if (argc > 1) return 0;
  std::printf("idle, with no graph: %.2f%% of a core\n", percent_of_a_core());

  constexpr int kMany = 20;
  std::list<meshccl::CudaCommunicator> many;
  CUgraphExec runnable = nullptr;
  const double before = resident_mib();
  const auto start = Clock::now();
  for (int i = 0; i < kMany; ++i) {
    meshccl::CudaCommunicator& gpu = many.emplace_back(host);
    CUgraph graph = nullptr;
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu.enqueue(call, stream);
    check(cuStreamEndCapture(stream, &graph));
    check(cuGraphInstantiate(&runnable, graph, 0));
  }
  std::printf("each of %d communicators, with a graph: %.1f ms, %.2f MiB\n", kMany,
              ms_since(start) / kMany, (resident_mib() - before) / kMany);
  std::printf("idle, with %d graphs: %.2f%% of a core\n", kMany, percent_of_a_core());
  time_replays("after another", runnable, stream, 0ms);
  time_replays("after 100 ms", runnable, stream, 100ms);
}
