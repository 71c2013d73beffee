// The rest of NCCL's exports, which must exist for programs to load. Most serve kernels that talk
// to other GPUs by themselves. None reads its arguments, so none declares them.
#include "integrations/nccl/drop_in/report.hpp"

namespace meshccl::drop_in {

struct Team {
  int size, rank, stride;
};

namespace {

ncclResult_t refuse(const char* function) {
  return report(function, Error(ErrorCode::InvalidUsage,
                                "meshccl's libnccl does not support this; turn off the feature "
                                "that calls it, such as symmetric memory"));
}

}  // namespace

#define MESHCCL_REFUSE(name) \
  MESHCCL_API ncclResult_t name() { return refuse(#name); }
// These have no result to put an error in.
#define MESHCCL_REFUSE_WITH_ZERO(Type, name) \
  MESHCCL_API Type name() {                  \
    refuse(#name);                           \
    return {};                               \
  }

extern "C" {
MESHCCL_API void ncclParamDumpAll() {}
MESHCCL_API void ncclResetDebugInit() {}
MESHCCL_API void ncclResetDebugInitInternal() {}

MESHCCL_REFUSE_WITH_ZERO(int, ncclLLA2ACalcSlots)
MESHCCL_REFUSE_WITH_ZERO(int, ncclTeamRankToLsa)
MESHCCL_REFUSE_WITH_ZERO(int, ncclTeamRankToWorld)
MESHCCL_REFUSE_WITH_ZERO(Team, ncclTeamCft)
MESHCCL_REFUSE_WITH_ZERO(Team, ncclTeamCftMultimem)
MESHCCL_REFUSE_WITH_ZERO(Team, ncclTeamLsa)
MESHCCL_REFUSE_WITH_ZERO(Team, ncclTeamRail)
MESHCCL_REFUSE_WITH_ZERO(Team, ncclTeamWorld)

MESHCCL_REFUSE(ncclCommGetUniqueId)
MESHCCL_REFUSE(ncclCommGrow)
MESHCCL_REFUSE(ncclCommQueryProperties)
MESHCCL_REFUSE(ncclDevCommCreate)
MESHCCL_REFUSE(ncclDevCommDestroy)
MESHCCL_REFUSE(ncclGetCftDeviceLeInfo)
MESHCCL_REFUSE(ncclGetLsaDevicePointer)
MESHCCL_REFUSE(ncclGetLsaMultimemDevicePointer)
MESHCCL_REFUSE(ncclGetMultimemDeviceLeInfo)
MESHCCL_REFUSE(ncclGetMultimemDevicePointer)
MESHCCL_REFUSE(ncclGetPeerDeviceLeInfo)
MESHCCL_REFUSE(ncclGetPeerDevicePointer)
MESHCCL_REFUSE(ncclGinBarrierCreateRequirement)
MESHCCL_REFUSE(ncclGinInboxA2ACreateRequirement)
MESHCCL_REFUSE(ncclGinOutboxCreateRequirement)
MESHCCL_REFUSE(ncclLLA2ACreateRequirement)
MESHCCL_REFUSE(ncclLsaBarrierCreateRequirement)
MESHCCL_REFUSE(ncclParamBind)
MESHCCL_REFUSE(ncclParamGet)
MESHCCL_REFUSE(ncclParamGetAllParameterKeys)
MESHCCL_REFUSE(ncclParamGetI16)
MESHCCL_REFUSE(ncclParamGetI32)
MESHCCL_REFUSE(ncclParamGetI64)
MESHCCL_REFUSE(ncclParamGetI8)
MESHCCL_REFUSE(ncclParamGetParameter)
MESHCCL_REFUSE(ncclParamGetStr)
MESHCCL_REFUSE(ncclParamGetU16)
MESHCCL_REFUSE(ncclParamGetU32)
MESHCCL_REFUSE(ncclParamGetU64)
MESHCCL_REFUSE(ncclParamGetU8)
MESHCCL_REFUSE(ncclPutSignal)
MESHCCL_REFUSE(ncclSetEncryption)
MESHCCL_REFUSE(ncclSignal)
MESHCCL_REFUSE(ncclWaitSignal)
MESHCCL_REFUSE(ncclWinGetUserPtr)
}

}  // namespace meshccl::drop_in
