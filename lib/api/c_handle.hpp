// What the files of the C API share: the handle, and the turning of exceptions into results.
#pragma once

#include <meshccl/meshccl.h>

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <meshccl/meshccl.hpp>
#include <mutex>
#include <utility>

struct meshcclComm {
  struct PreMulSum {
    double scalar;
    meshccl::DataType type;
  };

  /// The side that runs calls on CUDA streams, which lib/cuda makes for the first of them.
  struct Streams {
    virtual ~Streams() = default;
    virtual void synchronize() = 0;
    virtual void abort(const std::string& reason) = 0;
    virtual void check() const = 0;
  };

  meshccl::Communicator communicator;
  /// The caller's own, and one for each call in flight, which an abort must not free it under.
  std::atomic<int> references = 1;

  std::mutex making_streams;

  std::mutex mutex;  ///< Guards the rest.
  std::map<int, PreMulSum> operators;
  /// Numbers are never reused, and leave room for more built-in operators.
  int next_operator = 256;
  std::map<void*, std::shared_ptr<void>> registrations;
  std::unique_ptr<Streams> streams;  ///< Once set, it stays.
};

namespace meshccl::c {

[[noreturn]] void refuse(const std::string& cause);

template <class T>
T& require(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is NULL");
  return *pointer;
}

/// Keeps a handle alive.
class Reference {
 public:
  explicit Reference(meshcclComm_t comm) : comm_(&require(comm, "comm")) { ++comm_->references; }
  Reference(const Reference& other) : comm_(other.comm_) { ++comm_->references; }
  Reference& operator=(const Reference&) = delete;
  ~Reference() { drop(comm_); }

  static void drop(meshcclComm_t comm);
  meshcclComm_t get() const { return comm_; }
  Communicator* operator->() const { return &comm_->communicator; }

 private:
  meshcclComm_t comm_;
};

/// Call inside a catch block: keeps the message for meshcclGetLastError.
meshcclResult_t note_exception(const char* function) noexcept;

template <class Body>
meshcclResult_t guard(const char* function, Body&& body) noexcept {
  try {
    body();
    return meshcclSuccess;
  } catch (...) {
    return note_exception(function);
  }
}

DataType data_type(meshcclDataType_t datatype);
Reduction reduction(meshcclRedOp_t op, DataType type, meshcclComm& comm);

struct NotedCall {
  Reference comm;
  Call call;
  /// The counts and offsets that `call` points to, since the caller's arrays may not last.
  std::array<std::vector<std::size_t>, 4> arrays = {};
};

/// Runs a call now, or notes it if the thread has a group open.
void submit(const Reference& comm, const Call& call);
/// The same for making or destroying a communicator. In a group, tasks with one non-null `parent`
/// run in order and the others side by side, since one thread may be speaking for several ranks.
void submit_task(const void* parent, std::function<void()> task);
/// As meshcclGroupEnd, but `run` takes the calls. A group inside another is refused.
void end_outermost_group(const std::function<void(const std::list<NotedCall>&)>& run);
/// Call inside a catch block: the thread's open group, if any, will end with this error.
void spoil_group() noexcept;

}  // namespace meshccl::c
