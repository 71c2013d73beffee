// Calls on GPU buffers, in the order of a CUDA stream. It needs no CUDA header or library: the
// driver is loaded when the first CudaCommunicator is made.
#pragma once

#include <meshccl/meshccl.hpp>

/// A cudaStream_t and a CUstream are both pointers to this.
struct CUstream_st;

namespace meshccl {

class CudaCommunicator;

/// One member of a group of calls. `call` and its Blocks are copied when it is enqueued.
struct CudaCall {
  /// As the peer of a receive, it takes the first message with that tag from any rank.
  static constexpr int kAnySource = -1;

  struct Received {
    int source = 0;
    std::size_t count = 0;
  };

  CudaCommunicator* communicator = nullptr;
  Call call = {};
  CUstream_st* stream = nullptr;
  /// For PreMulSum, in place of Reduction::scalar: one element of the call's type in memory that
  /// the GPU can reach. It is read each time that the call runs.
  const void* scalar = nullptr;
  /// For a receive: host memory that is filled in before the stream goes on.
  Received* received = nullptr;
};

/// Runs the calls of a Communicator's ranks on CUDA streams. Buffers are device, managed or pinned
/// memory. Its calls run one after another in the order enqueued, on whatever streams, and replays
/// of captured calls in the order launched. They match only the calls of the other ranks'
/// CudaCommunicators, so calls on `host` may go on meanwhile. Any thread may call.
///
/// A call that fails is logged, and holds its stream. Unless abort(), abandon() or the destructor
/// follows within 10 s, its kernel traps, and every later CUDA call of the process fails. An error
/// ends both this and `host`.
class MESHCCL_API CudaCommunicator {
 public:
  /// Belongs to the calling thread's current CUDA context, and waits for no other rank. The n-th
  /// that each rank makes from `host` work together. `host` must outlive it, and not be moved.
  /// `log` is as in Options.
  explicit CudaCommunicator(Communicator& host,
                            std::function<void(LogLevel, const std::string&)> log = {});
  CudaCommunicator(const CudaCommunicator&) = delete;
  CudaCommunicator& operator=(const CudaCommunicator&) = delete;
  /// Waits as synchronize() does, and drops the error. A graph may outlive it: the calls in that
  /// graph then do nothing.
  ~CudaCommunicator();

  /// Returns at once, and may be captured. After InvalidArgument, nothing was enqueued.
  void enqueue(const Call& call, CUstream_st* stream) {
    const CudaCall only{this, call, stream};
    enqueue({&only, 1});
  }
  /// A group waits for all its streams, and holds them all until every member is done. Its sends
  /// and receives advance together. A send to this rank needs its receive in the same group. The
  /// streams must be in one capture, or in none.
  static void enqueue(std::span<const CudaCall> group);

  /// Waits for the calls enqueued and the replays launched so far. It throws as soon as one fails.
  void synchronize();
  /// As Communicator::abort. It also frees every stream that waits in a call, now or later, and
  /// leaves those calls' outputs undefined. It makes no CUDA call.
  void abort(const std::string& reason = {});
  /// The same for this rank alone: the others fail at once only if a call was in flight here, and
  /// `host` still works. It is for leaving while slower ranks finish their last call.
  void abandon();
  /// Throws the error that has ended this communicator, if there is one. It makes no CUDA call.
  void check() const;
  /// The timeout of later calls; 0 is no limit. At first it is that of `host`.
  void set_timeout(std::chrono::milliseconds timeout);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace meshccl
