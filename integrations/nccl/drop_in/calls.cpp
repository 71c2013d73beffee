// The entry points that move data, and those for groups and operators.
#include <fmt/format.h>

#include "integrations/nccl/drop_in/group.hpp"
#include "integrations/nccl/drop_in/process.hpp"

namespace meshccl::drop_in {
namespace {

/// A call as NCCL describes it. The count is that of one rank's block.
struct NcclCall {
  Collective collective;
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  int peer = 0;
  ncclRedOp_t op = ncclSum;
};

CudaCall translate(const NcclCall& given, Comm& comm, int size) {
  using enum Collective;
  const DataType type = data_type_from(given.type);
  const Operator op = comm.operators().find(given.op, type);
  if (given.peer < 0 || given.peer >= size) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("there is no rank {}; the communicator has ranks 0 to {}", given.peer,
                            size - 1));
  }
  if (given.count > SIZE_MAX / size_of(type) / size) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("the count {} is too large to be real", given.count));
  }
  const Collective kind = given.collective;
  const auto elements = [&](Collective without, std::initializer_list<Collective> with_all_blocks) {
    for (const Collective other : with_all_blocks) {
      if (kind == other) return given.count * size;
    }
    return kind == without ? 0 : given.count;
  };
  return {.call = {kind,
                   {given.input, elements(Receive, {ReduceScatter, Scatter, AllToAll}), type},
                   {given.output, elements(Send, {AllGather, Gather, AllToAll}), type},
                   op.reduction,
                   given.peer},
          .scalar = op.device_scalar};
}

ncclResult_t issue(const char* function, const NcclCall& given, ncclComm_t handle,
                   cudaStream_t stream, const ncclCollConfig_t* config = nullptr) {
  return CallGroup::member(function, [&](CallGroup& group) {
    if (config != nullptr) {
      throw Error(ErrorCode::InvalidUsage, "meshccl takes no config for a call; pass null");
    }
    const std::shared_ptr<Comm> comm = Process::get().find(handle);
    std::shared_ptr<Members> members = comm->members_for_a_call();
    CudaCall call = translate(given, *comm, members->size);
    call.stream = stream;
    // As in NCCL, an empty send is matched with a receive, and an empty collective is dropped.
    const bool is_transfer =
        given.collective == Collective::Send || given.collective == Collective::Receive;
    if (given.count != 0 || is_transfer) group.add(std::move(members), call);
  });
}

}  // namespace
}  // namespace meshccl::drop_in

using namespace meshccl;
using namespace meshccl::drop_in;

// Defines a collective and its form with a config. What follows `parameters` ends its NcclCall.
#define MESHCCL_LIST(...) __VA_ARGS__
#define MESHCCL_DEFINE(name, collective, parameters, ...)                                     \
  ncclResult_t name(const void* in, void* out, size_t count, MESHCCL_LIST parameters,         \
                    ncclComm_t comm, cudaStream_t stream) {                                   \
    return issue(#name, {Collective::collective, in, out, count, __VA_ARGS__}, comm, stream); \
  }                                                                                           \
  ncclResult_t name##Config(const void* in, void* out, size_t count, MESHCCL_LIST parameters, \
                            ncclComm_t comm, cudaStream_t stream,                             \
                            const ncclCollConfig_t* config) {                                 \
    return issue(#name "Config", {Collective::collective, in, out, count, __VA_ARGS__}, comm, \
                 stream, config);                                                             \
  }

MESHCCL_DEFINE(ncclAllReduce, AllReduce, (ncclDataType_t type, ncclRedOp_t op), type, 0, op)
MESHCCL_DEFINE(ncclReduce, Reduce, (ncclDataType_t type, ncclRedOp_t op, int root), type, root, op)
MESHCCL_DEFINE(ncclReduceScatter, ReduceScatter, (ncclDataType_t type, ncclRedOp_t op), type, 0, op)
MESHCCL_DEFINE(ncclBroadcast, Broadcast, (ncclDataType_t type, int root), type, root)
MESHCCL_DEFINE(ncclAllGather, AllGather, (ncclDataType_t type), type)
MESHCCL_DEFINE(ncclAlltoAll, AllToAll, (ncclDataType_t type), type)
MESHCCL_DEFINE(ncclGather, Gather, (ncclDataType_t type, int root), type, root)
MESHCCL_DEFINE(ncclScatter, Scatter, (ncclDataType_t type, int root), type, root)

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return issue(__func__, {Collective::Broadcast, data, data, count, type, root}, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue(__func__, {Collective::Send, in, nullptr, count, type, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue(__func__, {Collective::Receive, nullptr, out, count, type, peer}, comm, stream);
}

ncclResult_t ncclGroupStart() {
  CallGroup::of_this_thread().start();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return CallGroup::of_this_thread().end(__func__); }

// It still closes the group, whose calls are dropped.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t*) {
  CallGroup& group = CallGroup::of_this_thread();
  group.note(
      report(__func__, Error(ErrorCode::InvalidUsage,
                             "meshccl does not support this; `meshccl plan` gives estimates")));
  group.end(__func__);
  return ncclInvalidUsage;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return guard(__func__, [&] {
    ncclRedOp_t& made = required(op, "the operator");
    made = Process::get().find(comm)->operators().create(
        &required(static_cast<char*>(scalar), "the scalar"), data_type_from(type), residence);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return guard(__func__, [&] { Process::get().find(comm)->operators().destroy(op); });
}
