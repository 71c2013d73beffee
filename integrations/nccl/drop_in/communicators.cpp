// The entry points that make, ask and end communicators.
#include <fmt/format.h>

#include <cstring>

#include "integrations/nccl/drop_in/environment.hpp"
#include "integrations/nccl/drop_in/group.hpp"
#include "integrations/nccl/drop_in/process.hpp"

namespace meshccl::drop_in {
namespace {

/// A config may be of any version, so no more than its `size` is read.
bool is_blocking(const ncclConfig_t* config, bool without_config) {
  if (config == nullptr) return without_config;
  if (config->size < offsetof(ncclConfig_t, version) || config->magic != NCCL_API_MAGIC) {
    throw Error(ErrorCode::InvalidArgument,
                "the config is not initialised; begin with NCCL_CONFIG_INITIALIZER");
  }
  if (config->size < offsetof(ncclConfig_t, blocking) + sizeof(int)) return true;
  const int blocking = config->blocking;
  if (blocking == 0 || blocking == 1 || blocking == NCCL_CONFIG_UNDEF_INT) return blocking != 0;
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("the config's blocking is {}; use 0 or 1", blocking));
}

ncclComm_t& cleared(ncclComm_t* made) { return required(made, "the new communicator") = nullptr; }

SetUp joining(ncclComm_t* made, const UniqueId& id, int rank, int size, Device device,
              bool blocking) {
  introduce_once();
  return {std::make_shared<Comm>(device, blocking),
          [jobs = Process::get().jobs(), id, rank, size] { return jobs->from_id(id, rank, size); },
          nullptr, made};
}

ncclResult_t init_rank(const char* function, ncclComm_t* made, int size, int rank, int id_count,
                       const ncclUniqueId* ids, const ncclConfig_t* config) {
  return CallGroup::member(function, [&](CallGroup& group) {
    cleared(made);
    if (rank < 0 || rank >= size || id_count < 1 || id_count > size) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("rank {} of {} with {} ids is impossible; ranks run from 0 to one "
                              "less than their number, and have from one id to one each",
                              rank, size, id_count));
    }
    // One root is enough for the 256 ranks that a job may have.
    UniqueId id;
    static_assert(sizeof id.bytes == NCCL_UNIQUE_ID_BYTES);
    std::memcpy(id.bytes.data(), required(ids, "the ids").internal, id.bytes.size());
    const bool blocking = is_blocking(config, true);
    group.add(joining(made, id_to_use(id), rank, size, Device::current(), blocking));
  });
}

SetUp deriving(const std::shared_ptr<Comm>& parent, ncclComm_t* made, const ncclConfig_t* config,
               std::function<Communicator(Communicator&)> derive) {
  return {std::make_shared<Comm>(parent->device(), is_blocking(config, parent->is_blocking())),
          [members = parent->members(), derive = std::move(derive)] {
            return derive(members->control);
          },
          parent, made};
}

std::vector<int> ranks_to_exclude(const Members& members, const int* list, int count) {
  if (count < 1) {
    throw Error(ErrorCode::InvalidArgument, "no rank is excluded; use ncclCommSplit for a copy");
  }
  std::vector<int> ranks(&required(list, "the excluded ranks"), list + count);
  for (const int rank : ranks) {
    if (rank >= 0 && rank < members.size && rank != members.rank) continue;
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("rank {} of {} cannot exclude rank {}; only the ranks that remain call",
                            members.rank, members.size, rank));
  }
  return ranks;
}

ncclResult_t end_comm(const char* function, ncclComm_t handle, bool patiently) {
  return guard(function, [&] {
    if (handle == nullptr) return;
    Process::get().find(handle)->close(patiently);
    Process::get().remove(handle);
  });
}

}  // namespace
}  // namespace meshccl::drop_in

using namespace meshccl;
using namespace meshccl::drop_in;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return guard(__func__, [&] {
    introduce_once();
    char* const bytes = required(id, "the id").internal;
    std::memcpy(bytes, make_id().bytes.data(), NCCL_UNIQUE_ID_BYTES);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  return init_rank(__func__, made, size, rank, 1, &id, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return init_rank(__func__, made, size, rank, 1, &id, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* made, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return init_rank(__func__, made, size, rank, id_count, ids, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* made, int count, const int* devices) {
  return CallGroup::member(__func__, [&](CallGroup& group) {
    cleared(made);
    if (count != 1) {
      throw Error(
          count < 1 ? ErrorCode::InvalidArgument : ErrorCode::InvalidUsage,
          fmt::format("meshccl takes one GPU here, not {}; start a process for each GPU", count));
    }
    const Device device = Device::primary(devices != nullptr ? devices[0] : 0);
    group.add(joining(made, UniqueId::create(), 0, 1, device, true));
  });
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  return CallGroup::member(__func__, [&](CallGroup& group) {
    cleared(made);
    group.add(deriving(Process::get().find(handle), color == NCCL_SPLIT_NOCOLOR ? nullptr : made,
                       config, [=](Communicator& parent) { return parent.split(color, key); }));
  });
}

ncclResult_t ncclCommShrink(ncclComm_t handle, int* excluded, int count, ncclComm_t* made,
                            ncclConfig_t* config, int flags) {
  return CallGroup::member(__func__, [&](CallGroup& group) {
    cleared(made);
    const std::shared_ptr<Comm> comm = Process::get().find(handle);
    const std::vector<int> ranks = ranks_to_exclude(*comm->members(), excluded, count);
    if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT) {
      throw Error(ErrorCode::InvalidArgument,
                  "the flags must be NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT");
    }
    SetUp set_up =
        deriving(comm, made, config, [=](Communicator& parent) { return parent.shrink(ranks); });
    if (flags == NCCL_SHRINK_ABORT || comm->has_failed()) comm->revoke();
    group.add(std::move(set_up));
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  return guard(__func__, [&] {
    if (flags != NCCL_REVOKE_DEFAULT) {
      throw Error(ErrorCode::InvalidArgument, "the flags must be NCCL_REVOKE_DEFAULT");
    }
    if (handle != nullptr) Process::get().find(handle)->revoke();
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return guard(__func__, [&] {
    if (handle == nullptr) return ncclSuccess;
    const std::shared_ptr<Comm> comm = Process::get().find(handle);
    comm->finalize();
    if (!comm->is_blocking()) return ncclInProgress;
    comm->wait();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) { return end_comm(__func__, handle, true); }

ncclResult_t ncclCommAbort(ncclComm_t handle) { return end_comm(__func__, handle, false); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return guard(__func__, [&] {
    const std::shared_ptr<Comm> comm = Process::get().find(handle);
    required(state, "the result");
    try {
      *state = comm->is_in_progress() ? ncclInProgress : ncclSuccess;
    } catch (const Error& error) {
      keep_last_error(error.what());
      *state = result_of(error);
    }
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return guard(__func__, [&] {
    required(count, "the count") = Process::get().find(handle)->members()->size;
  });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return guard(__func__,
               [&] { required(rank, "the rank") = Process::get().find(handle)->members()->rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  return guard(__func__, [&] {
    required(device, "the device") = Process::get().find(handle)->device().ordinal;
  });
}
