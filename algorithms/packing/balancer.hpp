// Moves weight between the shares of each flow so as to relieve the busiest resources.
//
// It lowers the sum of (time busy)^(q + 1) over resources, a smooth stand-in for their maximum. q
// is a power of two, so that squaring and square roots do all the arithmetic, which is therefore
// the same on every processor.
#pragma once

#include "algorithms/forest.hpp"

namespace meshccl::planning {

class Balancer {
 public:
  static constexpr int kMaxSharpness = 10;

  /// Flows may start without shares. Settling gives no share more weight than `heaviest`.
  Balancer(const Group& group, Forest forest, double heaviest = 2);

  /// q is 2^sharpness. Sharper is more exact, and slower to settle.
  int sharpness() const { return sharpness_; }
  void set_sharpness(int sharpness);

  /// Nanoseconds on the busiest resource for each byte of a block.
  double congestion() const;
  double busy_ns(ResourceId resource) const { return busy_ns_[resource]; }
  /// Call it after a resource's speed has changed.
  void recount();
  /// Per byte, by resource, as of the last call to reprice().
  const std::vector<double>& prices() const { return prices_; }
  void reprice();
  double cost(const Share& share);
  /// The mean over its shares, by weight.
  double cost(std::size_t flow);

  /// Gives the new share all the weight that lowers the sum.
  void add(std::size_t flow, Share share);
  /// One round of moves between the shares that flows already have.
  void settle();
  /// Removes as many shares as it can without congestion passing `limit`.
  void prune(double limit, std::uint64_t work_limit);

  /// Brings the weights of the shares that there are as near their best as the work allows.
  void polish(std::uint64_t work_limit);

  std::size_t shares() const;
  /// Without the shares that have lost all their weight.
  Forest forest() const;
  /// Roughly in nanoseconds, but counted.
  std::uint64_t work() const { return work_; }

 private:
  struct Change {
    ResourceId resource;
    double ns;  // For each unit of weight moved.
  };

  double power(double ratio) const;
  void find_changes(const Share& from, const Share& to);
  double imbalance(double moved);
  void move(Share& from, Share& to, double moved);
  void equalize(Share& from, Share& to);
  void merge_shares(double limit);
  bool try_without(const std::vector<Share*>& doomed, double limit);

  const Group& group_;
  Forest forest_;
  double heaviest_;
  int sharpness_ = 0;
  double negligible_ = 0;  // A ratio whose q-th power counts for nothing.
  std::vector<double> busy_ns_;
  std::vector<double> prices_;
  std::vector<int> uses_;  // All zero between calls.
  std::vector<Change> changes_;
  std::uint64_t work_ = 0;
};

/// With equal shares merged, and better weights if that gains a few percent, as it does on unequal
/// cables.
Forest reweighted(const Group& group, Forest forest);

}  // namespace meshccl::planning
