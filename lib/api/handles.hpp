// What lies behind the three opaque names of meshccl.hpp. That header names no inner namespace,
// since a program with `using namespace meshccl` may have an `engine` or a `runtime` of its own.
#pragma once

#include <meshccl/meshccl.hpp>

#include "lib/join/job.hpp"
#include "lib/runtime/context.hpp"

namespace meshccl {

class Context final : public runtime::Context {
 public:
  using runtime::Context::Context;

  std::optional<join::Resurvey> resurvey;  ///< It stops before the runtime does.
};

/// Starts the job's engine, and makes the group of all its ranks.
std::pair<std::shared_ptr<Context>, Group*> open_world(join::Job job);

inline Group* wrap(engine::Group& group) { return reinterpret_cast<Group*>(&group); }
inline engine::Group& unwrap(Group& group) { return reinterpret_cast<engine::Group&>(group); }

inline Operation* wrap(engine::Operation& operation) {
  return reinterpret_cast<Operation*>(&operation);
}
inline engine::Operation& unwrap(Operation& operation) {
  return reinterpret_cast<engine::Operation&>(operation);
}

}  // namespace meshccl
