// The part of Open MPI's binary interface that MLX looks up. A handle is the address of an object.
#pragma once

#include <cstddef>
#include <meshccl/meshccl.hpp>

namespace meshccl::mpi {

/// One item is `elements` values of `element`. MLX's half-precision types are two bytes each, and
/// only their operators know what the bytes mean.
struct Type {
  DataType element;
  std::size_t elements;

  std::size_t bytes() const { return size_of(element) * elements; }
};

using UserFunction = void(void* input, void* accumulator, int* count, const Type** type);

/// A built-in operator, unless it has a function.
struct Operator {
  ReduceOp op;
  UserFunction* function;
};

/// Only its address matters: a handle may be freed after MPI_Finalize has ended its communicator.
struct Comm {};

struct Status {
  int source, tag, error, cancelled;
  std::size_t bytes;
};

constexpr std::uintptr_t kInPlace = 1;
constexpr int kAnyTag = -1;
constexpr std::size_t kVersionTextBytes = 256;

}  // namespace meshccl::mpi

extern "C" {
#pragma GCC visibility push(default)

extern meshccl::mpi::Comm ompi_mpi_comm_world;
extern const meshccl::mpi::Operator ompi_mpi_op_sum, ompi_mpi_op_max, ompi_mpi_op_min;
extern const meshccl::mpi::Type ompi_mpi_c_bool, ompi_mpi_int8_t, ompi_mpi_uint8_t,
    ompi_mpi_int16_t, ompi_mpi_uint16_t, ompi_mpi_int32_t, ompi_mpi_uint32_t, ompi_mpi_int64_t,
    ompi_mpi_uint64_t, ompi_mpi_float, ompi_mpi_double, ompi_mpi_c_complex;

int MPI_Get_library_version(char* text, int* length);
int MPI_Init(int* argc, char*** argv);
int MPI_Finalize();
int MPI_Comm_rank(meshccl::mpi::Comm* comm, int* rank);
int MPI_Comm_size(meshccl::mpi::Comm* comm, int* size);
int MPI_Comm_split(meshccl::mpi::Comm* comm, int color, int key, meshccl::mpi::Comm** part);
int MPI_Comm_free(meshccl::mpi::Comm** comm);
int MPI_Allreduce(const void* input, void* output, int count, const meshccl::mpi::Type* type,
                  const meshccl::mpi::Operator* op, meshccl::mpi::Comm* comm);
int MPI_Allgather(const void* input, int input_count, const meshccl::mpi::Type* input_type,
                  void* output, int output_count, const meshccl::mpi::Type* output_type,
                  meshccl::mpi::Comm* comm);
int MPI_Send(const void* input, int count, const meshccl::mpi::Type* type, int peer, int tag,
             meshccl::mpi::Comm* comm);
int MPI_Recv(void* output, int count, const meshccl::mpi::Type* type, int peer, int tag,
             meshccl::mpi::Comm* comm, meshccl::mpi::Status* status);
int MPI_Type_contiguous(int count, const meshccl::mpi::Type* item, const meshccl::mpi::Type** type);
int MPI_Type_commit(const meshccl::mpi::Type** type);
int MPI_Op_create(meshccl::mpi::UserFunction* function, int commutes,
                  const meshccl::mpi::Operator** op);

#pragma GCC visibility pop
}
