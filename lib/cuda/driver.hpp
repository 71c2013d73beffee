// The part of CUDA's driver API that meshccl uses, loaded at run time. The numbers and signatures
// are those of cuda.h; the oldest driver that has them all is that of CUDA 12.3.
#pragma once

#include <cstddef>
#include <meshccl/cuda.hpp>

#include "lib/cuda/mailbox.hpp"

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUmod_st;
struct CUuserObject_st;

namespace meshccl::cuda {

using Stream = CUstream_st*;
using Event = CUevent_st*;

constexpr int kNotReady = 600;
/// The flag of a wait or a record that, in a capture, acts on the event outside the graph.
constexpr unsigned kExternal = 1;

[[noreturn]] void throw_driver_error(const char* function, int result);

/// A function of the driver. Calling it throws an Error if it fails; `unchecked` gives the result.
template <class... Parameters>
struct Entry {
  const char* name;
  int (*unchecked)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const {
    if (const int result = unchecked(arguments...)) throw_driver_error(name, result);
  }
};

struct Driver {
  Entry<int, const char**> error_name{"cuGetErrorName"};
  Entry<CUctx_st**> current_context{"cuCtxGetCurrent"};
  Entry<CUctx_st*, Word*> context_id{"cuCtxGetId"};
  Entry<int*> context_device{"cuCtxGetDevice"};
  Entry<CUctx_st*> push_context{"cuCtxPushCurrent_v2"};
  Entry<CUctx_st**> pop_context{"cuCtxPopCurrent_v2"};
  Entry<int*, int, int> device_attribute{"cuDeviceGetAttribute"};
  Entry<CUmod_st**, const void*> load_module{"cuModuleLoadData"};
  Entry<CUfunc_st**, CUmod_st*, const char*> get_function{"cuModuleGetFunction"};
  Entry<Word*, std::size_t> allocate{"cuMemAlloc_v2"};
  Entry<Word, unsigned char, std::size_t, Stream> fill{"cuMemsetD8Async"};
  Entry<void*, std::size_t, unsigned> pin{"cuMemHostRegister_v2"};
  Entry<Word*, void*, unsigned> pinned_address{"cuMemHostGetDevicePointer_v2"};
  Entry<unsigned, int*, void**, Word> pointer_attributes{"cuPointerGetAttributes"};
  Entry<Stream*, unsigned> create_stream{"cuStreamCreate"};
  Entry<Stream> synchronize_stream{"cuStreamSynchronize"};
  Entry<Stream, Event, unsigned> wait_event{"cuStreamWaitEvent"};
  Entry<Stream, int*, std::uint64_t*, CUgraph_st**, void*, void*, std::size_t*> capture_info{
      "cuStreamGetCaptureInfo_v3"};
  Entry<Event*, unsigned> create_event{"cuEventCreate"};
  Entry<Event, Stream, unsigned> record_event{"cuEventRecordWithFlags"};
  Entry<Event> query_event{"cuEventQuery"};
  Entry<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Entry<CUuserObject_st**, void*, void (*)(void*), unsigned, unsigned> create_user_object{
      "cuUserObjectCreate"};
  Entry<CUuserObject_st*, unsigned> release_user_object{"cuUserObjectRelease"};
  Entry<CUgraph_st*, CUuserObject_st*, unsigned, unsigned> retain_user_object{
      "cuGraphRetainUserObject"};
  Entry<CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
        void**, void**>
      launch{"cuLaunchKernel"};
};

/// Loads the driver at the first call. Throws if this machine has none.
const Driver& driver();

/// An event that keeps no time.
Event new_event();
/// A stream that does not wait for the default stream.
Stream new_stream();

/// Makes a context the calling thread's current one, for a while.
class ContextScope {
 public:
  explicit ContextScope(CUctx_st* context);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
};

/// While any thread captures in global mode, allocating or asking about an event spoils that
/// capture, unless the calling thread is in this mode.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().exchange_capture_mode.unchecked(&mode_); }

 private:
  int mode_ = 2;
};

/// Host memory that the GPU reaches too.
struct Pinned {
  std::byte* host = nullptr;
  Word gpu = 0;

  Pinned operator+(std::size_t bytes) const { return {host + bytes, gpu + bytes}; }
};

/// Zeroed, and never freed: unpinning waits for every running kernel, those of other communicators
/// included. The pages are meshccl's own, so they stay readable when CUDA shuts down at exit.
Pinned allocate_pinned(std::size_t bytes);

}  // namespace meshccl::cuda
