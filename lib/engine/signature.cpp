#include "lib/engine/signature.hpp"

#include <fmt/format.h>

#include "algorithms/names.hpp"

namespace meshccl::engine {

std::string Signature::describe() const {
  Arguments call;
  call.collective = static_cast<Collective>(bits & 15);
  call.type = static_cast<DataType>(bits >> 4 & 15);
  const auto op = static_cast<ReduceOp>(bits >> 8 & 15);
  if (call.collective > Collective::Barrier || size_of(call.type) == 0 ||
      op > ReduceOp::PreMulSum) {
    return "an unknown call";
  }
  std::string text(name_of(call.collective));
  if (call.collective == Collective::Barrier) return text;
  text += (bits & kVariable) != 0 ? fmt::format(" of varying counts of {}", name_of(call.type))
                                  : fmt::format(" of {} {}", count, name_of(call.type));
  if (call.reduces()) text += fmt::format(", {}", name_of(op));
  if (call.has_root()) text += fmt::format(", root {}", bits >> 16 & 255);
  return text;
}

}  // namespace meshccl::engine
