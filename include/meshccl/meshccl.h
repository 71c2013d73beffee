/* The C API. Names, argument order and enum values are NCCL's, with the prefix meshccl and no
 * stream: a call blocks until its buffers may be used again. Buffers are host memory. For GPU
 * buffers and streams, see meshcclGroupEndOnStream. */
#ifndef MESHCCL_H_
#define MESHCCL_H_

#include <stddef.h>
#include <stdint.h>

#define MESHCCL_MAJOR 0
#define MESHCCL_MINOR 1
#define MESHCCL_PATCH 0
#define MESHCCL_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define MESHCCL_VERSION_CODE MESHCCL_VERSION(MESHCCL_MAJOR, MESHCCL_MINOR, MESHCCL_PATCH)

#ifdef __cplusplus
/* As in C, an enum may then hold any int, so that a bad value can be refused. */
#define MESHCCL_ANY_INT : int
extern "C" {
#else
#define MESHCCL_ANY_INT
#endif
#pragma GCC visibility push(default)

/* ---- Types ---- */

typedef struct meshcclComm* meshcclComm_t;
#define MESHCCL_COMM_NULL NULL

#define MESHCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[MESHCCL_UNIQUE_ID_BYTES];
} meshcclUniqueId;

typedef enum MESHCCL_ANY_INT {
  meshcclSuccess = 0,
  meshcclUnhandledCudaError = 1, /* Never returned. */
  meshcclSystemError = 2,        /* The host or the network refused something. */
  meshcclInternalError = 3,      /* A bug in meshccl. */
  meshcclInvalidArgument = 4,    /* Nothing was started, and the communicator still works. */
  meshcclInvalidUsage = 5,       /* Ranks disagree, or the communicator was aborted. */
  meshcclRemoteError = 6,        /* Another rank died, left or failed. */
  meshcclInProgress = 7,         /* Never returned. */
  meshcclTimeout = 8,            /* Another rank did not arrive in time. */
  meshcclNumResults = 9,
} meshcclResult_t;

typedef enum MESHCCL_ANY_INT {
  meshcclInt8 = 0,
  meshcclChar = 0,
  meshcclUint8 = 1,
  meshcclInt32 = 2,
  meshcclInt = 2,
  meshcclUint32 = 3,
  meshcclInt64 = 4,
  meshcclUint64 = 5,
  meshcclFloat16 = 6,
  meshcclHalf = 6,
  meshcclFloat32 = 7,
  meshcclFloat = 7,
  meshcclFloat64 = 8,
  meshcclDouble = 8,
  meshcclBfloat16 = 9,
  meshcclFloat8e4m3 = 10,
  meshcclFloat8e5m2 = 11,
  /* NCCL has none of the rest. */
  meshcclBool = 12,
  meshcclInt16 = 13,
  meshcclUint16 = 14,
  meshcclNumTypes = 15,
} meshcclDataType_t;

typedef enum MESHCCL_ANY_INT {
  meshcclSum = 0,
  meshcclProd = 1,
  meshcclMax = 2,
  meshcclMin = 3,
  meshcclAvg = 4,
  /* NCCL has none of the bitwise operators. They take integers and bool. */
  meshcclBitAnd = 5,
  meshcclBitOr = 6,
  meshcclBitXor = 7,
  meshcclNumOps = 8,
  meshcclMaxRedOp = 0x7fffffff,
} meshcclRedOp_t;

typedef enum MESHCCL_ANY_INT {
  meshcclScalarDevice = 0, /* Refused; the C++ API's CudaCall takes one. */
  meshcclScalarHostImmediate = 1,
} meshcclScalarResidence_t;

/* Start from MESHCCL_CONFIG_INITIALIZER. Wherever a config is taken, NULL gives the defaults. */
typedef struct {
  size_t size;
  /* How long to wait for a rank that is alive but has not arrived. 0 waits for ever; a negative
   * value keeps the parent's, or the environment's. */
  int64_t timeoutMs;
} meshcclConfig_t;
#define MESHCCL_CONFIG_INITIALIZER \
  { sizeof(meshcclConfig_t), -1 }

/* One link of this rank. Byte counts include headers and relayed frames. */
typedef struct {
  int peer;    /* A rank of the whole job. */
  int up;      /* 0 once it has failed. */
  int standby; /* Carries data only when the other links cannot. */
  char port[64], peerPort[64], transport[16];
  double gbps;
  uint64_t bytesSent, bytesReceived, framesSent, framesReceived;
  uint64_t framesRelayed, framesResent, failures;
  uint64_t reserved[8];
} meshcclLink_t;

/* ---- Version and errors ---- */

meshcclResult_t meshcclGetVersion(int* version);
const char* meshcclGetErrorString(meshcclResult_t result);
/* The cause and remedy of the calling thread's latest error, valid until its next one. As in NCCL,
 * `comm` is not used and may be NULL. */
const char* meshcclGetLastError(meshcclComm_t comm);
/* The error that has ended the communicator, or meshcclSuccess. */
meshcclResult_t meshcclCommGetAsyncError(meshcclComm_t comm, meshcclResult_t* asyncError);

/* ---- Communicators ---- */

/* Joins from the variables of torchrun, mpirun, srun or `meshccl run`. */
meshcclResult_t meshcclCommInitFromEnv(meshcclComm_t* comm);
/* The process that makes an id must join as one of its ranks. */
meshcclResult_t meshcclGetUniqueId(meshcclUniqueId* uniqueId);
meshcclResult_t meshcclCommInitRank(meshcclComm_t* comm, int nranks, meshcclUniqueId commId,
                                    int rank);
meshcclResult_t meshcclCommInitRankConfig(meshcclComm_t* comm, int nranks, meshcclUniqueId commId,
                                          int rank, const meshcclConfig_t* config);

#define MESHCCL_SPLIT_NOCOLOR (-1)
/* Ranks with one color form a communicator, ordered by key; MESHCCL_SPLIT_NOCOLOR gives NULL. */
meshcclResult_t meshcclCommSplit(meshcclComm_t comm, int color, int key, meshcclComm_t* newcomm,
                                 const meshcclConfig_t* config);

#define MESHCCL_SHRINK_DEFAULT 0
#define MESHCCL_SHRINK_ABORT 1 /* First fail the calls in flight on the parent. */
/* Called by the ranks that remain, with the same list. It works after an error. */
meshcclResult_t meshcclCommShrink(meshcclComm_t comm, const int* excludeRanksList,
                                  int excludeRanksCount, meshcclComm_t* newcomm,
                                  const meshcclConfig_t* config, int shrinkFlags);
/* Called by all living ranks, which agree on who they are. It fails unless they are a majority. */
meshcclResult_t meshcclCommShrinkToLiving(meshcclComm_t comm, meshcclComm_t* newcomm,
                                          const meshcclConfig_t* config);

/* Waits for the calls on CUDA streams, and returns the communicator's error, if any. */
meshcclResult_t meshcclCommFinalize(meshcclComm_t comm);
/* Waits likewise, and frees the communicator. NULL is allowed. */
meshcclResult_t meshcclCommDestroy(meshcclComm_t comm);
/* Fails the communicator on every rank, calls blocked in other threads included, and frees it. */
meshcclResult_t meshcclCommAbort(meshcclComm_t comm);

meshcclResult_t meshcclCommCount(meshcclComm_t comm, int* count);
meshcclResult_t meshcclCommUserRank(meshcclComm_t comm, int* rank);
/* Each of these two writes up to `capacity` entries, and sets `count` to how many there are. */
meshcclResult_t meshcclCommGetFailedRanks(meshcclComm_t comm, int* ranks, int capacity, int* count);
meshcclResult_t meshcclCommGetLinks(meshcclComm_t comm, meshcclLink_t* links, int capacity,
                                    int* count);

/* ---- Memory ---- */

/* Page-aligned host memory. */
meshcclResult_t meshcclMemAlloc(void** ptr, size_t size);
meshcclResult_t meshcclMemFree(void* ptr);
/* Lets RDMA links move this memory with no copy. It is never required. */
meshcclResult_t meshcclCommRegister(meshcclComm_t comm, void* buff, size_t size, void** handle);
meshcclResult_t meshcclCommDeregister(meshcclComm_t comm, void* handle);

/* ---- Operators ---- */

/* An operator that multiplies this rank's input by *scalar, a value of `datatype`, then sums. It
 * serves that type on that communicator. */
meshcclResult_t meshcclRedOpCreatePreMulSum(meshcclRedOp_t* op, const void* scalar,
                                            meshcclDataType_t datatype,
                                            meshcclScalarResidence_t residence, meshcclComm_t comm);
meshcclResult_t meshcclRedOpDestroy(meshcclRedOp_t op, meshcclComm_t comm);

/* ---- Collectives ----
 * Counts are in elements. A call is in place when the two buffers are the same, or the smaller is
 * this rank's block of the larger. What only the root uses may be NULL on the other ranks. */

meshcclResult_t meshcclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                                 meshcclDataType_t datatype, meshcclRedOp_t op, meshcclComm_t comm);
meshcclResult_t meshcclReduce(const void* sendbuff, void* recvbuff, size_t count,
                              meshcclDataType_t datatype, meshcclRedOp_t op, int root,
                              meshcclComm_t comm);
meshcclResult_t meshcclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                                 meshcclDataType_t datatype, int root, meshcclComm_t comm);
meshcclResult_t meshcclBcast(void* buff, size_t count, meshcclDataType_t datatype, int root,
                             meshcclComm_t comm);
meshcclResult_t meshcclBarrier(meshcclComm_t comm);

/* In these five the count is that of one rank's block. */
meshcclResult_t meshcclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 meshcclDataType_t datatype, meshcclComm_t comm);
meshcclResult_t meshcclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     meshcclDataType_t datatype, meshcclRedOp_t op,
                                     meshcclComm_t comm);
meshcclResult_t meshcclGather(const void* sendbuff, void* recvbuff, size_t count,
                              meshcclDataType_t datatype, int root, meshcclComm_t comm);
meshcclResult_t meshcclScatter(const void* sendbuff, void* recvbuff, size_t count,
                               meshcclDataType_t datatype, int root, meshcclComm_t comm);
meshcclResult_t meshcclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                                meshcclDataType_t datatype, meshcclComm_t comm);

/* Variable counts, in MPI's argument order. Each array has one entry per rank, in elements. NULL
 * displacements mean back to back. */
meshcclResult_t meshcclAllGatherv(const void* sendbuff, size_t sendcount, void* recvbuff,
                                  const size_t* recvcounts, const size_t* displs,
                                  meshcclDataType_t datatype, meshcclComm_t comm);
meshcclResult_t meshcclReduceScatterv(const void* sendbuff, void* recvbuff,
                                      const size_t* recvcounts, meshcclDataType_t datatype,
                                      meshcclRedOp_t op, meshcclComm_t comm);
meshcclResult_t meshcclGatherv(const void* sendbuff, size_t sendcount, void* recvbuff,
                               const size_t* recvcounts, const size_t* displs,
                               meshcclDataType_t datatype, int root, meshcclComm_t comm);
meshcclResult_t meshcclScatterv(const void* sendbuff, const size_t* sendcounts,
                                const size_t* displs, void* recvbuff, size_t recvcount,
                                meshcclDataType_t datatype, int root, meshcclComm_t comm);
meshcclResult_t meshcclAlltoAllv(const void* sendbuff, const size_t* sendcounts,
                                 const size_t* sdispls, void* recvbuff, const size_t* recvcounts,
                                 const size_t* rdispls, meshcclDataType_t datatype,
                                 meshcclComm_t comm);

/* ---- Point to point, and groups ---- */

/* A send may block until its receive is called; group the two where ranks exchange data. */
meshcclResult_t meshcclSend(const void* sendbuff, size_t count, meshcclDataType_t datatype,
                            int peer, meshcclComm_t comm);
meshcclResult_t meshcclRecv(void* recvbuff, size_t count, meshcclDataType_t datatype, int peer,
                            meshcclComm_t comm);

/* Between these two, the calling thread's communication calls, and those that make or destroy a
 * communicator, are only noted. The outermost meshcclGroupEnd runs them all at once, waits, and
 * returns the first error. If a call was refused when noted, no communication starts. */
meshcclResult_t meshcclGroupStart(void);
meshcclResult_t meshcclGroupEnd(void);

/* In place of the outermost meshcclGroupEnd: puts the group's calls on a CUDA stream (a
 * cudaStream_t or CUstream), and returns at once. Their buffers are device, managed or pinned
 * memory. They may be captured in a graph, and match only other ranks' calls on streams. A
 * communicator's first such call ties it to the thread's current CUDA context. */
struct CUstream_st;
meshcclResult_t meshcclGroupEndOnStream(struct CUstream_st* stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#undef MESHCCL_ANY_INT

#endif /* MESHCCL_H_ */
