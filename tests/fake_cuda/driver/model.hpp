// The fake's objects. One lock guards them all, and every function here expects it to be held
// unless it says otherwise.
//
// Work is a graph of tasks. A stream, an event or a replay only adds edges to that graph, and any
// task whose predecessors have ended gets a thread. So work overlaps wherever CUDA allows it to.
#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <fake_cuda.hpp>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace fake_cuda {

using Clock = std::chrono::steady_clock;
/// It runs on a thread of the fake's, without the lock.
using Work = std::function<void()>;

/// Thrown by a call, it becomes the result. Thrown by work, it spoils the context for good.
struct Refusal {
  CUresult result;
  std::string reason;  ///< It is empty if the result is an answer, and no rule was broken.
};

inline void require(bool holds, CUresult result, const char* reason) {
  if (!holds) throw Refusal{result, reason};
}

/// The place for a call's answer.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, CUDA_ERROR_INVALID_VALUE, "the pointer for the answer is null");
  return *pointer;
}

struct Context;
struct Stream;

struct Task {
  std::shared_ptr<Context> context;  ///< It is null for a user object's destructor.
  Work work;
  std::shared_ptr<const void> held;  ///< What must live until the task has ended.
  int awaited = 0;
  std::vector<std::shared_ptr<Task>> successors;
  bool ended = false;
  Clock::time_point ended_at;
};
using Tasks = std::vector<std::shared_ptr<Task>>;

struct Context {
  CUcontext handle = nullptr;
  CUdevice device = 0;
  bool reaches_pageable = false;
  long longest_delay_us = 0;
  std::atomic<CUresult> failure = CUDA_SUCCESS;  ///< Kernels read it without the lock.
  int exclusive_calls = 0;                       ///< See drain_exclusively.
  std::set<std::shared_ptr<Task>> unfinished;
  std::shared_ptr<Stream> legacy;
  std::vector<std::shared_ptr<Stream>> blocking;  ///< The streams that the legacy stream orders.
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread;
};

struct Capture;

/// A point in a capture: the nodes that whatever comes next must follow.
struct Frontier {
  std::shared_ptr<Capture> capture;
  std::set<std::size_t> nodes;
};

struct Stream {
  std::shared_ptr<Context> context;
  std::uint64_t id = 0;
  unsigned flags = 0;
  std::shared_ptr<Task> tail;
  std::deque<std::shared_ptr<Task>> launches;  ///< Those that may still fill the queue.
  Frontier captured;
};

struct Event {
  std::shared_ptr<Context> context;
  unsigned flags = 0;
  std::shared_ptr<Task> task;
  Frontier captured;
};

/// One operation of a stream or a graph.
struct Node {
  std::vector<Work> pieces;  ///< They run side by side, as the blocks of a kernel do.
  CUmodule module = nullptr;
  CUevent awaits = nullptr, records = nullptr;  ///< These make an external event node.
  std::set<std::size_t> after;
};

struct Graph {
  std::shared_ptr<Context> context;
  std::vector<Node> nodes;
  std::multimap<CUuserObject, std::shared_ptr<void>> objects;
};

struct Capture {
  std::uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  std::vector<std::shared_ptr<Stream>> streams;  ///< The first began it. None once it has ended.
  CUgraph graph = nullptr;
  bool spoiled = false;
};

/// Never destroyed, since the fake's threads run on while the process exits.
template <class T>
T& immortal() {
  static T& object = *new T;
  return object;
}

struct Driver {
  std::mutex lock;
  std::condition_variable_any changed;  ///< A task or an exclusive call has ended.
  bool initialised = false;
  std::uint64_t last_id = 0x1000;
  FakeCudaCounts counts{};
};
inline Driver& driver() { return immortal<Driver>(); }

/// A handle is a number that is never used again, so a stale one is always caught.
template <class Handle, class Object>
class Table {
 public:
  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(++driver().last_id << 4);
    objects_.emplace(handle, std::move(object));
    return handle;
  }
  bool has(Handle handle) const { return objects_.contains(handle); }
  std::shared_ptr<Object> at(Handle handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) const {
    require(has(handle), otherwise, "a handle is of no such object, or of a destroyed one");
    return objects_.at(handle);
  }
  void remove(Handle handle) { objects_.erase(handle); }

 private:
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

struct Module {
  std::shared_ptr<Context> context;
  std::string ptx;
};

inline auto& events() { return immortal<Table<CUevent, Event>>(); }
inline auto& graphs() { return immortal<Table<CUgraph, Graph>>(); }
inline auto& modules() { return immortal<Table<CUmodule, Module>>(); }

// calls.cpp

/// Every entry point is this: it takes the lock, and turns a Refusal into a result.
CUresult call(const char* name, const std::function<void()>& body);
void count(std::uint64_t FakeCudaCounts::*counter, std::uint64_t amount = 1);
long setting(const char* name, long otherwise);
/// Marks one of the fake's own threads, from which CUDA allows no call. It needs no lock.
void forbid_calls_on_this_thread();

// contexts.cpp

std::shared_ptr<Context> current_context();
/// Waits for any exclusive call to end, and throws the context's failure if it has one.
void enter(Context& context);
void drain(Context& context);
/// As drain, and every other call on the context waits meanwhile. A real driver may hold a lock
/// of its own while it frees memory or loads a module.
void drain_exclusively(Context& context);

// tasks.cpp

/// Null entries of `after` are ignored. A task with no work ends as soon as they have.
std::shared_ptr<Task> submit(std::shared_ptr<Context> context, const Tasks& after, Work work = {});
/// Submits the node's pieces, and returns the task that ends when they all have.
std::shared_ptr<Task> submit_node(const std::shared_ptr<Context>& context, const Tasks& after,
                                  const Node& node);
/// The lock is released meanwhile.
void await(const std::shared_ptr<Task>& task);

// streams.cpp

std::shared_ptr<Stream> make_stream(std::shared_ptr<Context> context, unsigned flags);
/// Resolves the default streams too, and enters the stream's context.
std::shared_ptr<Stream> find_stream(CUstream handle);
/// What the stream's next operation must follow, by the legacy stream's rules.
Tasks predecessors(Stream& stream);
/// Blocks while the stream's queue of launches is full, as a real one does.
void wait_for_room(Stream& stream);
/// Runs the node in stream order, or adds it to the stream's capture.
void enqueue(Stream& stream, Node node);
void synchronize(Stream& stream);

// capture.cpp

/// Spoils the capture, and refuses the call.
[[noreturn]] void spoil(Capture& capture, CUresult result, const char* reason);
/// The check of a call that CUDA names "potentially unsafe": it depends on the capture modes.
void refuse_if_unsafe();
void refuse_if_capturing(const Context& context);
void require_unspoiled(const Capture& capture);

// memory.cpp

enum class Memory { Pageable, Pinned, Registered, Managed, Device };
Memory memory_at(CUdeviceptr address);
/// Where the bytes really lie, or null if they are not all within one allocation that the context
/// can reach.
std::byte* locate(const Context& context, CUdeviceptr address, std::size_t bytes);
/// The same for work, which does not hold the lock. It throws CUDA_ERROR_ILLEGAL_ADDRESS.
std::byte* reach(const Context& context, CUdeviceptr address, std::size_t bytes, bool pageable_too);
void free_memory_of(const Context& context);

}  // namespace fake_cuda
