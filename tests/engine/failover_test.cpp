#include <algorithm>

#include "algorithms/names.hpp"
#include "tests/engine/workload.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

using CableState = SimCable::State;

bool all_succeed(SimCluster& cluster) {
  const std::vector<std::string> errors = cluster.finish();
  return errors == std::vector<std::string>(errors.size());
}

// Cuts each cable after each of its frames in turn. Returns the number of runs.
int cut_at_every_frame(const std::string& shape, const SimOptions& options, WorkloadSpec spec) {
  spec.inexact = true;
  SimCluster whole(shape, options);
  Workload uncut(spec, whole.size());
  uncut.start(whole);
  REQUIRE(all_succeed(whole));

  int runs = 0;
  for (LinkId link = 0; link < whole.network().links.size(); ++link) {
    for (std::uint64_t frame = 0; frame <= whole.frames(link); ++frame) {
      for (const CableState state : {CableState::Broken, CableState::Silent}) {
        SimCluster cluster(shape, options);
        cluster.before_poll = [&] {
          if (cluster.frames(link) >= frame) cluster.set_cable(link, state);
        };
        Workload cut(spec, cluster.size());
        cut.start(cluster);
        if (!all_succeed(cluster) || cut.memory() != uncut.memory()) {
          FAIL("link " << link << " cut at frame " << frame << ", state " << int(state));
        }
        ++runs;
      }
    }
  }
  return runs;
}

void cut_every_algorithm(const std::string& shape, std::span<const Collective> collectives) {
  for (const Algorithm algorithm : kAlgorithms) {
    for (const Collective collective : collectives) {
      for (const int variant : {0, 1, 2, 3}) {
        SimOptions options{.planning = {algorithm}};
        if (variant >= 2) options.tiling = Tiling{12, 2};
        CAPTURE(shape, name_of(algorithm), name_of(collective), variant);
        CHECK(cut_at_every_frame(shape, options, {collective, 31, 1, variant % 2 == 1}) > 0);
      }
    }
  }
}

// Several calls in flight, while cables are cut and plugged back and ranks hesitate.
// Returns the number of frames that were resent.
std::uint64_t run_storm(std::uint32_t seed, bool helpers = false) {
  constexpr std::array kShapes = {"pair:2",   "triangle",   "ring:4",        "spark4-mesh",
                                  "switch:4", "random:5:1", "ring:3+ranks=2"};
  std::mt19937 random(seed);
  const std::string shape = kShapes[random() % kShapes.size()];
  SimOptions options{seed, {kAlgorithms[random() % kAlgorithms.size()]}};
  options.delay_percent = random() % 60;
  options.management = random() % 3 == 0;
  if (random() % 4 != 0) options.tiling = Tiling{5 + random() % 40, 1 + unsigned(random() % 8)};

  SimCluster calm(shape, options);
  options.helpers = helpers;
  SimCluster stormy(shape, options);
  std::deque<Workload> wanted, got;
  for (int i = 0; i < 3; ++i) {
    const WorkloadSpec spec{kDataCollectives[random() % 8],
                            random() % 150,
                            int(random() % calm.size()),
                            random() % 2 == 0,
                            random() % 4 == 0,
                            true,
                            unsigned(random() * 2)};
    wanted.emplace_back(spec, calm.size()).start(calm);
    got.emplace_back(spec, calm.size()).start(stormy);
  }

  const Network& network = stormy.network();
  std::vector<bool> cut(network.links.size());
  int events = 2 + static_cast<int>(random() % 8);
  Rank paused = -1;
  channel::Millis resume{0};
  stormy.before_poll = [&] {
    if (paused >= 0 && stormy.now() >= resume) stormy.pause(std::exchange(paused, -1), false);
    if (events == 0 || random() % 24 != 0) return;
    --events;
    const LinkId link = random() % cut.size();
    if (random() % 6 == 0 && paused < 0) {
      // Long enough for false alarms on all its links.
      stormy.pause(paused = network.links[link].ranks[0]);
      resume = stormy.now() + channel::Millis{random() % 900};
    } else if (!network.links[link].is_local()) {
      cut[link] = !cut[link];
      if (!stays_connected(network, cut)) cut[link] = false;
      stormy.set_cable(link, !cut[link]          ? CableState::Up
                             : random() % 2 == 0 ? CableState::Broken
                                                 : CableState::Silent);
    }
  };
  CAPTURE(seed, shape);
  const std::vector<std::string> errors = stormy.finish();
  REQUIRE(errors == calm.finish());
  for (std::size_t i = 0; i < got.size(); ++i) REQUIRE((got[i].memory() == wanted[i].memory()));
  // Later calls meet the ranks in the middle of changing plans.
  for (unsigned salt = 1; salt < 4; ++salt) {
    stormy.run_for(channel::Millis{random() % 100});
    REQUIRE(run_workload(stormy, {.count = 40, .salt = salt}) == std::string());
  }
  std::uint64_t resent = 0;
  for (Rank rank = 0; rank < stormy.size(); ++rank) {
    for (const channel::LinkEnd& port : stormy.engine(rank).endpoint().links())
      resent += port.counters.frames_resent;
  }
  return resent;
}

std::uint64_t bytes_on(SimCluster& cluster, LinkId link, const WorkloadSpec& spec) {
  const auto count = [&] {
    std::uint64_t bytes = 0;
    for (const channel::LinkEnd& port :
         cluster.engine(cluster.network().links[link].ranks[0]).endpoint().links()) {
      if (port.id == link) bytes = port.counters.bytes_sent + port.counters.bytes_received;
    }
    return bytes;
  };
  const std::uint64_t before = count();
  REQUIRE(run_workload(cluster, spec) == std::string());
  return count() - before;
}

}  // namespace

TEST_CASE("a cut at any frame gives the bits of the uncut run") {
  cut_every_algorithm("triangle", std::span(kDataCollectives).first(1));
}

TEST_CASE("a cut at any frame of any collective gives the same bits", "[.long]") {
  cut_every_algorithm(GENERATE("triangle", "ring:4", "spark4-mesh"), kDataCollectives);
}

TEST_CASE("cuts, flaps and delays change no bit") {
  int disturbed = 0;
  for (std::uint32_t seed = 0; seed < 150; ++seed) disturbed += run_storm(seed) > 0 ? 1 : 0;
  CHECK(disturbed > 120);
}

TEST_CASE("helper threads change no bit either", "[threads]") {
  for (std::uint32_t seed = 0; seed < 8; ++seed) run_storm(seed, true);
  SimCluster cluster("spark4-mesh", {.helpers = true});
  CHECK(run_workload(cluster, {.count = 2'000'003, .in_place = true}) == std::string());
}

TEST_CASE("cuts, flaps and delays change no bit in 10,000 runs", "[.long]") {
  for (std::uint32_t seed = 0; seed < 10'000; ++seed) run_storm(seed);
}

TEST_CASE("plans go round a pulled cable, and take it back when it returns") {
  SimCluster cluster("ring:4", {.delay_percent = 0});
  const WorkloadSpec spec{.count = 300'000};
  const std::uint64_t healthy = bytes_on(cluster, 0, spec);
  cluster.set_cable(0, CableState::Silent);
  cluster.run_for(channel::Millis{900});
  for (Rank rank = 0; rank < 4; ++rank) {
    CHECK(cluster.world(rank).plans()->down() == std::vector<LinkId>{0});
  }
  CHECK(bytes_on(cluster, 0, spec) == 0);
  cluster.set_cable(0, CableState::Up);
  cluster.run_for(channel::Millis{900});
  CHECK(cluster.world(3).plans()->down().empty());
  CHECK(double(bytes_on(cluster, 0, spec)) == Approx(healthy).epsilon(0.02));
}

TEST_CASE("a cable that flaps is taken back ever more slowly") {
  SimCluster cluster("triangle");
  std::vector<channel::Millis> outages;
  for (int flap = 0; flap < 5; ++flap) {
    const channel::Millis pulled = cluster.now();
    cluster.set_cable(0, CableState::Broken);
    cluster.run_for(channel::Millis{40});
    cluster.set_cable(0, CableState::Up);
    while (!cluster.engine(0).endpoint().routes().usable(0)) cluster.step();
    outages.push_back(cluster.now() - pulled);
    cluster.run_for(channel::Millis{100});
  }
  CHECK(outages.back().count() > 8 * outages.front().count());
}

TEST_CASE("the management network carries data only as a last resort") {
  SimCluster cluster("line:3", {.management = true});
  const auto standby_frames = [&] {
    std::uint64_t frames = 0;
    for (LinkId id = 0; id < cluster.network().links.size(); ++id) {
      if (cluster.network().links[id].standby) frames += cluster.frames(id);
    }
    return frames;
  };
  REQUIRE(run_workload(cluster, {.count = 100'000}) == std::string());
  CHECK(standby_frames() == 0);
  cluster.set_cable(cluster.network().links_of[0][0], CableState::Silent);
  for (int i = 0; i < 3; ++i) REQUIRE(run_workload(cluster, {.count = 100'000}) == std::string());
  CHECK(standby_frames() > 0);
}

TEST_CASE("a living rank is not taken for dead while the shortest path to it is silent") {
  // Rank 0 never dials, and the others wait long for that, though their routes lead through it.
  const Rank last = GENERATE(3, 7);
  SimCluster cluster("ring:" + std::to_string(last + 1), {.connected = false});
  cluster.kill(0);
  for (const Rank rank : {1, last}) {
    engine::Group& pair = cluster.engine(rank).create_group(7, {1, last}, std::chrono::minutes(1));
    cluster.start(rank, pair, Call::barrier());
  }
  CHECK(cluster.finish() == std::vector<std::string>(2));
}

TEST_CASE("a management link that drops large packets is gone round") {
  SimCluster cluster("line:3", {.management = true});
  for (const LinkId id : cluster.network().links_of[0]) {
    const LinkSpec& link = cluster.network().links[id];
    if (!link.standby) cluster.set_cable(id, CableState::Broken);
    if (link.standby && link.peer_of(0) == 1) {
      cluster.set_ailment(id, [](int, std::size_t bytes) { return bytes < 1500; });
    }
  }
  CHECK(run_workload(cluster, {.count = 100'000}) == std::string());
  CHECK_THAT(Catch::Detail::stringify(cluster.log), has_text("large ones do not"));
}

}  // namespace meshccl::testing
