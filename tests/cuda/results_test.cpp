// Every call gives the right values from GPU memory, directly and in graphs.
#include <list>

#include "algorithms/names.hpp"
#include "lib/cuda/gpu.hpp"
#include "lib/reduce/reduce.hpp"
#include "tests/cuda/rig.hpp"

namespace meshccl::cuda_test {
namespace {

std::vector<bench::Kind> kinds_with_ragged() {
  std::vector<bench::Kind> kinds = bench::all_kinds();
  for (const bench::Kind kind : bench::all_kinds()) {
    if (kind.spread == bench::Spread::Uneven)
      kinds.push_back({kind.collective, bench::Spread::Ragged});
  }
  return kinds;
}

// About `bytes` in the wider buffer; `extra` elements more in each block.
bench::Case case_of(SeededRandom& random, bench::Kind kind, std::size_t bytes, int extra,
                    int ranks) {
  constexpr DataType kTypes[] = {DataType::Uint8, DataType::Bfloat16, DataType::Float32,
                                 DataType::Int64};
  const DataType type = kTypes[random.below(4)];
  const std::size_t count = bytes / size_of(type) / blocks_in_size(kind.collective, ranks) + extra;
  return {kind,         count, type, ReduceOp::Sum, random.below(ranks), random.below(2) == 0,
          random.next()};
}

void run_and_check(Rank& self, const DeviceCall& call) {
  call.issue(*self.gpu, self.a);
  self.finish(self.a);
  call.check();
  self.recycle();
}

void run_mixture(Rank& self, CudaCommunicator& gpu, std::uint64_t seed, bool alternates) {
  SeededRandom random(seed), own(seed + 1 + self.rank);
  const std::vector<bench::Kind> kinds = kinds_with_ragged();
  CUstream streams[2] = {};
  for (CUstream& stream : streams) CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  std::list<DeviceCall> calls;
  for (int i = 0; i < 30; ++i) {
    const bench::Kind kind = kinds[random.below(static_cast<int>(kinds.size()))];
    const std::size_t bytes = random.below(i % 6 == 0 ? 2 * kSlotBytes : 5000);
    calls.emplace_back(self, case_of(random, kind, bytes, 0, self.size));
    calls.back().issue(gpu, streams[alternates ? own.below(2) : 0]);
  }
  gpu.synchronize();
  for (CUstream stream : streams) {
    self.finish(stream);
    CU(cuStreamDestroy(stream));
  }
  for (const DeviceCall& call : calls) call.check();
}

TEST_CASE("every collective, type and operator, in place and not") {
  on_ranks(3, [](Rank& self) {
    SeededRandom random(1);
    for (const bench::Kind kind : kinds_with_ragged()) {
      std::list<DeviceCall> calls;
      for (int type = 0; type <= int(DataType::Uint16); ++type) {
        for (int op = 0; op <= (kind.reduces() ? int(ReduceOp::PreMulSum) : 0); ++op) {
          if (!reduce::can_reduce(DataType(type), ReduceOp(op))) continue;
          const bool varies = kind.spread != bench::Spread::Equal;
          for (const bool in_place : {false, true}) {
            // Calls with varying counts take eight lanes, which are slow threads on the fake.
            if (varies && in_place != ((type + op) % 2 == 0)) continue;
            calls.emplace_back(self,
                               bench::Case{kind, std::size_t(1 + random.below(70)), DataType(type),
                                           ReduceOp(op), random.below(3), in_place, random.next()});
            calls.back().issue(*self.gpu, self.a);
          }
        }
      }
      self.finish(self.a);
      for (const DeviceCall& call : calls) call.check();
      self.recycle();
    }
  });
}

TEST_CASE("counts from 0 to past the staging size, unaligned, in each kind of memory") {
  // Ranks need not agree on their pools, or on where their buffers are.
  const std::vector<int> pools =
      GENERATE(std::vector{64}, std::vector{64, 64}, std::vector{0, 1, 64});
  CAPTURE(pools);
  on_ranks(pools, [](Rank& self) {
    SeededRandom random(2), own(3 + self.rank);
    const std::pair<std::size_t, int> sizes[] = {
        {0, 0}, {0, 1}, {100'000, 1}, {kSlotBytes, 0}, {kSlotBytes, 1}, {3 * kSlotBytes, 5}};
    for (const bench::Kind kind : kinds_with_ragged()) {
      for (const auto& [bytes, extra] : sizes) {
        constexpr std::size_t kMisalignments[] = {0, 0, 0, 1, 4, 8};
        const bench::Case what = case_of(random, kind, bytes, extra, self.size);
        const auto memory = Memory(own.below(2) == 0 ? 0 : own.below(3));
        run_and_check(self, DeviceCall(self, what, memory, kMisalignments[own.below(6)]));
      }
    }
  });
}

TEST_CASE("a call with slices of the largest size") {
  on_ranks({64, 0}, [](Rank& self) {
    run_and_check(self, DeviceCall(self, {.count = (9 << 20) + 3, .in_place = true, .seed = 4}));
  });
}

TEST_CASE("a large call in pinned memory takes no staging") {
  // With a pool that is too small for the larger slices, any staging is logged.
  on_ranks({1, 1}, [](Rank& self) {
    const bench::Case what{.count = 3 << 20, .seed = 5};
    run_and_check(self, DeviceCall(self, what, Memory::Pinned));
    expect(self.log().empty(), "nothing is logged: " + self.log());
    run_and_check(self, DeviceCall(self, what, Memory::Device));
    expect_text(self.log(), "raise MESHCCL_CUDA_POOL");
  });
}

TEST_CASE("several streams, communicators and threads") {
  on_ranks(3, [](Rank& self) {
    CudaCommunicator second(self.host), third(self.host);
    const auto elsewhere = [&](CudaCommunicator& gpu, std::uint64_t seed) {
      return std::async(std::launch::async, [&self, &gpu, seed] {
        // This thread has no current context yet.
        gpu.enqueue(Call::barrier(), seed == 10 ? nullptr : self.b);
        CU(cuCtxSetCurrent(self.context));
        run_mixture(self, gpu, seed, seed % 20 == 0);
      });
    };
    auto one = elsewhere(second, 10), two = elsewhere(third, 20);
    run_mixture(self, *self.gpu, 30, true);
    self.host.barrier();
    one.get();
    two.get();
  });
}

TEST_CASE("a graph is replayed 1,000 times with fresh data, between eager calls") {
  on_ranks(2, [](Rank& self) {
    DeviceCall sum(self, {.count = 100}), gather(self, {{Collective::AllGather}, 9});
    DeviceCall eager(self, {.count = 100, .op = ReduceOp::Max});
    const Graph graph(self.a, [&] {
      sum.issue(*self.gpu, self.a);
      gather.issue(*self.gpu, self.a);
    });
    for (int replay = 0; replay < 1000; ++replay) {
      int seed = 3 * replay;
      for (DeviceCall* call : {&sum, &gather, &eager}) call->reseed(++seed);
      graph.launch(replay % 2 == 0 ? self.a : self.b);
      eager.issue(*self.gpu, replay % 3 == self.rank ? self.a : self.b);
      self.finish(self.a);
      self.finish(self.b);
      for (const DeviceCall* call : {&sum, &gather, &eager}) call->check();
    }
  });
}

TEST_CASE("every collective is replayed, small and large") {
  on_ranks(2, [](Rank& self) {
    SeededRandom random(6);
    for (const bench::Kind kind : bench::all_kinds()) {
      DeviceCall small(self, case_of(random, kind, 900, 0, 2));
      DeviceCall large(self, case_of(random, kind, kSlotBytes, 77, 2));
      const Graph graph(self.a, [&] {
        small.issue(*self.gpu, self.a);
        large.issue(*self.gpu, self.a);
      });
      for (int replay = 0; replay < 2; ++replay) {
        for (DeviceCall* call : {&small, &large}) call->reseed(random.next());
        graph.launch(self.b);
        self.finish(self.b);
        for (const DeviceCall* call : {&small, &large}) call->check();
      }
      self.recycle();
    }
  });
}

TEST_CASE("a scalar in device memory is read each time that the call runs") {
  on_ranks(2, [](Rank& self) {
    for (const std::size_t count : {std::size_t{5}, kSlotBytes / 2}) {
      const Buffer in = self.upload(values_of(self.rank, count)), scalar = self.upload<int>({0});
      const Buffer out = self.upload(std::vector<int>(count));
      const CudaCall call{self.gpu.get(), Call::all_reduce(in, out, ReduceOp::PreMulSum), self.a,
                          scalar.data};
      const Graph graph(self.a, [&] { CudaCommunicator::enqueue({&call, 1}); });
      for (const int factor : {2, -3}) {
        const int mine = factor + self.rank;
        self.copy(scalar.data, &mine, sizeof mine);
        graph.launch(self.a);
        self.finish(self.a);
        std::vector<int> expected = values_of(0, count), other = values_of(1, count);
        for (std::size_t i = 0; i < count; ++i) {
          expected[i] = expected[i] * factor + other[i] * (factor + 1);
        }
        expect(self.download<int>(out) == expected, "each rank's input is scaled");
      }
    }
  });
}

TEST_CASE("a small call is one launch, with no allocation, copy or wait in the driver", "[fake]") {
  on_ranks(1, [](Rank& self) {
    const Buffer data = self.upload(values_of(0, kSlotBytes / 4));
    FakeCudaCounts before, after;
    fake_cuda_counts(&before);
    self.gpu->enqueue(Call::all_reduce(data, data), self.a);
    fake_cuda_counts(&after);
    expect(after.launches == before.launches + 1, "one launch");
    expect(after.allocations == before.allocations && after.copies == before.copies &&
               after.synchronizations == before.synchronizations,
           "nothing else");
    self.finish(self.a);
  });
}

TEST_CASE("the pool is registered once for each job") {
  on_ranks(1, [](Rank& self) {
    cuda::Pool& pool = cuda::Gpu::current(0).pool();
    const int jobs[2] = {};
    const auto first = pool.register_with(self.host, &jobs[0]);
    const auto again = pool.register_with(self.host, &jobs[0]);
    const auto other = pool.register_with(self.host, &jobs[1]);
    expect(first.use_count() == 2 && other.use_count() == 1, "only one job's handles are shared");
  });
}

TEST_CASE("a communicator takes one allocation, which a later one reuses", "[fake]") {
  // No other test has a pool of this size, and so this context.
  on_ranks(std::vector{2}, [](Rank& self) {
    FakeCudaCounts before, after;
    fake_cuda_counts(&before);
    for (int round = 0; round < 3; ++round) {
      std::list<CudaCommunicator> many;
      for (int i = 0; i < 20; ++i) many.emplace_back(self.host).enqueue(Call::barrier(), self.a);
    }
    fake_cuda_counts(&after);
    expect(after.allocations == before.allocations + 20, "sixty in three rounds take twenty");
    expect(after.frees == before.frees, "none frees, which would wait for the others' kernels");
  });
}

}  // namespace
}  // namespace meshccl::cuda_test
