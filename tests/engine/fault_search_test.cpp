// Seeded jobs that make calls, and shrink after each failure, while cables sicken and heal and
// ranks die. The ranks that will survive are a majority, and sound cables always join them.
#include <algorithm>

#include "tests/engine/shrinks.hpp"
#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

using channel::Millis;

class FaultyJob {
 public:
  explicit FaultyJob(std::uint32_t seed)
      : random_(seed), shape_(draw_shape()), cluster_(shape_, draw_options(seed)) {
    for (Rank rank = 0; rank < cluster_.size(); ++rank) groups_[rank] = &cluster_.world(rank);
    for (unsigned tries = draw(4); tries > 0; --tries) {
      const auto more = engine::MemberSet(doomed_).set(draw(groups_.size()));
      if (2 * more.count() < groups_.size() && cuts_nobody_off(more)) {
        doomed_ = more;
      }
    }
    cluster_.before_poll = [this] { disturb(); };
  }

  /// Returns the number of shrinks.
  int run() {
    CAPTURE(shape_);
    for (int shrinks = 0;;) {
      const bool calm = faults_left_ == 0 && killed_ == doomed_;
      if (!make_calls()) {
        expect_named_death();
        shrink();
        REQUIRE(++shrinks <= int(doomed_.count()));
      } else if (calm && groups_.begin()->second->size() == int(groups_.size())) {
        return shrinks;
      }
      cluster_.run_for(Millis(draw(3) == 0 ? draw(600) : 0));
    }
  }

 private:
  enum class Fault : std::uint8_t { Pulled, Silent, OneWay, LargeLost, Slow, Lossy, Flapping };

  unsigned draw(std::size_t choices) { return unsigned(random_() % choices); }

  std::string draw_shape() {
    constexpr std::array kShapes = {"pair:2",   "triangle",   "ring:4",
                                    "mesh:5",   "ring:5",     "spark4-mesh",
                                    "switch:4", "random:5:1", "ring:3+ranks=2"};
    return kShapes[draw(kShapes.size())];
  }

  SimOptions draw_options(std::uint32_t seed) {
    SimOptions options{seed, {kAlgorithms[draw(kAlgorithms.size())]}, draw(60), draw(2) == 0};
    if (draw(4) != 0) options.tiling = Tiling{20 + draw(400), 1 + draw(8)};
    options.connected = draw(4) != 0;
    return options;
  }

  // Whether sound links join the survivors, and each doomed rank to them.
  bool cuts_nobody_off(const engine::MemberSet& doomed) const {
    for (Rank rank = 0; rank < cluster_.size(); ++rank) {
      if (!stays_connected(cluster_.network(), sick_, engine::MemberSet(doomed).reset(rank)))
        return false;
    }
    return true;
  }

  void disturb() {
    for (auto& [link, flap] : flaps_) {
      if (cluster_.now() < flap.next) continue;
      flap = {cluster_.now() + Millis(20 + draw(400)), !flap.is_out};
      cluster_.set_cable(link, flap.is_out ? SimCable::State::Broken : SimCable::State::Up);
    }
    if (polls_to_next_fault_-- > 0) return;
    polls_to_next_fault_ = draw(draw(3) == 0 ? 1500 : 40);
    const Rank rank = int(draw(cluster_.size()));
    if (doomed_[rank] && !killed_[rank]) return kill(rank);
    if (faults_left_ == 0) return;
    --faults_left_;
    const LinkId link = draw(sick_.size());
    if (cluster_.network().links[link].is_local()) return;
    sick_[link] = !sick_[link];
    sick_[link] = sick_[link] && cuts_nobody_off(doomed_);
    sick_[link] ? sicken(link) : heal(link);
  }

  void heal(LinkId link) {
    flaps_.erase(link);
    cluster_.set_ailment(link, nullptr);
    cluster_.set_cable(link, SimCable::State::Up);
  }

  void sicken(LinkId link) {
    const unsigned sides = 1 + draw(3);
    // Frames to a sick side cross in turn, and each keeps the cable for its `microseconds`.
    const auto pace = [&](const std::function<long(std::size_t)>& microseconds) {
      cluster_.set_ailment(link, [=, this, free_at = 0L](int side, std::size_t bytes) mutable {
        if ((sides >> side & 1) == 0) return true;
        const long now = 1000 * cluster_.now().count(),
                   tick = 1000 * channel::Timers{}.tick.count();
        if (free_at >= now + tick) return false;
        free_at = std::max(free_at, now) + microseconds(sizeof(transport::FrameHeader) + bytes);
        return true;
      });
    };
    switch (static_cast<Fault>(draw(7))) {
      case Fault::Pulled:
        return cluster_.set_cable(link, SimCable::State::Broken);
      case Fault::Silent:
        return cluster_.set_cable(link, SimCable::State::Silent);
      case Fault::OneWay:
        return cluster_.set_ailment(link,
                                    [=](int side, std::size_t) { return side == int(sides & 1); });
      case Fault::LargeLost:
        return cluster_.set_ailment(link, [=](int side, std::size_t bytes) {
          return (sides >> side & 1) == 0 || bytes < 256;
        });
      case Fault::Slow:  // From 0.4 to 8 Mbit/s.
        return pace([each = 1 + draw(20)](std::size_t bytes) { return long(each * bytes); });
      case Fault::Lossy:  // A tick's frames share a packet. A lost one is sent again after a wait.
        return pace([this, last = Millis{-1}](std::size_t) mutable {
          const bool is_new = std::exchange(last, cluster_.now()) != cluster_.now();
          return is_new && draw(8) == 0 ? 200'000L << draw(4) : 0;
        });
      case Fault::Flapping:
        flaps_[link] = {};
    }
  }

  // A host that loses power closes no connection, and refuses none.
  void kill(Rank rank) {
    killed_.set(rank);
    groups_.erase(rank);
    shrinks_.kill(rank);
    if (draw(2) == 0) return;
    for (const LinkId link : cluster_.network().links_of[rank]) {
      if (!cluster_.network().links[link].is_local())
        cluster_.set_cable(link, SimCable::State::Silent);
    }
  }

  // False if a call failed on some rank. Each that did not has the right values.
  bool make_calls() {
    struct Started {
      Rank rank;
      const Workload& work;
      const engine::Operation& operation;
    };
    std::vector<Started> started;
    bool succeeded = true;
    const int size = groups_.begin()->second->size();
    for (unsigned calls = 1 + draw(3); calls > 0; --calls) {
      Workload& work = workloads_.emplace_back(
          WorkloadSpec{kDataCollectives[draw(kDataCollectives.size())], draw(600), int(draw(size)),
                       draw(2) == 0, draw(4) == 0, false, draw(1000)},
          size);
      for (const auto& [rank, group] : groups_) {
        succeeded &= !group->error();
        if (group->error()) continue;
        started.push_back({rank, work, cluster_.start(rank, *group, work.call(group->rank()))});
      }
    }
    cluster_.finish();
    for (const Started& call : started) {
      if (killed_[call.rank]) continue;
      if (call.operation.error) {
        check_names_a_death(call.operation.error->what());
        succeeded = false;
      } else {
        REQUIRE(call.work.is_right_on(groups_.at(call.rank)->rank()));
      }
    }
    return succeeded;
  }

  void check_names_a_death(const std::string& error) const {
    bool named = false;
    for (Rank rank = 0; rank < cluster_.size(); ++rank) {
      const std::string name = " on " + cluster_.network().host_of[rank] + " is dead";
      named |= killed_[rank] && error.find(name) != std::string::npos;
    }
    CAPTURE(error);
    REQUIRE(named);
  }

  void expect_named_death() {
    for (const auto& [rank, group] : groups_) {
      if (!group->error()) cluster_.start(rank, *group, Call::barrier());
    }
    cluster_.finish();
    for (const auto& [rank, group] : groups_) {
      check_names_a_death(group->error() ? group->error()->what() : "no error");
    }
  }

  void shrink() {
    for (const auto& [rank, group] : groups_) shrinks_.begin(rank, *group);
    shrinks_.finish();
    for (auto& [rank, group] : groups_) {
      group = &shrinks_.result(rank);
      const engine::Members& first = groups_.begin()->second->members();
      REQUIRE(group->members().id() == first.id());
      REQUIRE(group->members().ranks() == first.ranks());
    }
    shrinks_.clear();
  }

  struct Flap {
    Millis next{0};
    bool is_out = false;
  };

  std::mt19937 random_;
  std::string shape_;
  std::deque<Workload> workloads_;
  SimCluster cluster_;
  Shrinks shrinks_{cluster_};
  std::map<Rank, engine::Group*> groups_;  ///< Of the living ranks.
  std::vector<bool> sick_ = std::vector<bool>(cluster_.network().links.size());
  std::map<LinkId, Flap> flaps_;
  engine::MemberSet doomed_, killed_;
  unsigned faults_left_ = 1 + draw(10), polls_to_next_fault_ = draw(20);
};

// Returns the number of runs that had to shrink.
int search_faults(std::uint32_t runs) {
  int shrunk = 0;
  for (std::uint32_t seed = 0; seed < runs; ++seed) {
    CAPTURE(seed);
    shrunk += FaultyJob(seed).run() > 0 ? 1 : 0;
  }
  return shrunk;
}

}  // namespace

TEST_CASE("sick cables and deaths end in right values or a named error") {
  CHECK(search_faults(200) > 60);
}

TEST_CASE("sick cables and deaths end in right values or a named error in 100,000 runs",
          "[.long]") {
  CHECK(search_faults(100'000) > 30'000);
}

}  // namespace meshccl::testing
