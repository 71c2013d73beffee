// A communicator's calls on CUDA streams. Any thread may call, with or without the GIL.
#pragma once

#include <atomic>
#include <memory>
#include <meshccl/cuda.hpp>
#include <mutex>
#include <optional>

namespace meshccl::python {

/// Makes its CudaCommunicator at the first call, so a program with no GPU never loads the driver.
class Streams {
 public:
  explicit Streams(std::shared_ptr<Communicator> host) : host_(std::move(host)) {}

  /// The first call binds it to that GPU; with -1, to the thread's current CUDA context.
  CudaCommunicator& open(int device);
  CudaCommunicator* if_open() const { return opened_; }

 private:
  std::shared_ptr<Communicator> host_;
  std::mutex opening_;
  std::optional<CudaCommunicator> communicator_;
  std::atomic<CudaCommunicator*> opened_ = nullptr;
};

}  // namespace meshccl::python
