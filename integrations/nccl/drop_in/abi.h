// The part of NCCL's interface that the drop-in implements, under NCCL's names. The tests compare
// every constant, layout and signature here with NVIDIA's header.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0

#pragma GCC visibility push(default)
extern "C" {

using cudaStream_t = struct CUstream_st*;
using ncclComm_t = struct ncclComm*;
using ncclWindow_t = struct ncclWindow_vidmem*;
struct ncclCollConfig_t;
struct ncclSimInfo_t;

struct ncclUniqueId {
  char internal[NCCL_UNIQUE_ID_BYTES];
};

/// The fields that every version begins with. The rest are hints for NCCL's own kernels.
struct ncclConfig_t {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

enum ncclResult_t : unsigned {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclTimeout,
  ncclNumResults,
};

enum ncclDataType_t : unsigned {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2,
  ncclNumTypes,
};

enum ncclRedOp_t : unsigned {
  ncclSum,
  ncclProd,
  ncclMax,
  ncclMin,
  ncclAvg,
  ncclNumOps,
  ncclMaxRedOp = INT_MAX,
};

enum ncclScalarResidence_t : unsigned {
  ncclScalarDevice,
  ncclScalarHostImmediate,
};

enum ncclCommMemStat_t : unsigned {
  ncclStatGpuMemSuspend,
  ncclStatGpuMemSuspended,
  ncclStatGpuMemPersist,
  ncclStatGpuMemTotal,
};

ncclResult_t ncclGetVersion(int*);
const char* ncclGetErrorString(ncclResult_t);
const char* ncclGetLastError(ncclComm_t);
ncclResult_t ncclMemAlloc(void**, size_t);
ncclResult_t ncclMemFree(void*);

ncclResult_t ncclGetUniqueId(ncclUniqueId*);
ncclResult_t ncclCommInitRank(ncclComm_t*, int, ncclUniqueId, int);
ncclResult_t ncclCommInitRankConfig(ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*);
ncclResult_t ncclCommInitRankScalable(ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*);
ncclResult_t ncclCommInitAll(ncclComm_t*, int, const int*);
ncclResult_t ncclCommSplit(ncclComm_t, int, int, ncclComm_t*, ncclConfig_t*);
ncclResult_t ncclCommShrink(ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int);
ncclResult_t ncclCommRevoke(ncclComm_t, int);
ncclResult_t ncclCommFinalize(ncclComm_t);
ncclResult_t ncclCommDestroy(ncclComm_t);
ncclResult_t ncclCommAbort(ncclComm_t);
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t*);
ncclResult_t ncclCommCount(ncclComm_t, int*);
ncclResult_t ncclCommUserRank(ncclComm_t, int*);
ncclResult_t ncclCommCuDevice(ncclComm_t, int*);

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t*);
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t*, void*, ncclDataType_t, ncclScalarResidence_t,
                                      ncclComm_t);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t, ncclComm_t);
ncclResult_t ncclSend(const void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclRecv(void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclBcast(void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);

// A collective takes an input, an output, a count, and what is listed. Each has a second form.
#define MESHCCL_COLLECTIVE(name, ...)                                                          \
  ncclResult_t name(const void*, void*, size_t, __VA_ARGS__, ncclComm_t, cudaStream_t);        \
  ncclResult_t name##Config(const void*, void*, size_t, __VA_ARGS__, ncclComm_t, cudaStream_t, \
                            const ncclCollConfig_t*)
MESHCCL_COLLECTIVE(ncclAllReduce, ncclDataType_t, ncclRedOp_t);
MESHCCL_COLLECTIVE(ncclReduce, ncclDataType_t, ncclRedOp_t, int);
MESHCCL_COLLECTIVE(ncclReduceScatter, ncclDataType_t, ncclRedOp_t);
MESHCCL_COLLECTIVE(ncclBroadcast, ncclDataType_t, int);
MESHCCL_COLLECTIVE(ncclAllGather, ncclDataType_t);
MESHCCL_COLLECTIVE(ncclAlltoAll, ncclDataType_t);
MESHCCL_COLLECTIVE(ncclGather, ncclDataType_t, int);
MESHCCL_COLLECTIVE(ncclScatter, ncclDataType_t, int);
#undef MESHCCL_COLLECTIVE

ncclResult_t ncclCommRegister(ncclComm_t, void*, size_t, void**);
ncclResult_t ncclCommDeregister(ncclComm_t, void*);
ncclResult_t ncclCommWindowRegister(ncclComm_t, void*, size_t, ncclWindow_t*, int);
ncclResult_t ncclCommWindowDeregister(ncclComm_t, ncclWindow_t);
ncclResult_t ncclCommSuspend(ncclComm_t, int);
ncclResult_t ncclCommResume(ncclComm_t);
ncclResult_t ncclCommMemStats(ncclComm_t, ncclCommMemStat_t, uint64_t*);
}
#pragma GCC visibility pop
