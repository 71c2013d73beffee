// Memory that RDMA links can move with no copy.
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <meshccl/meshccl.hpp>

#include "lib/api/handles.hpp"

namespace meshccl {

std::shared_ptr<void> Communicator::register_memory(void* data, std::size_t bytes) {
  group();
  if (data == nullptr && bytes > 0) {
    throw Error(ErrorCode::InvalidArgument, "cannot register a null buffer; pass its address");
  }
  auto registration = std::make_shared<std::shared_ptr<void>>();
  if (bytes > 0) *registration = context_->setup().connector->register_memory(data, bytes);
  if (*registration) {
    context_->with_engine([](engine::Engine& engine) { engine.scratch().start_registering(); });
  }
  return {registration, data};
}

std::shared_ptr<void> Communicator::allocate(std::size_t bytes) {
  struct Allocation {
    std::unique_ptr<void, decltype(&std::free)> memory{nullptr, &std::free};
    std::shared_ptr<void> registration;  // Declared last, so dropped before the memory.
  };
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t rounded = (std::max<std::size_t>(bytes, 1) + page - 1) / page * page;
  auto allocation = std::make_shared<Allocation>();
  if (rounded >= bytes) allocation->memory.reset(std::aligned_alloc(page, rounded));
  if (!allocation->memory) {
    throw Error(ErrorCode::System, fmt::format("cannot allocate {} bytes; ask for less", bytes));
  }
  allocation->registration = register_memory(allocation->memory.get(), rounded);
  return {allocation, allocation->memory.get()};
}

}  // namespace meshccl
