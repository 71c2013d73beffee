// The C API's types, operators and memory.
#include <unistd.h>

#include <cstdlib>

#include "lib/api/c_handle.hpp"
#include "lib/api/scalar.hpp"

namespace meshccl::c {

static_assert(meshcclUint16 == static_cast<int>(DataType::Uint16) &&
              meshcclBitXor == static_cast<int>(ReduceOp::BitXor) &&
              meshcclTimeout == static_cast<int>(ErrorCode::Timeout));

namespace {

[[noreturn]] void refuse_operator(meshcclRedOp_t op) {
  refuse("operator " + std::to_string(op) +
         " was not made on this communicator by meshcclRedOpCreatePreMulSum, or is destroyed");
}

}  // namespace

DataType data_type(meshcclDataType_t datatype) {
  if (datatype < 0 || datatype >= meshcclNumTypes) {
    refuse("datatype " + std::to_string(datatype) + " is not a meshcclDataType_t");
  }
  return static_cast<DataType>(datatype);
}

Reduction reduction(meshcclRedOp_t op, DataType type, meshcclComm& comm) {
  if (op >= 0 && op < meshcclNumOps) return static_cast<ReduceOp>(op);
  const std::lock_guard lock(comm.mutex);
  const auto found = comm.operators.find(op);
  if (found == comm.operators.end()) refuse_operator(op);
  if (found->second.type != type) {
    refuse("operator " + std::to_string(op) + " was made for another datatype");
  }
  return {ReduceOp::PreMulSum, found->second.scalar};
}

}  // namespace meshccl::c

using namespace meshccl::c;

meshcclResult_t meshcclRedOpCreatePreMulSum(meshcclRedOp_t* op, const void* scalar,
                                            meshcclDataType_t datatype,
                                            meshcclScalarResidence_t residence,
                                            meshcclComm_t comm) {
  return guard(__func__, [&] {
    require(op, "op");
    require(static_cast<const char*>(scalar), "scalar");
    if (residence != meshcclScalarHostImmediate) {
      refuse("the scalar must be in host memory; pass meshcclScalarHostImmediate");
    }
    const meshccl::DataType type = data_type(datatype);
    const double value = meshccl::read_scalar(scalar, type);
    const std::lock_guard lock(require(comm, "comm").mutex);
    if (comm->next_operator == meshcclMaxRedOp)
      refuse("this communicator has run out of operators");
    comm->operators[comm->next_operator] = {value, type};
    *op = static_cast<meshcclRedOp_t>(comm->next_operator++);
  });
}

meshcclResult_t meshcclRedOpDestroy(meshcclRedOp_t op, meshcclComm_t comm) {
  return guard(__func__, [&] {
    const std::lock_guard lock(require(comm, "comm").mutex);
    if (comm->operators.erase(op) == 0) refuse_operator(op);
  });
}

meshcclResult_t meshcclMemAlloc(void** ptr, size_t size) {
  return guard(__func__, [&] {
    require(ptr, "ptr") = nullptr;
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    if (size != 0 && ::posix_memalign(ptr, page, size) != 0) {
      throw meshccl::Error(meshccl::ErrorCode::System,
                           "cannot allocate " + std::to_string(size) + " bytes");
    }
  });
}

meshcclResult_t meshcclMemFree(void* ptr) {
  std::free(ptr);
  return meshcclSuccess;
}

meshcclResult_t meshcclCommRegister(meshcclComm_t comm, void* buff, size_t size, void** handle) {
  return guard(__func__, [&] {
    require(handle, "handle") = nullptr;
    // The library's own handle is null where no link gains from it; this one is always distinct.
    auto box =
        std::make_shared<std::shared_ptr<void>>(Reference(comm)->register_memory(buff, size));
    const std::lock_guard lock(comm->mutex);
    comm->registrations[box.get()] = box;
    *handle = box.get();
  });
}

meshcclResult_t meshcclCommDeregister(meshcclComm_t comm, void* handle) {
  return guard(__func__, [&] {
    const std::lock_guard lock(require(comm, "comm").mutex);
    if (handle != nullptr && comm->registrations.erase(handle) == 0) {
      refuse("the handle is not registered with this communicator");
    }
  });
}
