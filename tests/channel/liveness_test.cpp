#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {
namespace {

constexpr Millis kTick{20};

template <class Done>
long milliseconds_until(Done done) {
  Millis time = kTick;
  while (!done() && time < std::chrono::minutes(1)) time += kTick;
  return time.count();
}

}  // namespace

TEST_CASE("a silent link is pinged once, and then given up") {
  Heartbeat heartbeat(Millis{100}, Millis{380});
  CHECK(milliseconds_until([&] { return heartbeat.tick(kTick, 1).send_ping; }) == 100);
  int pings = 0;
  CHECK(milliseconds_until([&] {
          const Heartbeat::Verdict verdict = heartbeat.tick(kTick, 1);
          pings += verdict.send_ping ? 1 : 0;
          return verdict.silent;
        }) == 380);
  CHECK(pings == 0);
  heartbeat.note_heard();
  CHECK_FALSE(heartbeat.tick(kTick, 1).silent);
}

TEST_CASE("only a link with no traffic is pinged less often") {
  const bool traffic = GENERATE(false, true);
  Heartbeat heartbeat(Millis{100}, Millis{380});
  heartbeat.note_sent(traffic);
  CHECK(milliseconds_until([&] { return heartbeat.tick(kTick, 3).send_ping; }) ==
        (traffic ? 100 : 300));
}

TEST_CASE("an end that only receives bulk data says so unasked") {
  Heartbeat heartbeat(Millis{100}, Millis{380});
  CHECK(milliseconds_until([&] {
          heartbeat.note_heard();
          heartbeat.note_bulk_bytes();
          return heartbeat.tick(kTick, 1).send_pong;
        }) == 100);
}

TEST_CASE("a silent rank is dead only if it is watched or troubled") {
  Peers peers(4, Timers{});
  const auto death_of = [&](Rank rank, bool troubled) {
    return milliseconds_until(
        [&] { return peers.tick(rank, kTick, troubled) == Peers::Verdict::Dead; });
  };
  peers.watch(1);
  CHECK(death_of(1, false) == 3000);
  CHECK(death_of(2, true) == 3000);
  CHECK(death_of(3, false) == 60'000);
}

TEST_CASE("a silent rank is pinged, and then dialled on every link") {
  Peers peers(2, Timers{});
  const auto next = [&](Peers::Verdict verdict) {
    return milliseconds_until([&] { return peers.tick(1, kTick, true) == verdict; });
  };
  CHECK(next(Peers::Verdict::Ping) == 100);
  CHECK(next(Peers::Verdict::PingAndDial) == 700);
  peers.note_heard(1);
  CHECK(next(Peers::Verdict::Dead) == 3020);
}

}  // namespace meshccl::channel
