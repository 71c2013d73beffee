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
  const std::lock_guard lock(handle.mutex);
  if (!handle.streams) handle.streams = std::make_unique<HandleStreams>(handle.communicator);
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
