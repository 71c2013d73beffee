// NCCL's data types and operators, and the PreMulSum operators of one communicator.
#pragma once

#include <map>
#include <meshccl/types.hpp>
#include <mutex>

#include "integrations/nccl/drop_in/abi.h"

namespace meshccl::drop_in {

/// Throws if NCCL has no such type.
DataType data_type_from(ncclDataType_t type);

struct Operator {
  Reduction reduction = {};
  const void* device_scalar = nullptr;  ///< If set, it stands for the reduction's scalar.
};

/// Any thread may call.
class Operators {
 public:
  ncclRedOp_t create(const void* scalar, DataType type, ncclScalarResidence_t residence);
  void destroy(ncclRedOp_t handle);
  /// A copy, since PyTorch destroys an operator before the group that uses it has ended.
  Operator find(ncclRedOp_t handle, DataType type) const;

 private:
  struct Created {
    Operator op;
    DataType type;
  };

  mutable std::mutex mutex_;
  std::map<ncclRedOp_t, Created> created_;
};

}  // namespace meshccl::drop_in
