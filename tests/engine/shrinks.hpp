// Each rank's call of shrink with no list, on a simulated job.
#pragma once

#include <map>

#include "lib/engine/shrink.hpp"
#include "tests/support/sim_cluster.hpp"

namespace meshccl::testing {

class Shrinks {
 public:
  explicit Shrinks(SimCluster& cluster) : cluster_(cluster) {}
  void begin(Rank rank) { begin(rank, cluster_.world(rank)); }
  void begin(Rank rank, engine::Group& group) {
    calls_.try_emplace(rank, cluster_.engine(rank), group);
  }
  void clear() { calls_.clear(); }
  void kill(Rank rank) {
    calls_.erase(rank);
    cluster_.kill(rank);
  }
  bool step() {
    bool decided = true;
    for (auto& entry : calls_) decided &= entry.second.advance();
    cluster_.step();
    return decided;
  }
  void finish() {
    for (const channel::Millis limit = cluster_.now() + channel::Millis{30'000};
         cluster_.now() < limit && !step();) {
    }
  }
  engine::Group& result(Rank rank) { return calls_.at(rank).result(); }

 private:
  SimCluster& cluster_;
  std::map<Rank, engine::AgreedShrink> calls_;
};

}  // namespace meshccl::testing
