// Counts the bytes that the processor copies and reduces, on the link that verbs uses.
#include "lib/runtime/helper_threads.hpp"
#include "perf/rig/live_job.hpp"
#include "perf/rig/replayed_peers.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::rig {
namespace {

constexpr std::size_t kCount = 3 << 19, kBytes = kCount * sizeof(std::uint32_t);
constexpr CostModel kCosts{.kib_ns = 32, .reduce_kib_ns = 32};

struct CountedJob {
  CountedJob(const std::string& wiring, unsigned registered_ranks, int links = 0)
      : job(wiring, kCosts, links), memory(job.size(), std::vector<std::uint32_t>(2 * kCount)) {
    for (Rank rank = 0; rank < job.size(); ++rank) {
      for (std::size_t i = 0; i < kCount; ++i) memory[rank][i] = value_at(rank, i);
      if ((registered_ranks >> rank & 1) != 0)
        job.register_memory(rank, memory[rank].data(), 2 * kBytes);
    }
  }
  static std::uint32_t value_at(Rank rank, std::size_t index) { return (rank + 3) * (index + 1); }

  std::vector<Cost> all_reduce(bool in_place = false) {
    const std::size_t at = in_place ? 0 : kCount;
    std::vector<Cost> costs = run([&](std::span<std::uint32_t> own) {
      return Call::all_reduce(own.first(kCount), own.subspan(at, kCount));
    });
    std::uint32_t first = 0;
    for (Rank rank = 0; rank < job.size(); ++rank) first += value_at(rank, 0);
    expect(at, [&](Rank, std::size_t index) { return first * (index + 1); });
    return costs;
  }
  std::vector<Cost> all_to_all() {
    std::vector<Cost> costs = run([](std::span<std::uint32_t> own) {
      return Call::all_to_all(own.first(kCount), own.last(kCount));
    });
    const std::size_t block = kCount / job.size();
    expect(kCount, [&](Rank rank, std::size_t index) {
      return value_at(Rank(index / block), rank * block + index % block);
    });
    return costs;
  }
  /// Of four ranks, 0 sends to 2 and 1 to 3.
  std::vector<Cost> send_across() {
    for (auto& own : memory) std::fill(own.begin() + kCount, own.end(), 0);
    Rank next = 0;
    std::vector<Cost> costs = run([&](std::span<std::uint32_t> own) {
      const Rank rank = next++;
      return rank < 2 ? Call::send(own.first(kCount), rank + 2)
                      : Call::receive(own.last(kCount), rank - 2);
    });
    expect(kCount,
           [](Rank rank, std::size_t index) { return rank < 2 ? 0 : value_at(rank - 2, index); });
    return costs;
  }

  template <class MakeCall>
  std::vector<Cost> run(const MakeCall& make_call) {
    std::vector<Call> calls;
    calls.reserve(memory.size());
    for (auto& own : memory) calls.push_back(make_call(own));
    return job.run(calls);
  }
  template <class Wanted>
  void expect(std::size_t at, const Wanted& wanted) {
    std::size_t wrong = 0;
    for (Rank rank = 0; rank < job.size(); ++rank) {
      const std::uint32_t* got = &memory[rank][at];
      for (std::size_t i = 0; i < kCount; ++i) wrong += got[i] != std::uint32_t(wanted(rank, i));
    }
    CHECK(wrong == 0);
  }

  runtime::HelperThreads helpers{2};
  LiveJob job;
  std::vector<std::vector<std::uint32_t>> memory;
};

}  // namespace

TEST_CASE("a registered allreduce copies nothing, and reduces no more than it must") {
  const std::string wiring = GENERATE("pair@200G", "triangle", "ring:4", "spark4-mesh");
  const bool in_place = GENERATE(false, true);
  CAPTURE(wiring, in_place);
  CountedJob counted(wiring, ~0U);
  std::uint64_t reduced = 0;
  for (const Cost& cost : counted.all_reduce(in_place)) {
    CHECK(cost.copied == 0);
    reduced += cost.reduced;
  }
  CHECK(reduced <= (counted.job.size() - 1) * kBytes);
}

TEST_CASE("so it does with any number of links") {
  for (const Cost& cost : CountedJob("pair@200G", ~0U, GENERATE(10, 30, 250)).all_reduce()) {
    CHECK(cost.copied == 0);
  }
}

TEST_CASE("unregistered data is copied once on its way out, and at most once on its way in") {
  const std::string wiring = GENERATE("pair@200G", "spark4-mesh");
  const int links = GENERATE(0, 30);
  for (const Cost& cost : CountedJob(wiring, 0, links).all_reduce()) {
    CHECK(cost.copied > cost.sent * 0.99);
    CHECK(cost.copied <= cost.sent + cost.received);
  }
}

TEST_CASE(
    "a frame that its receiver cannot place is sent from where it lies, in any size of slot") {
  CHECK(CountedJob("pair@200G", 1, GENERATE(0, 10, 30, 250)).all_reduce()[0].copied <= kBytes);
}

TEST_CASE("a relay copies nothing that was sent from registered memory") {
  CountedJob counted("ring:4", ~0U);
  for (int call = 0; call < 8; ++call) {
    for (const Cost& cost : counted.send_across()) {
      CHECK(cost.frames_relayed > 0);
      CHECK(cost.copied == 0);
    }
  }
  for (const Cost& cost : counted.all_to_all()) CHECK(cost.copied <= kBytes / 4);  // Its own block.
}

TEST_CASE("workers give the same values, whichever buffers are registered") {
  const unsigned registered_ranks = GENERATE(0U, 5U, 15U);
  CountedJob counted("ring:4", registered_ranks);
  for (Rank rank = 0; rank < 4; ++rank) {
    counted.job.rank(rank).engine.endpoint().use_workers(&counted.helpers);
  }
  counted.send_across();
  counted.all_to_all();
  counted.all_reduce();
  counted.all_reduce(true);
}

TEST_CASE("a rank against replayed peers sends what it would to live ones") {
  ReplayedPeers peers("ring:4", kCosts);
  std::vector<std::uint32_t> input(kCount), output(kCount);
  peers.run(Call::all_reduce(input, output));
  double sent = 0;
  for (const auto& end : peers.rank().engine.endpoint().links()) {
    sent += double(end.counters.bytes_sent);
  }
  CHECK(sent == Approx(CountedJob("ring:4", ~0U).all_reduce()[0].sent).epsilon(0.01));
}

}  // namespace meshccl::rig
