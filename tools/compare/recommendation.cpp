#include "tools/compare/recommendation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "algorithms/names.hpp"

namespace meshccl::compare {
namespace {

// A difference is too small to matter below this share, which is within the simulator's error, or
// below 1% of a token's time at 20 tokens a second in decode and 1,000 in prefill.
constexpr double kNegligibleShare = 0.05;
constexpr double kNegligibleInDecode = 500e-6;
constexpr double kNegligibleInPrefill = 10e-6;
// A decoded token takes about 100 calls.
constexpr double kNegligibleInCall = kNegligibleInDecode / 100;

// One piece of work, and its time on each wiring.
struct Contest {
  std::string work;
  std::vector<double> seconds;
  double negligible_seconds = 0;

  double least() const { return *std::min_element(seconds.begin(), seconds.end()); }
  bool is_near_best(std::size_t wiring) const {
    return seconds[wiring] - least() <= std::max(negligible_seconds, kNegligibleShare * least());
  }
};

// "a", "a and b", "a, b and c".
std::string in_words(const std::vector<std::string>& items) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 < items.size() ? ", " : " and ";
    text += items[i];
  }
  return text;
}

class Recommender {
 public:
  explicit Recommender(const Comparison& comparison)
      : comparison_(comparison), wirings_(comparison.wirings), everyone_(wirings_.size()) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
    same_size_ = std::all_of(wirings_.begin(), wirings_.end(), [&](const ComparedWiring& wiring) {
      return wiring.topology.ranks() == wirings_[0].topology.ranks();
    });
  }

  Recommendation build() {
    if (comparison_.model) add_model(*comparison_.model);
    if (comparison_.workload) add_workload(*comparison_.workload);
    if (work_.empty()) add_collective();
    for (const Contest& one : work_) say(describe(one));
    if (comparison_.collective != Collective::AllToAll || comparison_.model ||
        comparison_.workload) {
      say(describe(all_to_all()));
    }
    if (wirings_.size() > 1) choose();
    if (comparison_.fit && !comparison_.fit->unsettled.empty() && wirings_.size() > 1) {
      say("Differences in latency rest on assumptions that the fit left open.");
    }
    return std::move(result_);
  }

 private:
  using Indexes = std::vector<std::size_t>;

  void say(std::string sentence) { result_.sentences.push_back(std::move(sentence)); }

  Contest contest(std::string work, double negligible_seconds,
                  const std::function<double(const ComparedWiring&)>& time) const {
    Contest one{std::move(work), {}, negligible_seconds};
    for (const ComparedWiring& wiring : wirings_) one.seconds.push_back(time(wiring));
    return one;
  }

  Contest all_to_all() const {
    return contest(fmt::format("An all-to-all of {}, as in a mixture of experts,",
                               report::show_bytes(kExpertExchangeBytes)),
                   kNegligibleInCall, [](const auto& w) { return w.all_to_all.seconds; });
  }

  void add_collective() {
    const std::size_t last = comparison_.sizes.size() - 1;
    for (const std::size_t i : last == 0 ? Indexes{0} : Indexes{0, last}) {
      work_.push_back(contest(fmt::format("One {} of {}", name_of(comparison_.collective),
                                          report::show_bytes(comparison_.sizes[i])),
                              kNegligibleInCall,
                              [i](const auto& w) { return w.samples[i].seconds; }));
    }
  }

  void add_workload(const predict::Workload& workload) {
    // Where each rank brings its own work, more ranks do more in a step.
    const bool per_rank = workload.weak && !same_size_;
    work_.push_back(contest(
        fmt::format("{} of {}", per_rank ? "One rank's share of a step" : "A step", workload.name),
        0, [&](const auto& w) {
          return w.scaling.back().step.total / (per_rank ? w.topology.ranks() : 1);
        }));
  }

  void add_model(const predict::ModelRun& run) {
    // The splits are in the order tensor, pipeline.
    std::size_t split = 0;
    for (const ComparedWiring& wiring : wirings_) {
      const std::string& misfit = wiring.model_splits[0].misfit;
      if (misfit.empty() || split == 1) continue;
      say(fmt::format("Servers refuse or pad tensor parallelism of {} on {} ranks, because {}.",
                      run.shape.name, wiring.topology.ranks(), misfit));
      if (same_size_) split = 1;
    }
    const std::string_view name = parallelism_name(wirings_[0].model_splits[split].parallelism);
    work_.push_back(
        contest(fmt::format("With {} parallelism, a decoded token's communication", name),
                kNegligibleInDecode,
                [split](const auto& w) { return w.model_splits[split].decode.seconds_per_token; }));
    work_.push_back(contest("A prompt token's", kNegligibleInPrefill, [split](const auto& w) {
      return w.model_splits[split].prefill.seconds_per_token;
    }));
  }

  std::string names(const Indexes& some) const {
    std::vector<std::string> items;
    for (const std::size_t i : some) items.push_back(wirings_[i].topology.name);
    return in_words(items);
  }

  std::string describe(const Contest& one) const {
    const std::string takes =
        fmt::format("{} takes {}", one.work, report::show_seconds(one.least()));
    if (wirings_.size() == 1) return takes + '.';
    Indexes quickest = everyone_;
    std::erase_if(quickest, [&](std::size_t i) { return one.seconds[i] > 1.01 * one.least(); });
    if (quickest.size() == wirings_.size()) return takes + " on each.";
    const std::size_t slowest =
        std::max_element(one.seconds.begin(), one.seconds.end()) - one.seconds.begin();
    const double ratio = one.seconds[slowest] / one.least();
    return fmt::format("{} on {}, and {} on {}: {}{}.", takes, names(quickest),
                       report::show_seconds(one.seconds[slowest]), names({slowest}),
                       ratio >= 1.95 ? fmt::format("{:.1f} times as long", ratio)
                                     : fmt::format("{:.0f}% longer", 100 * (ratio - 1)),
                       one.is_near_best(slowest) ? ", which is too little to matter" : "");
  }

  // Of wirings that are as quick, the better survives a pulled cable, and then has less to buy.
  std::tuple<bool, std::size_t, std::size_t> drawbacks(std::size_t i) const {
    const std::vector<Node>& nodes = wirings_[i].topology.nodes;
    return {wirings_[i].loss.disconnects,
            std::count_if(nodes.begin(), nodes.end(), std::mem_fn(&Node::is_switch)),
            wirings_[i].loss.cables};
  }

  std::size_t simplest(const Indexes& some) const {
    return *std::min_element(some.begin(), some.end(), [&](std::size_t a, std::size_t b) {
      return std::pair(drawbacks(a), work_[0].seconds[a]) <
             std::pair(drawbacks(b), work_[0].seconds[b]);
    });
  }

  std::string reason_for(std::size_t best, const Indexes& equals) const {
    if (equals.size() == 1) return "it is the quickest by a margin that matters";
    std::array<bool, 3> better{};
    for (const std::size_t other : equals) {
      better[0] = better[0] || std::get<0>(drawbacks(best)) < std::get<0>(drawbacks(other));
      better[1] = better[1] || std::get<1>(drawbacks(best)) < std::get<1>(drawbacks(other));
      better[2] = better[2] || std::get<2>(drawbacks(best)) < std::get<2>(drawbacks(other));
    }
    constexpr const char* kMerits[] = {"survives a pulled cable", "needs fewer switches",
                                       "needs fewer cables"};
    std::vector<std::string> merits;
    for (std::size_t i = 0; i < better.size(); ++i) {
      if (better[i]) merits.emplace_back(kMerits[i]);
    }
    return fmt::format("the difference between {} is too small to matter{}", names(equals),
                       merits.empty() ? "" : ". It " + in_words(merits));
  }

  static Indexes near_best(Indexes some, const Contest& one) {
    std::erase_if(some, [&](std::size_t i) { return !one.is_near_best(i); });
    return some;
  }

  void choose() {
    if (!same_size_ && (comparison_.model || !comparison_.workload ||
                        comparison_.workload->compute_seconds == 0)) {
      return say(
          "These wirings differ in their number of ranks, so communication alone cannot rank "
          "them; a --workload with its compute time can.");
    }
    Indexes equals = everyone_;
    for (const Contest& one : work_) equals = near_best(equals, one);
    if (equals.empty()) {
      return say(
          fmt::format("None is best at everything: choose {} for the first of these, and {} "
                      "for the larger calls.",
                      names({simplest(near_best(everyone_, work_.front()))}),
                      names({simplest(near_best(everyone_, work_.back()))})));
    }
    const std::size_t best = simplest(equals);
    result_.wiring = names({best});
    say(fmt::format("For this work, choose {}: {}.", result_.wiring, reason_for(best, equals)));
    const Indexes for_experts = near_best(everyone_, all_to_all());
    if (!same_size_ || std::count(for_experts.begin(), for_experts.end(), best) > 0) return;
    say(fmt::format("If experts are spread over the ranks, choose {} instead.",
                    names({simplest(for_experts)})));
  }

  const Comparison& comparison_;
  const std::vector<ComparedWiring>& wirings_;
  Indexes everyone_;
  bool same_size_ = true;
  std::vector<Contest> work_;
  Recommendation result_;
};

}  // namespace

Recommendation recommend(const Comparison& comparison) { return Recommender(comparison).build(); }

}  // namespace meshccl::compare
