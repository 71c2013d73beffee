// The C API's one call for CUDA streams.
#include <meshccl/cuda.hpp>

#include "lib/api/c_handle.hpp"

namespace meshccl::cuda {
namespace {

struct HandleStreams final : meshcclComm::Streams {
  explicit HandleStreams(Communicator& host) : communicator(host) {}

  void synchronize() override { communicator.synchronize(); }
  void abort(const std::string& reason) override { communicator.abort(reason); }
  void check() const override { communicator.check(); }

  CudaCommunicator communicator;
};

CudaCommunicator& streams_of(meshcclComm& handle) {
  // Pinning memory may wait for the GPU, and an abort must not wait for the lock meanwhile.
  const std::lock_guard making(handle.making_streams);
  if (!handle.streams) {
    auto made = std::make_unique<HandleStreams>(handle.communicator);
    const std::lock_guard lock(handle.mutex);
    handle.streams = std::move(made);
  }
  return static_cast<HandleStreams&>(*handle.streams).communicator;
}

}  // namespace
}  // namespace meshccl::cuda

meshcclResult_t meshcclGroupEndOnStream(CUstream_st* stream) {
  using namespace meshccl;
  return c::guard(__func__, [&] {
    c::end_outermost_group([&](const std::list<c::NotedCall>& calls) {
      std::vector<CudaCall> group;
      group.reserve(calls.size());
      for (const c::NotedCall& noted : calls) {
        group.push_back({&cuda::streams_of(*noted.comm.get()), noted.call, stream});
      }
      CudaCommunicator::enqueue(group);
    });
  });
}
