#include "lib/engine/operation.hpp"

#include <fmt/format.h>

#include "algorithms/names.hpp"

namespace meshccl::engine {

std::string Operation::describe() const {
  if (!arguments.is_transfer()) {
    return fmt::format("call {} ({})", number + 1, Signature::of(arguments).describe());
  }
  const bool sends = arguments.collective == Collective::Send;
  return fmt::format("{} of {}{} {} {} rank {} with tag {}", sends ? "send" : "receive",
                     arguments.at_most ? "at most " : "", arguments.count, name_of(arguments.type),
                     sends ? "to" : "from", arguments.peer, arguments.tag);
}

}  // namespace meshccl::engine
