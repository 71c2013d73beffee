// One collective call on every member of a group, with data that differs by rank and position.
#pragma once

#include "tests/support/sim_cluster.hpp"

namespace meshccl::testing {

inline constexpr std::array kDataCollectives = {
    Collective::AllReduce,     Collective::AllGather, Collective::Broadcast, Collective::Reduce,
    Collective::ReduceScatter, Collective::Gather,    Collective::Scatter,   Collective::AllToAll};
inline constexpr std::array kAlgorithms = {Algorithm::Ring, Algorithm::Tree, Algorithm::Direct,
                                           Algorithm::Packed, Algorithm::Auto};

struct WorkloadSpec {
  Collective collective = Collective::AllReduce;
  std::size_t count = 1;  ///< Per block; with `variable`, the most.
  int root = 0;
  bool in_place = false;
  bool variable = false;
  bool inexact = false;  ///< Sums depend on their order.
  unsigned salt = 0;
};

class Workload {
 public:
  Workload(const WorkloadSpec& spec, int size);

  Call call(int member);
  /// On the world, in a rank order that depends on the salt.
  void start(SimCluster& cluster);
  /// Whether every output holds the rank-order result, and nothing outside it has changed.
  bool is_right() const;
  bool is_right_on(int member) const;
  /// Each member's memory.
  const std::vector<std::vector<float>>& memory() const { return memory_; }

 private:
  struct Member {
    std::vector<std::size_t> in_counts, out_counts;  ///< One each for an undivided buffer.
    std::size_t in_at = 0, out_at = 0;
  };

  std::size_t block_size(int from, int to) const;
  std::vector<float> expected(int member) const;
  std::span<const float> input_block(int member, int block) const;

  WorkloadSpec spec_;
  int size_;
  std::vector<Member> members_;
  std::vector<std::vector<float>> memory_, before_;
};

/// Runs it on the world. "" if all went right, else what did not.
std::string run_workload(SimCluster& cluster, const WorkloadSpec& spec);

}  // namespace meshccl::testing
