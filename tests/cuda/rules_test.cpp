// One test or more for each of the nine rules in docs/gpu.md.
#include <cstring>
#include <ctime>
#include <list>

#include "lib/cuda/gpu.hpp"
#include "tests/cuda/rig.hpp"

namespace meshccl::cuda_test {
namespace {

std::atomic<int> calls_by_other_threads = 0;
thread_local bool is_rank_thread = false;

TEST_CASE("rule 1: a graph owns its calls, and may outlive its communicator") {
  on_ranks(2, [](Rank& self) {
    DeviceCall captured(self, {.count = 50}), eager(self, {{Collective::AllGather}, 3});
    const auto capture = [&] { captured.issue(*self.gpu, self.a); };
    std::optional<Graph> brief(std::in_place, self.a, capture);
    const Graph graph(self.a, capture);
    expect(cuStreamQuery(self.a) == CUDA_SUCCESS, "capturing runs nothing");
    for (int i = 0; i < 5; ++i) eager.issue(*self.gpu, self.a);
    brief->launch(self.a);
    brief.reset();
    self.finish(self.a);
    captured.check();
    captured.reseed(1);
    graph.launch(self.a);
    self.gpu.reset();
    self.finish(self.a);
    captured.check();

    // The graph's calls now do nothing, and cannot be mistaken for those of a new communicator.
    self.gpu = std::make_unique<CudaCommunicator>(self.host);
    if (self.rank == 0) graph.launch(self.a);
    eager.reseed(2);
    eager.issue(*self.gpu, self.a);
    self.finish(self.a);
    eager.check();
  });
}

TEST_CASE("rule 2: each replay waits for its own result") {
  on_ranks(2, [](Rank& self) {
    DeviceCall call(self, {.count = 50});
    const Graph graph(self.a, [&] { call.issue(*self.gpu, self.a); });
    for (int replay = 0; replay < 3; ++replay) {
      call.reseed(replay);
      if (self.rank == 0) {
        graph.launch(self.a);
        expect(is_held(self.a), "the replay waits for the other rank");
      }
      self.meet();
      if (self.rank == 1) graph.launch(self.a);
      self.finish(self.a);
      call.check();
    }
  });
}

TEST_CASE("rule 3: calls finish while another thread is inside cuMemFree") {
  const bool is_fake = fake_cuda_on_call != nullptr;
  is_rank_thread = true;
  calls_by_other_threads = 0;
  if (is_fake) fake_cuda_on_call([](const char*) { calls_by_other_threads += !is_rank_thread; });
  on_ranks(2, [](Rank& self) {
    is_rank_thread = true;
    self.meet();
    calls_by_other_threads = 0;
    CUdeviceptr spare = 0;
    CU(cuMemAlloc(&spare, 1 << 20));
    const DeviceCall small(self, {.count = 50}), large(self, {.count = kSlotBytes});
    const DeviceCall pinned(self, {.count = kSlotBytes}, Memory::Pinned);
    // Rank 1 is ready first, since a real driver's lock may cover both ranks' contexts.
    const auto issue = [&] {
      for (const DeviceCall* call : {&small, &large, &pinned}) call->issue(*self.gpu, self.a);
    };
    if (self.rank == 0) {
      self.meet();
      issue();
      self.meet();
      CU(cuMemFree(spare));
    } else {
      const Gate gate(self.a);
      issue();
      self.meet();
      self.meet();
      std::this_thread::sleep_for(50ms);
    }
    self.finish(self.a);
    if (self.rank == 1) CU(cuMemFree(spare));
    for (const DeviceCall* call : {&small, &large, &pinned}) call->check();
  });
  if (is_fake) fake_cuda_on_call(nullptr);
  CHECK(calls_by_other_threads == 0);
}

TEST_CASE("rule 4: communicators come and go during another thread's global capture") {
  // No other test has a pool of this size, so this context has no spare memory to reuse.
  on_ranks(std::vector{3}, [](Rank& self) {
    CU(cuStreamBeginCapture(self.a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    auto other = std::async(std::launch::async, [&] {
      CU(cuCtxSetCurrent(self.context));
      for (int round = 0; round < 2; ++round) {
        CudaCommunicator second(self.host);
        second.enqueue(Call::barrier(), self.b);
        second.synchronize();
      }
    });
    other.wait();
    CUgraph graph = nullptr;
    CU(cuStreamEndCapture(self.a, &graph));
    CU(cuGraphDestroy(graph));
    other.get();
  });
}

TEST_CASE("rule 5: calls run in the order issued, and replays in the order launched") {
  on_ranks(2, [](Rank& self) {
    // The two have one size, so a swap would go unseen by the engine.
    DeviceCall first(self, {.count = 50}), second(self, {.count = 50});
    const Graph first_graph(self.a, [&] { first.issue(*self.gpu, self.a); });
    const Graph second_graph(self.a, [&] { second.issue(*self.gpu, self.a); });
    for (int replays = 0; replays < 4; ++replays) {
      first.reseed(2 * replays);
      second.reseed(2 * replays + 1);
      {
        std::optional<Gate> gate;
        if (self.rank == 0) gate.emplace(self.a);
        CUstream later = self.rank == 0 ? self.b : self.a;
        (replays & 1) != 0 ? first_graph.launch(self.a) : first.issue(*self.gpu, self.a);
        (replays & 2) != 0 ? second_graph.launch(later) : second.issue(*self.gpu, later);
        expect(!gate || is_held(later), "the second waits, in case " + std::to_string(replays));
      }
      self.finish(self.a);
      self.finish(self.b);
      first.check();
      second.check();
    }
  });
}

TEST_CASE("rule 5: calls on two streams of one capture keep their order") {
  on_ranks(2, [](Rank& self) {
    const DeviceCall first(self, {.count = 50, .seed = 1}), second(self, {.count = 50, .seed = 2});
    CUevent event = nullptr;
    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    const Graph graph(self.a, [&] {
      CUstream later = self.rank == 0 ? self.b : self.a;
      CU(cuEventRecord(event, self.a));
      CU(cuStreamWaitEvent(later, event, 0));
      const auto dawdle = [](void*) { std::this_thread::sleep_for(50ms); };
      if (self.rank == 0) CU(cuLaunchHostFunc(self.a, dawdle, nullptr));
      first.issue(*self.gpu, self.a);
      second.issue(*self.gpu, later);
      CU(cuEventRecord(event, later));
      CU(cuStreamWaitEvent(self.a, event, 0));
    });
    graph.launch(self.a);
    self.finish(self.a);
    first.check();
    second.check();
    CU(cuEventDestroy(event));
  });
}

TEST_CASE("rule 6: a failed call is logged, and holds its stream until the program acts") {
  const Setting hold("MESHCCL_CUDA_HOLD", "10m");
  on_ranks(3, [](Rank& self) {
    const Buffer data = self.upload(values_of(self.rank, 8 + self.rank % 2));
    const Graph graph(self.a, [&] { self.gpu->enqueue(Call::all_reduce(data, data), self.a); });
    self.meet();
    graph.launch(self.a);
    graph.launch(self.b);
    eventually("it is logged", [&] { return !self.log().empty(); });
    for (const char* text : {"holds its CUDA stream", "of 8 int32", "of 9 int32"}) {
      expect_text(self.log(), text);
    }
    expect(is_held(self.a) && is_held(self.b), "the streams are held");
    expect_error(ErrorCode::InvalidUsage, "disagree", [&] { self.gpu->synchronize(); });
    expect_error(ErrorCode::InvalidUsage, "disagree", [&] { self.host.check(); });
    expect_error(ErrorCode::InvalidUsage, "disagree",
                 [&] { self.gpu->enqueue(Call::barrier(), self.a); });
    if (self.rank == 0) std::thread([&] { self.gpu->abort(); }).join();
    if (self.rank == 1) self.gpu->abandon();
    if (self.rank == 2) self.gpu.reset();
    graph.launch(self.a);
    CU(cuStreamSynchronize(self.a));
    CU(cuStreamSynchronize(self.b));
  });
}

TEST_CASE("rule 6: if the program does nothing, its next CUDA call fails", "[traps]") {
  const Setting hold("MESHCCL_CUDA_HOLD", "100ms");
  const auto body = [](Rank& self) {
    if (self.rank == 1) return self.gpu->abort("it is a test");
    const Buffer data = self.upload(values_of(0, 8));
    self.gpu->enqueue(Call::all_reduce(data, data), self.a);
    expect(cuStreamSynchronize(self.a) == CUDA_ERROR_LAUNCH_FAILED, "the kernel traps");
    expect_text(self.log(), "rank 1 aborted the communicator: it is a test");
    expect_text(self.log(), "has not aborted the failed communicator in 0.1 s");
    expect_error(ErrorCode::InvalidUsage, "it is a test", [&] { self.gpu->synchronize(); });
  };
  on_ranks({0, 0}, body, true);
}

TEST_CASE("rule 6: giving up does not overtake a call that has finished") {
  on_ranks(1, [](Rank& self) {
    cuda::Gpu& gpu = cuda::Gpu::current(0);
    const cuda::Gpu::Lease station = gpu.lease_station();
    const Buffer out = self.upload<int>({0, 0});
    const int result = 42;
    std::memcpy(station->lanes.out_slot().host, &result, sizeof result);
    station->lanes.leave(1);
    station->lanes.end(cuda::kAbandon);
    for (cuda::Word call : {1, 2}) {
      cuda::Word lanes = station->lanes.memory().gpu, turn = station->turn;
      cuda::Copy first{};
      cuda::Copy last{cuda::Word(out.data) + 4 * (call - 1), station->lanes.out_slot().gpu, 4};
      void* arguments[] = {&lanes, &turn, &call, &first, &last};
      CU(cuLaunchKernel(gpu.courier(), 1, 1, 1, cuda::kThreadsPerLane, 1, 1, 0, self.a, arguments,
                        nullptr));
    }
    self.finish(self.a);
    expect(self.download<int>(out) == std::vector{42, 0}, "only the first has its result");
  });
}

TEST_CASE("rule 7: idle communicators sleep, and still notice a replay") {
  on_ranks(1, [](Rank& self) {
    std::list<CudaCommunicator> many;
    std::list<Graph> graphs;
    for (int i = 0; i < 5; ++i) {
      CudaCommunicator& gpu = many.emplace_back(self.host);
      graphs.emplace_back(self.a, [&] { gpu.enqueue(Call::barrier(), self.a); });
    }
    // A thread that spins or yields would use most of a core, even on a busy machine's share.
    eventually("the process uses under a tenth of a core", [] {
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(200ms);
      return std::clock() - before < CLOCKS_PER_SEC / 50;
    });
    for (const Graph& graph : graphs) graph.launch(self.a);
    self.finish(self.a);
  });
}

TEST_CASE("rule 8: reproducible sums have the same bits as from host memory, at every size") {
  const Setting reproducible("MESHCCL_REPRODUCIBLE", "1");
  on_ranks({0, 1, 64}, [](Rank& self) {
    SeededRandom random(self.rank + 1);
    // Three narrow floats of mixed sign and size, whose sum depends on order and rounding.
    std::vector<std::uint16_t> input(3 * kSlotBytes + 6);
    for (std::uint16_t& half : input) half = (random.next() & 0x87ff) | 0x3800;
    const Buffer device_in = self.upload(input), device_out = self.upload(input);
    for (const DataType type : {DataType::Float32, DataType::Bfloat16, DataType::Float16}) {
      for (const std::size_t bytes : {std::size_t{12}, std::size_t{60'000}, kSlotBytes / 12 * 12,
                                      kSlotBytes / 12 * 12 + 12, 2 * input.size()}) {
        const std::size_t count = bytes / size_of(type);
        const auto calls = [&](const void* in, void* out) {
          return std::array{
              Call::all_reduce({in, count, type}, {out, count, type}),
              Call::all_reduce({in, count, type}, {out, count, type}, ReduceOp::Avg),
              Call::reduce({in, count, type}, {out, count, type}, {ReduceOp::PreMulSum, 0.3}, 1),
              Call::reduce_scatter({in, count, type}, {out, count / 3, type})};
        };
        std::vector<std::uint16_t> expected(bytes / 2);
        for (int i = 0; i < 4; ++i) {
          self.host.run(calls(input.data(), expected.data())[i]);
          self.gpu->enqueue(calls(device_in.data, device_out.data)[i], self.a);
          self.finish(self.a);
          const auto got =
              self.download<std::uint16_t>({device_out.data, bytes / 2, DataType::Uint16});
          expect(std::memcmp(got.data(), expected.data(), bytes) == 0,
                 "the same bits in call " + std::to_string(i) + " of " + std::to_string(bytes));
        }
      }
    }
  });
}

TEST_CASE("rule 8: ranks with different counts all fail, and see both") {
  // The first pair has equal slices, and the others have one call that is not sliced.
  const auto counts =
      GENERATE(std::pair{262144, 327680}, std::pair{100, 327680}, std::pair{327680, 8});
  const bool sends = GENERATE(false, true);
  CAPTURE(counts.first, counts.second, sends);
  on_ranks(sends ? 2 : 3, [&](Rank& self) {
    const Buffer data(self.take(4 * 327680), self.rank == 1 ? counts.second : counts.first,
                      DataType::Int32);
    const Call transfer = self.rank == 0 ? Call::send(data, 1) : Call::receive(data, 0);
    self.gpu->enqueue(sends ? transfer : Call::all_reduce(data, data), self.a);
    const std::string message = expect_error(ErrorCode::InvalidUsage, "disagree", [&] {
      self.gpu->synchronize();
      // A small send has left before its receive is known.
      if (sends && self.rank == 0) eventually("it hears", [&] { return self.gpu->check(), false; });
    });
    for (const int count : {counts.first, counts.second}) {
      expect_text(message, "of " + std::to_string(count) + " int32");
    }
  });
}

TEST_CASE("rule 8: a rank that has yet to make the call sees both counts too") {
  on_ranks(3, [&](Rank& self) {
    const Buffer data(self.take(4 * 327680), self.rank == 1 ? 327680 : 100, DataType::Int32);
    if (self.rank != 0) self.gpu->enqueue(Call::all_reduce(data, data), self.a);
    const std::string message = expect_error(ErrorCode::InvalidUsage, "disagree", [&] {
      eventually("it hears", [&] { return self.gpu->check(), false; });
    });
    expect_text(message, "of 100 int32");
    expect_text(message, "of 327680 int32");
  });
}

TEST_CASE("rule 9: a communicator finishes while another holds the whole pool") {
  on_ranks({1, 1}, [](Rank& self) {
    CudaCommunicator second(self.host, [](LogLevel, const std::string&) {});
    const DeviceCall calls[] = {{self, {.count = 1 << 19, .seed = 1}},
                                {self, {.count = 1 << 19, .seed = 2}}};
    CudaCommunicator* const both[] = {self.gpu.get(), &second};
    calls[self.rank].issue(*both[self.rank], self.a);
    eventually("the pool is full",
               [] { return cuda::Gpu::current(0).pool().take(512 << 10).host == nullptr; });
    self.meet();
    calls[self.next].issue(*both[self.next], self.b);
    self.finish(self.a);
    self.finish(self.b);
    for (const DeviceCall& call : calls) call.check();
  });
}

}  // namespace
}  // namespace meshccl::cuda_test
