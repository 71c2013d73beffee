#include "lib/engine/buffer_order.hpp"

#include <bit>

namespace meshccl::engine {

BufferOrder::Claim BufferOrder::claim_of(Operation& operation, const void* data,
                                         std::size_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  return {static_cast<int>(std::bit_width(bytes)), begin, begin + bytes, &operation};
}

void BufferOrder::add(Operation& operation) {
  const Arguments& call = operation.arguments;
  const Claim read = claim_of(operation, call.input, call.input_bytes);
  const Claim write = claim_of(operation, call.output, call.output_bytes);
  const bool reads_elsewhere =
      call.input_bytes > 0 && (read.begin < write.begin || read.end > write.end);
  if (reads_elsewhere) wait_for_overlaps(writes_, read, false);
  if (call.output_bytes > 0) {
    wait_for_overlaps(writes_, write, true);
    wait_for_overlaps(reads_, write, true);
    writes_.insert(write);
  }
  if (reads_elsewhere) reads_.insert(read);
}

void BufferOrder::wait_for_overlaps(std::set<Claim>& earlier, const Claim& claim, bool writes) {
  for (auto other = earlier.begin(); other != earlier.end();) {
    const int size_class = other->size_class;
    const std::uintptr_t reach = std::min(claim.begin, std::uintptr_t{1} << size_class);
    other = earlier.lower_bound({size_class, claim.begin - reach});
    while (other != earlier.end() && other->size_class == size_class && other->begin < claim.end) {
      if (other->end > claim.begin) {
        waiting_for_.emplace(other->operation, claim.operation);
        ++claim.operation->blockers;
      }
      // Later calls will wait for this write, and so need not see a claim that it covers. That
      // makes many calls on one buffer a chain, in which each has one blocker.
      const bool covered = writes && claim.begin <= other->begin && other->end <= claim.end;
      other = covered ? earlier.erase(other) : std::next(other);
    }
    other = earlier.lower_bound({size_class + 1});
  }
}

void BufferOrder::remove(Operation& operation, std::vector<Operation*>& unblocked) {
  const Arguments& call = operation.arguments;
  reads_.erase(claim_of(operation, call.input, call.input_bytes));
  writes_.erase(claim_of(operation, call.output, call.output_bytes));
  const auto [first, last] = waiting_for_.equal_range(&operation);
  for (auto entry = first; entry != last; ++entry) {
    if (--entry->second->blockers == 0) unblocked.push_back(entry->second);
  }
  waiting_for_.erase(first, last);
}

}  // namespace meshccl::engine
