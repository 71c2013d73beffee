#include "algorithms/packing/packing.hpp"

#include <algorithm>

#include "algorithms/bounds.hpp"
#include "algorithms/packing/balancer.hpp"
#include "algorithms/packing/evening.hpp"
#include "algorithms/packing/pricer.hpp"

namespace meshccl::planning {
namespace {

// Where cables are to spare, shallow trees all choose the same hub, whose scratch and processor
// then limit the rate. That happens only when a frame's processor time is worth many bytes on the
// wire.
bool needs_fair_ranks(const Demand& demand, double bound) {
  constexpr double kFrameWorthBytes = 2000;
  const double all_blocks = bound / 8e9 * static_cast<double>(demand.flows().size());
  return !demand.is_personal() && !demand.rank_order && demand.group.size() > 4 &&
         all_blocks * demand.group.costs().frame_ns > kFrameWorthBytes;
}

Demand moved_to(const Group& group, const Demand& demand) {
  return {group, demand.collective, demand.root, demand.rank_order, demand.pairwise, demand.target};
}

class Packer {
 public:
  Packer(const Demand& demand, Purpose purpose)
      : bound_(cut_bound(demand)),
        is_fair_(purpose == Purpose::Plan && needs_fair_ranks(demand, bound_)),
        group_(is_fair_ ? demand.group.with_rank_resources() : demand.group),
        demand_(moved_to(group_, demand)),
        pricer_(demand_),
        balancer_(group_, Forest(pricer_.flows().size())),
        gap_(group_.size() <= 16 ? 0.005 : 0.015),
        work_limit_(work_limit_for(group_.ranks())) {
    if (!is_fair_) return;
    const double mean =
        static_cast<double>(pricer_.flows().size()) * (demand.is_allreduce() ? 2 : 1);
    allowances_.assign(group_.ranks(), kFirstAllowance * mean);
    limit_ranks();
  }

  void solve() {
    constexpr int kMaxRounds = 4000;
    improve();
    for (int round = 1; round < kMaxRounds && !solved() && work() < work_limit_; ++round) {
      const double unsettled = improve();
      for (int i = 0; i < 3; ++i) balancer_.settle();
      balancer_.reprice();
      const double blur = blur_of_prices();
      const bool settled = unsettled < blur;
      if (settled || unsettled + blur < 2 * gap_ || round % 16 == 0) prove(settled);
      if (is_fair_ && (settled || round % 16 == 0) && !solved() && relax_ranks()) continue;
      if (settled && blur > gap_ / 4) balancer_.set_sharpness(balancer_.sharpness() + 1);
    }
  }

  Packing as_bound() {
    balancer_.reprice();
    prove(true);
    return {{balancer_.forest()}, rate(), bound_};
  }

  // Each tree is a frame per link and tile, so some rate may be well spent on having fewer.
  Packing as_plans() {
    const double best = balancer_.congestion();
    for (double& allowance : allowances_) allowance *= kAllowanceStep;
    limit_ranks();
    Packing packing{{}, 0, bound_};
    std::size_t shares = SIZE_MAX;
    constexpr std::pair<double, int> kSlowdownAndSharpness[] = {
        {1.005, 7}, {1.015, 7}, {1.035, 6}, {1.1, 5}, {1.4, 4}};
    for (const auto& [slowdown, sharpness] : kSlowdownAndSharpness) {
      balancer_.set_sharpness(sharpness);
      balancer_.prune(best * slowdown, balancer_.work() + work_limit_ / 12);
      // In a large group each forest costs much to simulate, so it must be clearly smaller.
      if (balancer_.shares() >= shares - (group_.size() > 16 ? shares / 4 : 0)) continue;
      shares = balancer_.shares();
      balancer_.polish(balancer_.work() + work_limit_ / 32);
      if (packing.forests.empty()) packing.rate = rate();
      packing.forests.push_back(balancer_.forest());
    }
    if (!is_fair_) return packing;
    for (Forest& even : even_forests(demand_, packing.forests[0]))
      packing.forests.push_back(std::move(even));
    return packing;
  }

 private:
  // A rank's traffic, over the mean of all ranks.
  static constexpr double kFirstAllowance = 1.25;
  static constexpr double kAllowanceStep = 1.1;

  static std::uint64_t work_limit_for(std::uint64_t ranks) {
    return std::max<std::uint64_t>(20'000'000, 60'000 * ranks * std::min<std::uint64_t>(ranks, 64));
  }

  std::uint64_t work() const { return pricer_.work() + balancer_.work(); }
  double rate() const { return 8e9 / balancer_.congestion(); }
  bool solved() const { return rate() >= (1 - gap_) * bound_; }

  void limit_ranks() {
    for (Rank rank = 0; rank < static_cast<Rank>(allowances_.size()); ++rank) {
      group_.set_rank_byte_ns(rank, 8e9 / bound_ / allowances_[rank]);
    }
    balancer_.recount();
  }

  // Fairness must not cost rate, so the ranks that hold it back are allowed more.
  bool relax_ranks() {
    const double binding = balancer_.congestion() * (1 - 0.5 / (1 << balancer_.sharpness()));
    bool relaxed = false;
    for (Rank rank = 0; rank < group_.ranks(); ++rank) {
      if (balancer_.busy_ns(group_.rank_resource(rank)) < binding) continue;
      allowances_[rank] *= std::max(kAllowanceStep, (1 + bound_ / rate()) / 2);
      relaxed = true;
    }
    limit_ranks();
    return relaxed;
  }

  // Offers each flow its cheapest share. Returns the part of all cost that those would save.
  double improve() {
    const std::vector<Flow>& flows = pricer_.flows();
    double spent = 0;
    double saved = 0;
    double toll = 0;
    for (std::size_t flow = 0; flow < flows.size(); ++flow) {
      const bool is_path = flows[flow].to != kNoMember;
      if (flow == 0 || flows[flow].from != flows[flow - 1].from) {
        balancer_.reprice();
        toll = is_path ? hop_toll() : 0;
        pricer_.set_prices(balancer_.prices(), toll);
      }
      const double current = balancer_.cost(flow);
      // A first tree may cost half as much again as the cheapest, if that makes it shallow.
      Quote quote =
          pricer_.quote(flow, current > 0 || is_path ? current : 2 * pricer_.quote(flow).least);
      const double saving = current - balancer_.cost(quote.share);
      spent += current;
      saved += std::max(saving, current - quote.least);
      if (current == 0 || saving > toll + current * gap_ / 8) {
        balancer_.add(flow, std::move(quote.share));
      }
    }
    return spent > 0 ? saved / spent : 1;
  }

  double hop_toll() const {
    const std::vector<double>& prices = balancer_.prices();
    double total = 0;
    for (const double price : prices) total += price;
    return total / static_cast<double>(prices.size()) * gap_ / 4;
  }

  // How far the priced resources are, on average, from being the busiest.
  double blur_of_prices() {
    double paid = 0;
    for (std::size_t flow = 0; flow < pricer_.flows().size(); ++flow) paid += balancer_.cost(flow);
    double worth = 0;
    for (ResourceId id = 0; id < group_.resource_count(); ++id) {
      worth += balancer_.prices()[id] / group_.byte_ns(id);
    }
    return 1 - paid / (worth * balancer_.congestion());
  }

  // The true bottleneck is often a cut, on which all bytes cost the same: rounding finds it.
  void prove(bool try_cuts) {
    std::vector<double> prices = balancer_.prices();
    std::fill(prices.begin() + group_.rank_resource(0), prices.end(), 0);
    bound_ = std::min(bound_, pricer_.bound_from(prices));
    if (!try_cuts) return;
    const double highest = *std::max_element(prices.begin(), prices.end());
    for (const double threshold : {0.3, 0.01}) {
      std::vector<double> cut(prices.size());
      for (std::size_t id = 0; id < cut.size(); ++id) {
        cut[id] = prices[id] > threshold * highest ? 1 : 0;
      }
      if (cut == last_cut_ || solved()) continue;
      bound_ = std::min(bound_, pricer_.bound_from(cut));
      last_cut_ = std::move(cut);
    }
  }

  double bound_;
  bool is_fair_;
  Group group_;
  Demand demand_;
  Pricer pricer_;
  Balancer balancer_;
  double gap_;
  std::uint64_t work_limit_;
  std::vector<double> allowances_;  // By rank: the blocks that it may send.
  std::vector<double> last_cut_;
};

}  // namespace

Packing pack(const Demand& demand, Purpose purpose) {
  Packer packer(demand, purpose);
  packer.solve();
  return purpose == Purpose::Bound ? packer.as_bound() : packer.as_plans();
}

}  // namespace meshccl::planning
