// Makes calls whose buffers overlap take effect in the order in which they were made.
#pragma once

#include <map>
#include <set>

#include "lib/engine/operation.hpp"

namespace meshccl::engine {

class BufferOrder {
 public:
  /// Counts, in `operation.blockers`, the earlier calls that must end before this one may start.
  void add(Operation& operation);
  /// Forgets a call that has ended, and appends those for which it was the last blocker.
  void remove(Operation& operation, std::vector<Operation*>& unblocked);

 private:
  /// One buffer of one call. Claims are sorted by size class first. Within a class, those that
  /// reach an address begin shortly before it, so finding them takes no scan.
  struct Claim {
    int size_class = 0;  ///< The buffer is shorter than 2 to this power.
    std::uintptr_t begin = 0, end = 0;
    Operation* operation = nullptr;
    auto operator<=>(const Claim&) const = default;
  };

  static Claim claim_of(Operation& operation, const void* data, std::size_t bytes);
  void wait_for_overlaps(std::set<Claim>& earlier, const Claim& claim, bool writes);

  std::set<Claim> reads_, writes_;
  std::multimap<Operation*, Operation*> waiting_for_;  ///< From a blocker to the calls behind it.
};

}  // namespace meshccl::engine
