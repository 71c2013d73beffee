// Making, inspecting and ending the C API's communicators.
#include <algorithm>
#include <bit>

#include "lib/api/c_handle.hpp"

namespace meshccl::c {
namespace {

Options options_from_config(const meshcclConfig_t* config) {
  if (config == nullptr) return {};
  if (config->size != sizeof *config) {
    refuse("the config was not set from this version's MESHCCL_CONFIG_INITIALIZER");
  }
  if (config->timeoutMs < 0) return {};
  return {.timeout = std::chrono::milliseconds(config->timeoutMs)};
}

/// Sets *result, now or at the end of the open group. It is NULL after a failure.
void create_handle(meshcclComm_t* result, const void* parent, const Options& options,
                   const std::function<Communicator()>& make) {
  require(result, "the pointer for the new communicator") = nullptr;
  submit_task(parent, [=] {
    auto handle = std::make_unique<meshcclComm>();
    handle->communicator = make();
    if (!handle->communicator) return;
    if (options.timeout) handle->communicator.set_timeout(*options.timeout);
    *result = handle.release();
  });
}

void init_handle(meshcclComm_t* comm, int nranks, const meshcclUniqueId& unique_id, int rank,
                 const meshcclConfig_t* config) {
  const Options options = options_from_config(config);
  const auto id = std::bit_cast<UniqueId>(unique_id);
  create_handle(comm, nullptr, options,
                [=] { return Communicator::from_id(id, rank, nranks, options); });
}

meshcclComm::Streams* streams_if_any(meshcclComm_t comm) {
  const std::lock_guard lock(comm->mutex);
  return comm->streams.get();
}

void check_handle(const Reference& comm) {
  if (const auto* streams = streams_if_any(comm.get())) return streams->check();
  comm->check();
}

bool has_failed(const Reference& comm) {
  try {
    check_handle(comm);
    return false;
  } catch (const Error&) {
    return true;
  }
}

void abort_handle(meshcclComm_t comm, const std::string& reason) {
  if (auto* streams = streams_if_any(comm)) return streams->abort(reason);
  comm->communicator.abort(reason);
}

template <class Entry, class Source, class Convert>
void copy_entries(const std::vector<Source>& source, Entry* entries, int capacity, int* count,
                  Convert convert) {
  if (capacity < 0) refuse("capacity is negative");
  if (capacity > 0) require(entries, "the array");
  require(count, "count") = static_cast<int>(source.size());
  std::transform(source.begin(), source.begin() + std::min(capacity, *count), entries, convert);
}

meshcclLink_t to_c_link(const LinkCounters& from) {
  meshcclLink_t link{.peer = from.peer,
                     .up = from.up,
                     .standby = from.standby,
                     .gbps = from.gbps,
                     .bytesSent = from.bytes_sent,
                     .bytesReceived = from.bytes_received,
                     .framesSent = from.frames_sent,
                     .framesReceived = from.frames_received,
                     .framesRelayed = from.frames_relayed,
                     .framesResent = from.frames_resent,
                     .failures = from.failures};
  from.port.copy(link.port, sizeof link.port - 1);
  from.peer_port.copy(link.peerPort, sizeof link.peerPort - 1);
  from.transport.copy(link.transport, sizeof link.transport - 1);
  return link;
}

}  // namespace

void Reference::drop(meshcclComm_t comm) {
  if (--comm->references == 0) delete comm;
}

}  // namespace meshccl::c

using namespace meshccl::c;

meshcclResult_t meshcclCommInitFromEnv(meshcclComm_t* comm) {
  return guard(__func__, [&] {
    create_handle(comm, nullptr, {}, [] { return meshccl::Communicator::from_env(); });
  });
}

meshcclResult_t meshcclGetUniqueId(meshcclUniqueId* uniqueId) {
  return guard(__func__, [&] {
    meshcclUniqueId& result = require(uniqueId, "uniqueId");
    result = std::bit_cast<meshcclUniqueId>(meshccl::UniqueId::create());
  });
}

meshcclResult_t meshcclCommInitRank(meshcclComm_t* comm, int nranks, meshcclUniqueId commId,
                                    int rank) {
  return guard(__func__, [&] { init_handle(comm, nranks, commId, rank, nullptr); });
}

meshcclResult_t meshcclCommInitRankConfig(meshcclComm_t* comm, int nranks, meshcclUniqueId commId,
                                          int rank, const meshcclConfig_t* config) {
  return guard(__func__, [&] { init_handle(comm, nranks, commId, rank, config); });
}

meshcclResult_t meshcclCommSplit(meshcclComm_t comm, int color, int key, meshcclComm_t* newcomm,
                                 const meshcclConfig_t* config) {
  static_assert(MESHCCL_SPLIT_NOCOLOR == meshccl::Communicator::kNoColor);
  return guard(__func__, [&] {
    create_handle(newcomm, comm, options_from_config(config),
                  [color, key, parent = Reference(comm)] { return parent->split(color, key); });
  });
}

meshcclResult_t meshcclCommShrink(meshcclComm_t comm, const int* excludeRanksList,
                                  int excludeRanksCount, meshcclComm_t* newcomm,
                                  const meshcclConfig_t* config, int shrinkFlags) {
  return guard(__func__, [&] {
    if (excludeRanksCount < 0) refuse("excludeRanksCount is negative");
    if (excludeRanksCount > 0) require(excludeRanksList, "excludeRanksList");
    if (shrinkFlags != MESHCCL_SHRINK_DEFAULT && shrinkFlags != MESHCCL_SHRINK_ABORT) {
      refuse("shrinkFlags is neither MESHCCL_SHRINK_DEFAULT nor MESHCCL_SHRINK_ABORT");
    }
    const std::vector<int> excluded(excludeRanksList, excludeRanksList + excludeRanksCount);
    const Reference parent(comm);
    create_handle(newcomm, comm, options_from_config(config), [=] {
      // A failed call holds its CUDA stream until this.
      if (shrinkFlags == MESHCCL_SHRINK_ABORT || has_failed(parent)) {
        abort_handle(parent.get(), "meshcclCommShrink replaced it");
      }
      return parent->shrink(excluded);
    });
  });
}

meshcclResult_t meshcclCommShrinkToLiving(meshcclComm_t comm, meshcclComm_t* newcomm,
                                          const meshcclConfig_t* config) {
  return guard(__func__, [&] {
    create_handle(newcomm, comm, options_from_config(config), [parent = Reference(comm)] {
      if (has_failed(parent)) abort_handle(parent.get(), "meshcclCommShrinkToLiving replaced it");
      return parent->shrink();
    });
  });
}

meshcclResult_t meshcclCommFinalize(meshcclComm_t comm) {
  return guard(__func__, [&] {
    const Reference finalized(comm);
    if (auto* streams = streams_if_any(comm)) streams->synchronize();
    check_handle(finalized);
  });
}

meshcclResult_t meshcclCommDestroy(meshcclComm_t comm) {
  return guard(__func__, [&] {
    if (comm != nullptr) submit_task(comm, [comm] { Reference::drop(comm); });
  });
}

meshcclResult_t meshcclCommAbort(meshcclComm_t comm) {
  if (comm == nullptr) return meshcclSuccess;
  const meshcclResult_t result =
      guard(__func__, [&] { abort_handle(comm, "meshcclCommAbort was called"); });
  return result == meshcclSuccess ? meshcclCommDestroy(comm) : result;
}

meshcclResult_t meshcclCommGetAsyncError(meshcclComm_t comm, meshcclResult_t* asyncError) {
  return guard(__func__, [&] {
    const Reference checked(comm);
    meshcclResult_t& result = require(asyncError, "asyncError");
    result = guard("meshcclCommGetAsyncError", [&] { check_handle(checked); });
  });
}

meshcclResult_t meshcclCommCount(meshcclComm_t comm, int* count) {
  return guard(__func__, [&] { require(count, "count") = Reference(comm)->size(); });
}

meshcclResult_t meshcclCommUserRank(meshcclComm_t comm, int* rank) {
  return guard(__func__, [&] { require(rank, "rank") = Reference(comm)->rank(); });
}

meshcclResult_t meshcclCommGetFailedRanks(meshcclComm_t comm, int* ranks, int capacity,
                                          int* count) {
  return guard(__func__, [&] {
    copy_entries(Reference(comm)->failed_ranks(), ranks, capacity, count, std::identity());
  });
}

meshcclResult_t meshcclCommGetLinks(meshcclComm_t comm, meshcclLink_t* links, int capacity,
                                    int* count) {
  return guard(__func__,
               [&] { copy_entries(Reference(comm)->links(), links, capacity, count, to_c_link); });
}
