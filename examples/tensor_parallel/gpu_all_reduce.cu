// An allreduce of GPU memory, captured in a CUDA graph after the kernel that makes its input.
//
//   meshccl run -n 2 ./gpu_all_reduce
#include <cuda_runtime.h>

#include <cstdio>
#include <meshccl/cuda.hpp>
#include <stdexcept>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void fill(float* values, std::size_t count, int rank) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) values[i] = static_cast<float>(i % 1000 + rank);
}

}  // namespace

int main() try {
  constexpr std::size_t kCount = 5'000'000;
  auto world = meshccl::Communicator::from_env();
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  check(cudaSetDevice(world.rank() % devices));
  const cudaStream_t stream = cudaStreamPerThread;
  float* values = nullptr;
  check(cudaMalloc(&values, kCount * sizeof(float)));

  meshccl::CudaCommunicator gpu(world);
  const meshccl::Buffer buffer{values, kCount, meshccl::DataType::Float32};
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  fill<<<(kCount + 255) / 256, 256, 0, stream>>>(values, kCount, world.rank());
  gpu.enqueue(meshccl::Call::all_reduce(buffer, buffer), stream);
  check(cudaStreamEndCapture(stream, &graph));

  cudaGraphExec_t step = nullptr;
  check(cudaGraphInstantiateWithFlags(&step, graph, 0));
  for (int replay = 0; replay < 10; ++replay) check(cudaGraphLaunch(step, stream));
  gpu.synchronize();  // Unlike a wait for the stream, this reports a failed call at once.

  std::vector<float> result(kCount);
  check(cudaMemcpyAsync(result.data(), values, kCount * sizeof(float), cudaMemcpyDeviceToHost,
                        stream));
  check(cudaStreamSynchronize(stream));
  const std::size_t size = world.size();
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < kCount; ++i) {
    wrong += result[i] != static_cast<float>(i % 1000 * size + size * (size - 1) / 2);
  }
  std::printf("rank %d of %d: %zu wrong values\n", world.rank(), world.size(), wrong);

  check(cudaGraphExecDestroy(step));
  check(cudaGraphDestroy(graph));
  check(cudaFree(values));
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
