#include "algorithms/packing/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace meshccl::planning {
namespace {

bool is_weightless(const Share& share) { return share.weight == 0; }

void normalize(std::vector<Share>& shares) {
  double total = 0;
  for (const Share& share : shares) total += share.weight;
  for (Share& share : shares) share.weight /= total;
}

std::vector<Share>::iterator find_twin(std::vector<Share>& shares, const Share& share) {
  return std::find_if(shares.begin(), shares.end(), [&](const Share& other) {
    return other.down == share.down && other.up == share.up;
  });
}

double repeated_root(double value, int times) {
  for (int i = 0; i < times; ++i) value = std::sqrt(value);
  return value;
}

}  // namespace

Balancer::Balancer(const Group& group, Forest forest, double heaviest)
    : group_(group),
      forest_(std::move(forest)),
      heaviest_(heaviest),
      prices_(group.resource_count()),
      uses_(group.resource_count()) {
  set_sharpness(3);
  recount();
}

void Balancer::set_sharpness(int sharpness) {
  sharpness_ = std::min(sharpness, kMaxSharpness);
  negligible_ = repeated_root(1e-12, sharpness_);
}

double Balancer::power(double ratio) const {
  if (ratio < negligible_) return 0;
  for (int i = 0; i < sharpness_; ++i) ratio *= ratio;
  return ratio;
}

void Balancer::recount() {
  busy_ns_.assign(group_.resource_count(), 0);
  for (std::vector<Share>& shares : forest_) {
    normalize(shares);
    for (const Share& share : shares) {
      if (is_weightless(share)) continue;
      for_each_resource(group_, share, [&](ResourceId id) {
        busy_ns_[id] += share.weight * group_.byte_ns(id);
        work_ += 3;
      });
    }
  }
}

double Balancer::congestion() const { return *std::max_element(busy_ns_.begin(), busy_ns_.end()); }

void Balancer::reprice() {
  // Even an idle resource costs something, so that a fast one is preferred to a slow one.
  constexpr double kIdlePrice = 1e-9;
  const double most = congestion();
  for (ResourceId id = 0; id < prices_.size(); ++id) {
    prices_[id] = (kIdlePrice + (most > 0 ? power(busy_ns_[id] / most) : 0)) * group_.byte_ns(id);
  }
  work_ += 8 * prices_.size();
}

double Balancer::cost(const Share& share) {
  double total = 0;
  std::uint64_t terms = 0;
  for_each_resource(group_, share, [&](ResourceId id) {
    total += prices_[id];
    ++terms;
  });
  work_ += 10 + 3 * terms;
  return total;
}

double Balancer::cost(std::size_t flow) {
  double total = 0;
  for (const Share& share : forest_[flow]) {
    if (!is_weightless(share)) total += share.weight * cost(share);
  }
  return total;
}

void Balancer::find_changes(const Share& from, const Share& to) {
  changes_.clear();
  for_each_resource(group_, from, [&](ResourceId id) { --uses_[id]; });
  for_each_resource(group_, to, [&](ResourceId id) { ++uses_[id]; });
  std::uint64_t terms = 0;
  const auto collect = [&](ResourceId id) {
    if (uses_[id] != 0) changes_.push_back({id, uses_[id] * group_.byte_ns(id)});
    uses_[id] = 0;
    ++terms;
  };
  for_each_resource(group_, from, collect);
  for_each_resource(group_, to, collect);
  work_ += 20 + 8 * terms;
}

// Has the sign of the sum's slope. As the difference of two q-th roots it is nearly linear, so a
// few secants find its zero.
double Balancer::imbalance(double moved) {
  std::array<double, 2> most{};
  std::array<double, 2> sum{};
  const auto busy = [&](const Change& change) {
    return busy_ns_[change.resource] + moved * change.ns;
  };
  for (const Change& change : changes_) {
    double& side = most[change.ns > 0 ? 1 : 0];
    side = std::max(side, busy(change));
  }
  for (const Change& change : changes_) {
    const int side = change.ns > 0 ? 1 : 0;
    if (most[side] > 0) sum[side] += std::abs(change.ns) * power(busy(change) / most[side]);
  }
  work_ += 60 + 10 * changes_.size();
  return most[1] * repeated_root(sum[1], sharpness_) - most[0] * repeated_root(sum[0], sharpness_);
}

void Balancer::move(Share& from, Share& to, double moved) {
  for (const Change& change : changes_) busy_ns_[change.resource] += moved * change.ns;
  from.weight -= moved;
  to.weight += moved;
}

void Balancer::equalize(Share& from, Share& to) {
  const double movable = std::min(from.weight, heaviest_ - to.weight);
  if (movable <= 0) return;
  find_changes(from, to);
  double low = 0;
  double at_low = imbalance(low);
  if (at_low >= 0) return;
  double high = movable;
  double at_high = imbalance(high);
  double moved = high;
  const double close_enough = -at_low / 8;
  for (int i = 0; i < 8 && at_high > 0; ++i) {
    moved = low + (high - low) * at_low / (at_low - at_high);
    const double here = imbalance(moved);
    if (std::abs(here) < close_enough) break;
    // Halving the value at the end that stays keeps the secants from creeping.
    if (here < 0) {
      low = moved;
      at_low = here;
      at_high /= 2;
    } else {
      high = moved;
      at_high = here;
      at_low /= 2;
    }
    moved = low;
  }
  move(from, to, std::min(moved, movable));
}

void Balancer::add(std::size_t flow, Share share) {
  std::vector<Share>& shares = forest_[flow];
  if (shares.empty()) {
    share.weight = 1;
    for_each_resource(group_, share, [&](ResourceId id) { busy_ns_[id] += group_.byte_ns(id); });
    shares.push_back(std::move(share));
    return;
  }
  auto added = find_twin(shares, share);
  if (added == shares.end()) {
    share.weight = 0;
    added = shares.insert(shares.end(), std::move(share));
  }
  constexpr std::size_t kDonors = 4;
  std::vector<std::pair<double, std::size_t>> dearest;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (&shares[i] != &*added) dearest.emplace_back(-cost(shares[i]), i);
  }
  std::sort(dearest.begin(), dearest.end());
  dearest.resize(std::min(dearest.size(), kDonors));
  for (const auto& donor : dearest) equalize(shares[donor.second], *added);
  std::erase_if(shares, is_weightless);
}

void Balancer::settle() {
  reprice();
  std::vector<std::pair<double, std::size_t>> ranked;
  for (std::vector<Share>& shares : forest_) {
    if (shares.size() < 2) continue;
    ranked.clear();
    for (std::size_t i = 0; i < shares.size(); ++i) {
      if (!is_weightless(shares[i])) ranked.emplace_back(cost(shares[i]), i);
    }
    std::sort(ranked.begin(), ranked.end());
    for (std::size_t i = 0; i < ranked.size() / 2; ++i) {
      equalize(shares[ranked[ranked.size() - 1 - i].second], shares[ranked[i].second]);
    }
  }
}

// Gives a share's whole weight to another wherever the resources have room for it.
void Balancer::merge_shares(double limit) {
  constexpr std::size_t kHeirs = 8;
  const auto fits = [&](double moved) {
    return std::all_of(changes_.begin(), changes_.end(), [&](const Change& change) {
      return change.ns < 0 || busy_ns_[change.resource] + moved * change.ns <= limit;
    });
  };
  for (std::vector<Share>& shares : forest_) {
    std::stable_sort(shares.begin(), shares.end(), [](const Share& a, const Share& b) {
      return std::pair(a.down.size(), b.weight) < std::pair(b.down.size(), a.weight);
    });
    for (std::size_t i = shares.size(); i-- > 0;) {
      for (std::size_t heir = 0; heir < std::min(shares.size(), kHeirs); ++heir) {
        if (heir == i || is_weightless(shares[i]) || is_weightless(shares[heir])) continue;
        find_changes(shares[i], shares[heir]);
        if (fits(shares[i].weight)) move(shares[i], shares[heir], shares[i].weight);
      }
    }
    std::erase_if(shares, is_weightless);
  }
}

bool Balancer::try_without(const std::vector<Share*>& doomed, double limit) {
  constexpr int kRounds = 24;
  std::vector<double> before;
  for (const std::vector<Share>& shares : forest_) {
    for (const Share& share : shares) before.push_back(share.weight);
  }
  for (Share* share : doomed) share->weight = 0;
  recount();
  double earlier = 0;
  for (int round = 0; round < kRounds; ++round) {
    const double now = congestion();
    if (now <= limit) return true;
    if (round % 4 == 0) {
      if (round > 0 && (earlier - now) * 3 < now - limit) break;
      earlier = now;
    }
    settle();
  }
  auto weight = before.begin();
  for (std::vector<Share>& shares : forest_) {
    for (Share& share : shares) share.weight = *weight++;
  }
  recount();
  return false;
}

void Balancer::prune(double limit, std::uint64_t work_limit) {
  constexpr std::size_t kMaxFailures = 6;
  // First only where it costs nothing, which leaves the slack for the harder cases.
  merge_shares(std::min(limit, congestion()));
  std::size_t batch = shares() / 8;
  for (std::size_t failures = 0; failures < kMaxFailures && work_ < work_limit;) {
    std::vector<Share*> spare;
    for (std::vector<Share>& shares : forest_) {
      const auto heaviest = std::max_element(shares.begin(), shares.end(),
                                             [](auto& a, auto& b) { return a.weight < b.weight; });
      for (Share& share : shares) {
        if (!is_weightless(share) && &share != &*heaviest) spare.push_back(&share);
      }
    }
    if (spare.size() <= failures) break;
    std::stable_sort(spare.begin(), spare.end(),
                     [](const Share* a, const Share* b) { return a->weight < b->weight; });
    spare.erase(spare.begin(), spare.begin() + static_cast<std::ptrdiff_t>(failures));
    spare.resize(std::clamp<std::size_t>(batch, 1, spare.size()));
    if (try_without(spare, limit)) continue;
    if (spare.size() == 1) ++failures;
    batch = spare.size() / 2;
  }
  merge_shares(limit);
}

void Balancer::polish(std::uint64_t work_limit) {
  const int before = sharpness_;
  for (int round = 0; round < 24 && work_ < work_limit; ++round) {
    set_sharpness(before + 1 + round / 6);
    settle();
  }
  set_sharpness(before);
}

std::size_t Balancer::shares() const {
  std::size_t count = 0;
  for (const std::vector<Share>& shares : forest_) {
    count += shares.size() - std::count_if(shares.begin(), shares.end(), is_weightless);
  }
  return count;
}

Forest Balancer::forest() const {
  Forest forest = forest_;
  for (std::vector<Share>& shares : forest) std::erase_if(shares, is_weightless);
  return forest;
}

Forest reweighted(const Group& group, Forest forest) {
  constexpr std::uint64_t kWorkLimit = 5'000'000;
  constexpr double kWorthwhile = 0.97;
  if (forest[0].size() == 1) return forest;
  for (std::vector<Share>& shares : forest) {
    for (Share& share : shares) {
      Share& first = *find_twin(shares, share);
      if (&first != &share) first.weight += std::exchange(share.weight, 0);
    }
    std::erase_if(shares, is_weightless);
  }
  Balancer balancer(group, forest);
  const double before = balancer.congestion();
  for (int round = 0; round < 21 && balancer.work() < kWorkLimit; ++round) {
    balancer.set_sharpness(3 + round / 3);
    balancer.settle();
  }
  if (balancer.congestion() > kWorthwhile * before) return forest;
  balancer.prune(balancer.congestion() * 1.005, 0);
  balancer.polish(2 * kWorkLimit);
  return balancer.forest();
}

}  // namespace meshccl::planning
