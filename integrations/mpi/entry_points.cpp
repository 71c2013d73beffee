// The MPI calls that MLX makes. Any thread may call.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "integrations/mpi/abi.hpp"
#include "integrations/mpi/user_operators.hpp"

namespace meshccl::mpi {

namespace {

[[noreturn]] void refuse(const std::string& cause) {
  throw Error(ErrorCode::InvalidArgument, cause);
}

/// Everything that the program has made.
class Handles {
 public:
  /// It is never destroyed, since MLX finalizes from a static object's destructor.
  static Handles& all() {
    static auto* const handles = new Handles;
    return *handles;
  }

  void add(const Comm* comm, Communicator communicator) {
    const std::lock_guard lock(mutex_);
    communicators_[comm] = std::make_shared<Communicator>(std::move(communicator));
  }
  /// A call shares its communicator, so that another thread may free the handle meanwhile.
  std::shared_ptr<Communicator> find(const Comm* comm) {
    const std::lock_guard lock(mutex_);
    const auto found = communicators_.find(comm);
    if (found == communicators_.end()) {
      refuse("this communicator does not exist; call between MPI_Init and MPI_Finalize");
    }
    return found->second;
  }
  /// These two hand the communicators out, because ending one may wait for other ranks.
  auto take(const Comm* comm) {
    const std::lock_guard lock(mutex_);
    return communicators_.extract(comm);
  }
  auto take_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(communicators_, {});
  }

  const Type* keep(Type type) {
    const std::lock_guard lock(mutex_);
    return &types_.emplace_back(type);
  }
  const Operator* keep(Operator op) {
    const std::lock_guard lock(mutex_);
    return &operators_.emplace_back(op);
  }

 private:
  std::mutex mutex_;
  std::map<const Comm*, std::shared_ptr<Communicator>> communicators_;
  std::deque<Type> types_;
  std::deque<Operator> operators_;
};

/// MLX ignores most results, and would go on with wrong data. So a failure ends the process, as
/// MPI's default error handler does. Destructors must not run: MLX's would wait for this thread.
template <class Body>
int or_exit(const char* function, Body body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "meshccl: %s failed, so this rank ends: %s\n", function, error.what());
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

Buffer buffer_of(const void* data, int count, const Type& type) {
  if (count < 0) refuse("the count is negative; MPI takes under 2^31 items, so split the array");
  return {const_cast<void*>(data), static_cast<std::size_t>(count) * type.elements, type.element};
}

bool is_in_place(const void* input) { return reinterpret_cast<std::uintptr_t>(input) == kInPlace; }

void all_reduce(const void* input, void* output, int count, const Type& type, const Operator& op,
                Communicator& communicator) {
  Buffer out = buffer_of(output, count, type);
  Kernel kernel{type.element, op.op};
  if (op.function != nullptr) {
    const std::optional<Kernel> ours = recognise(op.function, type);
    if (!ours) return all_reduce_with(op.function, type, input, output, count, communicator);
    kernel = *ours;
    out = {output, static_cast<std::size_t>(count), kernel.type};
  } else if (type.elements > 1 && (&type != &ompi_mpi_c_complex || op.op != ReduceOp::Sum)) {
    refuse("this type has no such built-in operator; make one with MPI_Op_create");
  }
  communicator.all_reduce({input, out.count, out.type}, out, kernel.op);
}

void require_default_tag(int tag) {
  if (tag != 0) refuse("the tag must be 0; this library serves MLX, and is not a general MPI");
}

}  // namespace
}  // namespace meshccl::mpi

using namespace meshccl::mpi;
using meshccl::Communicator;
using meshccl::DataType;
using meshccl::ReduceOp;

Comm ompi_mpi_comm_world;
const Operator ompi_mpi_op_sum{ReduceOp::Sum, nullptr};
const Operator ompi_mpi_op_max{ReduceOp::Max, nullptr};
const Operator ompi_mpi_op_min{ReduceOp::Min, nullptr};
const Type ompi_mpi_c_bool{DataType::Bool, 1};
const Type ompi_mpi_int8_t{DataType::Int8, 1};
const Type ompi_mpi_uint8_t{DataType::Uint8, 1};
const Type ompi_mpi_int16_t{DataType::Int16, 1};
const Type ompi_mpi_uint16_t{DataType::Uint16, 1};
const Type ompi_mpi_int32_t{DataType::Int32, 1};
const Type ompi_mpi_uint32_t{DataType::Uint32, 1};
const Type ompi_mpi_int64_t{DataType::Int64, 1};
const Type ompi_mpi_uint64_t{DataType::Uint64, 1};
const Type ompi_mpi_float{DataType::Float32, 1};
const Type ompi_mpi_double{DataType::Float64, 1};
const Type ompi_mpi_c_complex{DataType::Float32, 2};

// MLX takes only a library whose version holds "Open MPI".
int MPI_Get_library_version(char* text, int* length) {
  *length = std::snprintf(text, kVersionTextBytes, "meshccl %s for MLX, in place of Open MPI",
                          meshccl::version());
  return 0;
}

// MLX would answer an error here by running alone, in silence.
int MPI_Init(int* /*argc*/, char*** /*argv*/) {
  return or_exit(__func__,
                 [] { Handles::all().add(&ompi_mpi_comm_world, Communicator::from_env()); });
}

int MPI_Finalize() {
  return or_exit(__func__, [] { Handles::all().take_all(); });
}

int MPI_Comm_rank(Comm* comm, int* rank) {
  return or_exit(__func__, [&] { *rank = Handles::all().find(comm)->rank(); });
}

int MPI_Comm_size(Comm* comm, int* size) {
  return or_exit(__func__, [&] { *size = Handles::all().find(comm)->size(); });
}

int MPI_Comm_split(Comm* comm, int color, int key, Comm** part) {
  return or_exit(__func__, [&] {
    if (color < 0) refuse("the color is " + std::to_string(color) + "; use 0 or more");
    Communicator made = Handles::all().find(comm)->split(color, key);
    Handles::all().add(*part = new Comm, std::move(made));
  });
}

int MPI_Comm_free(Comm** comm) {
  return or_exit(__func__, [&] {
    if (*comm == &ompi_mpi_comm_world) refuse("the world ends with MPI_Finalize; do not free it");
    Handles::all().take(*comm);
    delete std::exchange(*comm, nullptr);
  });
}

int MPI_Allreduce(const void* input, void* output, int count, const Type* type, const Operator* op,
                  Comm* comm) {
  return or_exit(__func__, [&] {
    all_reduce(is_in_place(input) ? output : input, output, count, *type, *op,
               *Handles::all().find(comm));
  });
}

int MPI_Allgather(const void* input, int input_count, const Type* input_type, void* output,
                  int output_count, const Type* output_type, Comm* comm) {
  return or_exit(__func__, [&] {
    if (is_in_place(input)) refuse("it cannot gather in place; pass the rank's own block");
    const auto communicator = Handles::all().find(comm);
    meshccl::Buffer out = buffer_of(output, output_count, *output_type);
    out.count *= communicator->size();
    communicator->all_gather(buffer_of(input, input_count, *input_type), out);
  });
}

int MPI_Send(const void* input, int count, const Type* type, int peer, int tag, Comm* comm) {
  return or_exit(__func__, [&] {
    require_default_tag(tag);
    Handles::all().find(comm)->send(buffer_of(input, count, *type), peer);
  });
}

// MPI would accept a shorter message, and MLX would then use the rest of its array unwritten.
int MPI_Recv(void* output, int count, const Type* type, int peer, int tag, Comm* comm,
             Status* status) {
  return or_exit(__func__, [&] {
    if (tag != kAnyTag) require_default_tag(tag);
    Handles::all().find(comm)->receive(buffer_of(output, count, *type), peer);
    if (status != nullptr) *status = {.source = peer, .bytes = count * type->bytes()};
  });
}

int MPI_Type_contiguous(int count, const Type* item, const Type** type) {
  return or_exit(__func__, [&] {
    if (count < 1) refuse("the count is " + std::to_string(count) + "; use 1 or more");
    *type = Handles::all().keep(Type{item->element, item->elements * count});
  });
}

// A type is ready as soon as it is made.
int MPI_Type_commit(const Type** /*type*/) { return 0; }

int MPI_Op_create(UserFunction* function, int /*commutes*/, const Operator** op) {
  return or_exit(__func__, [&] { *op = Handles::all().keep(Operator{{}, function}); });
}
