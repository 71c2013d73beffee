#include "tests/channel/timed_job.hpp"

namespace meshccl::channel {
namespace {

using namespace std::chrono_literals;

constexpr std::array kShapes = {"triangle@250M", "ring:4@250M", "mesh:4@100M", "pair:2@500M"};

TimedJob& vary(TimedJob& job) {
  job.frame_bytes = (32 << 10) << job.random() % 4;
  return job;
}

int count_in(const std::string& log, const std::string& text) {
  int count = 0;
  for (auto at = log.find(text); at != std::string::npos; at = log.find(text, at + 1)) ++count;
  return count;
}

// One cable turns slow or starts to drop large packets, in one direction or both, and then heals.
void sicken_and_heal(unsigned seed) {
  TimedJob job(kShapes[seed % kShapes.size()], seed);
  vary(job).run_for(Millis(200 + job.random() % 1500));
  for (TimedJob::Member& member : job.members) member.longest_pause = int(job.random() % 4);
  const LinkId link = job.random() % job.wires.size();
  const bool stuck = job.random() % 2 == 0;
  const Wire sick = stuck ? Wire{1, true} : Wire{0.035 + 0.005 * double(job.random() % 4)};
  const unsigned directions = 1 + job.random() % 3;
  CAPTURE(seed, stuck, directions, job.frame_bytes);
  for (const int side : {0, 1})
    job.wires[link][side] = (directions >> side & 1) != 0 ? sick : Wire{};

  job.run_for(4s);
  const std::string warnings = job.log;
  for (int look = 0; look < 20; ++look) {
    REQUIRE(job.ranks_without({link}) == job.network.ranks());
    job.run_for(300ms);
  }
  CHECK_THAT(warnings, has_text(stuck ? "large ones do not" : "is slow"));
  CHECK(count_in(job.log, "\n") <= 2);

  job.wires[link] = {};
  job.run_for(5s);
  REQUIRE(job.ranks_without({}) == job.network.ranks());
  CHECK(count_in(job.log, "is back") * 2 == count_in(job.log, "\n"));
  REQUIRE(job.is_intact());
}

// Ranks run rarely, or read only one frame in a turn, so links carry a sliver of their speed.
void load_the_hosts(unsigned seed) {
  TimedJob job(seed % 2 == 0 ? "triangle@200G" : "triangle@1G", seed);
  job.frame_bytes = (4 << 10) << job.random() % 7;
  for (TimedJob::Member& member : job.members) {
    member.longest_pause = int(5 + job.random() % 50);
    member.polls = 1 << job.random() % 8;
  }
  job.run_for(10s);
  CAPTURE(seed, job.log);
  REQUIRE(count_in(job.log, "is slow") + count_in(job.log, "large ones") == 0);
  REQUIRE(job.is_intact());
  CHECK(job.members[0].bytes_from[1] > 0);
}

}  // namespace

TEST_CASE("a sick cable is named and left out, and taken back when it is well") {
  for (unsigned seed = 1; seed <= 12; ++seed) sicken_and_heal(seed);
}

TEST_CASE("busy ranks are not blamed on a cable") {
  for (unsigned seed = 1; seed <= 12; ++seed) load_the_hosts(seed);
}

TEST_CASE("cables are judged rightly in 200 runs of each kind", "[.long]") {
  for (unsigned seed = 1; seed <= 200; ++seed) {
    sicken_and_heal(seed);
    load_the_hosts(seed);
  }
}

TEST_CASE("a rank that is stopped for a while is not blamed on a cable's speed") {
  TimedJob job("triangle@250M", 1);
  for (const Millis pause : {300ms, 2500ms, 300ms}) {
    job.run_for(1s);
    job.members[1].runs_at += pause;
    job.run_for(pause);
  }
  job.run_for(3s);
  CHECK(count_in(job.log, "is slow") + count_in(job.log, "large ones") == 0);
  CHECK((job.ranks_without({}) == 3 && job.is_intact()));
}

TEST_CASE("a slow cable is found behind a queue that holds up its pings too") {
  TimedJob job("triangle@250M", 1);
  job.frame_bytes = 256 << 10;
  for (auto& directions : job.wires) directions.fill({1, false, true});
  job.run_for(4s);
  CHECK(job.log.empty());
  job.wires[1].fill({0.1, false, true});
  job.run_for(4s);
  CHECK(job.ranks_without({1}) == 3);
  job.run_for(8s);
  CHECK_THAT(job.log, has_text("is slow") && !has_text("is back"));
}

TEST_CASE("a link that seems slow under short calls is loaded, and judged by that") {
  TimedJob job("pair:2@250M", 1);
  job.frame_bytes = 32 << 10;
  job.window_bytes = 96 << 10;
  const auto filler = [&] {
    const double frames = job.members[0].bytes_from[1] / job.frame_bytes;
    double bytes = -frames * double(job.frame_bytes + sizeof(FrameHeader));
    for (const LinkEnd& end : job.members[0].endpoint->links()) {
      bytes += double(end.meter.received());
    }
    return bytes;
  };
  job.run_for(4s);
  job.wires[1].fill({0.1});
  for (int looks = 0; filler() == 0; job.run_for(100ms)) REQUIRE(++looks < 35);
  REQUIRE(job.log.empty());

  SECTION("it is slow") {
    job.run_for(3s);
    CHECK(job.ranks_without({1}) == 2);
    CHECK_THAT(job.log, has_text("is slow"));
  }
  SECTION("it is sound, and is left alone") {
    job.wires[1] = {};
    job.run_for(3s);
    const double sent = filler();
    job.run_for(5s);
    CHECK(filler() == sent);
    CHECK((job.log.empty() && job.is_intact()));
  }
}

TEST_CASE("steady losses count against a link that lags, and one hiccup does not") {
  struct Traffic {
    std::uint32_t lost_each_tick, lost_at_once, bytes_each_tick;
    bool on_trial = false;
  };
  const auto is_lossy = [](Traffic traffic) {
    LossMeter meter;
    os::PacketCounts counts;
    bool found = false;
    for (std::uint64_t tick = 1; tick <= 250; ++tick) {
      counts.sent += 100;
      counts.lost += traffic.lost_each_tick + (tick == 50 ? traffic.lost_at_once : 0);
      meter.note(counts);
      found |= meter.tick(20ms, tick * traffic.bytes_each_tick, 1e6, traffic.on_trial).has_value();
    }
    return found;
  };
  CHECK(is_lossy({2, 0, 10'000}));
  CHECK_FALSE(is_lossy({2, 0, 30'000}));
  CHECK_FALSE(is_lossy({1, 0, 10'000}));
  CHECK_FALSE(is_lossy({0, 2000, 10'000}));
  CHECK(is_lossy({1, 0, 30'000, true}));
}

TEST_CASE("only a lane that is full and lags is made deep, and not for ever") {
  LaneDepth depth;
  std::uint64_t sent = 0;
  const auto is_deep_after = [&](Millis span, bool is_full, std::uint64_t bytes_a_tick) {
    for (; span > 0ms; span -= 20ms) depth.tick(20ms, is_full, sent += bytes_a_tick, 1e6);
    return depth.is_deep();
  };
  CHECK_FALSE(is_deep_after(1s, true, 25'000));
  CHECK_FALSE(is_deep_after(1s, false, 100));
  CHECK(is_deep_after(200ms, true, 15'000));
  CHECK_FALSE(is_deep_after(5s, true, 25'000));
}

TEST_CASE("a link that gets its share of a cap is not slow") {
  TimedJob job("mesh:4@1G+cap=60M", 1);
  for (auto& directions : job.wires) directions.fill({1.0 / 3});
  job.run_for(8s);
  CHECK(job.log.empty());
}

TEST_CASE("a slow cable that is the only way is named once, and still used") {
  TimedJob job("pair@250M", 1);
  job.wires[0][0].speed_factor = 0.02;
  job.run_for(4s);
  const double before = job.members[1].bytes_from[0];
  job.run_for(4s);
  CHECK(job.members[1].bytes_from[0] - before == Approx(4 * 625e3).epsilon(0.1));
  CHECK(count_in(job.log, "\n") == 1);
  CHECK_THAT(job.log, has_text("is slow") && has_text("of 250 Mbit/s"));
}

TEST_CASE("a stuck cable that is the only way ends in an error, not a hang") {
  TimedJob job("pair@250M", 1);
  job.wires[0].fill({1, true});
  job.run_for(6s);
  CHECK_THAT(job.log, has_text("large ones do not"));
  CHECK(job.members[0].dead == std::vector<Rank>{1});
  CHECK(job.members[1].dead == std::vector<Rank>{0});
}

}  // namespace meshccl::channel
