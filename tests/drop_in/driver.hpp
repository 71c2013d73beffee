// What the scenarios share. They use nothing of meshccl's: only NCCL's API and CUDA's.
#pragma once

#include <cuda.h>
#include <nccl.h>

#include <functional>
#include <string>
#include <vector>

namespace drop_in_test {

/// Each throws, naming the line.
void check(ncclResult_t got, ncclResult_t wanted, const char* what, int line);
void check(CUresult got, const char* what, int line);
void expect(bool holds, const std::string& what);
#define NCCL_GIVES(wanted, call) drop_in_test::check(call, wanted, #call, __LINE__)
#define NCCL(call) NCCL_GIVES(ncclSuccess, call)
#define CUDA(call) drop_in_test::check(call, #call, __LINE__)
#define EXPECT(condition) drop_in_test::expect(condition, #condition)

/// This process's place in the job. Ranks talk through files, where callers would use a store.
struct World {
  int rank = 0, size = 1;
  std::string folder;

  /// The id that `maker` makes under that name.
  ncclUniqueId share_id(const std::string& name, int maker = 0) const;
  void signal(const std::string& name) const;
  void await(const std::string& name) const;
  void barrier(const std::string& name) const;
  /// The communicator of these ranks, from a fresh id; null on the others.
  ncclComm_t join(const std::string& name, const std::vector<int>& members) const;
  ncclComm_t join(const std::string& name) const;
  void say(const std::string& line) const;
};

/// Each scenario's file defines these at namespace scope.
struct Scenario {
  Scenario(const char* name, void (*run)(const World&));
};

void use_gpu(int ordinal = 0);
int rank_in(ncclComm_t comm);
int size_of(ncclComm_t comm);
ncclResult_t state_of(ncclComm_t comm);
/// Polls until the communicator is no longer in progress.
ncclResult_t settle(ncclComm_t comm);
bool last_error_has(const std::string& text);
void sleep_ms(int milliseconds);

class Stream {
 public:
  Stream() { CUDA(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING)); }
  Stream(const Stream&) = delete;
  ~Stream() { cuStreamDestroy(stream_); }
  operator CUstream() const { return stream_; }
  void finish() const { CUDA(cuStreamSynchronize(stream_)); }

 private:
  CUstream stream_ = nullptr;
};

/// Makes `later` wait for what `earlier` has been given so far.
void order(CUstream earlier, CUstream later);

class Graph {
 public:
  Graph(CUstream stream, const std::function<void()>& work,
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
  Graph(const Graph&) = delete;
  ~Graph() { cuGraphExecDestroy(runnable_); }
  void replay(CUstream stream) const { CUDA(cuGraphLaunch(runnable_, stream)); }

 private:
  CUgraphExec runnable_ = nullptr;
};

/// Elements in device memory. The values given to it must be exact in its type.
class Tensor {
 public:
  using Values = std::function<double(std::size_t)>;

  Tensor(ncclDataType_t type, std::size_t count);
  Tensor(const Tensor&) = delete;
  ~Tensor() { cuMemFree(address_); }

  void* at(std::size_t index = 0) const;
  /// These two wait for the stream.
  void write(std::size_t first, std::size_t count, const Values& values, CUstream stream);
  void expect(std::size_t first, std::size_t count, const Values& values, CUstream stream,
              const std::string& what) const;

 private:
  ncclDataType_t type_;
  CUdeviceptr address_ = 0;
};

/// The bytes of these values in that type.
std::string encode(ncclDataType_t type, std::size_t count, const Tensor::Values& values);
/// A whole number below 16 that differs by rank, position and round.
double value_of(int rank, std::size_t index, int round);
double sum_of(int ranks, std::size_t index, int round);

enum class Kind {
  AllReduce,
  Reduce,
  Broadcast,
  AllGather,
  ReduceScatter,
  AllToAll,
  Gather,
  Scatter,
  Shift,  ///< A send to the next rank, and a receive from the one before.
};

/// One call with its buffers, whose result is known. The last rank is the root.
class CheckedCall {
 public:
  CheckedCall(ncclComm_t comm, Kind kind, std::size_t count, ncclDataType_t type = ncclFloat32,
              bool in_place = false);

  void prepare(int round, CUstream stream);
  void issue(CUstream stream) const;
  void verify(CUstream stream) const;
  /// All three.
  void run(int round, CUstream stream);

  void* input() const { return first_.at(input_at_); }
  void* output() const { return in_place_ ? first_.at(output_at_) : second_.at(); }

 private:
  double expected(std::size_t index) const;

  ncclComm_t comm_;
  Kind kind_;
  std::size_t count_;
  ncclDataType_t type_;
  bool in_place_;
  int rank_, size_, root_, round_ = 0;
  std::size_t inputs_, outputs_, input_at_ = 0, output_at_ = 0;
  Tensor first_, second_;
};

/// A small allreduce and an allgather, which shows the order of the ranks.
void check_it_works(ncclComm_t comm);

}  // namespace drop_in_test
