// Wrong input, and the ways in which calls end early.
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda/rig.hpp"

namespace meshccl::cuda_test {
namespace {

TEST_CASE("wrong input is refused, and the communicator still works") {
  on_ranks(2, [](Rank& self) {
    const auto refused = [&](const std::string& text, const std::vector<Call>& calls) {
      std::vector<CudaCall> group;
      group.reserve(calls.size());
      for (const Call& call : calls) group.push_back({self.gpu.get(), call, self.a});
      expect_error(ErrorCode::InvalidArgument, text, [&] { CudaCommunicator::enqueue(group); });
    };
    const Buffer data = self.upload(values_of(self.rank, 8));
    const Buffer half(data.data, 4, data.type),
        shifted(static_cast<int*>(data.data) + 1, 4, data.type);
    int reaches_all = 0;
    CU(cuDeviceGetAttribute(&reaches_all, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0));
    if (reaches_all == 0) {
      std::vector<int> pageable(8);
      refused("cannot reach all 32 bytes of the input", {Call::all_reduce(pageable, data)});
      refused("cannot reach all 32 bytes of the output",
              {Call::barrier(), Call::all_reduce(data, pageable)});
      const Buffer endless(data.data, std::size_t{1} << 39, data.type);
      refused("cannot reach all", {Call::all_reduce(endless, endless)});
    }
    refused("is null", {Call::all_reduce({nullptr, 8, data.type}, data)});
    refused("the root is 2", {Call::broadcast(data, data, 2)});
    refused("the peer is -1", {Call::send(data, CudaCall::kAnySource)});
    refused("overlap", {Call::all_reduce(half, shifted)});
    refused("overlap", {Call::send(half, self.next), Call::receive(shifted, self.next)});
    refused("must be in one group", {Call::send(data, self.rank)});
    refused("make the two match", {Call::send(data, self.rank), Call::receive(half, self.rank)});
    const CudaCall orphan{};
    expect_error(ErrorCode::InvalidArgument, "no communicator", [&] {
      CudaCommunicator::enqueue({&orphan, 1});
    });
    std::async(std::launch::async, [&] {
      expect_error(ErrorCode::InvalidArgument, "no CUDA context",
                   [&] { const CudaCommunicator none(self.host); });
    }).get();

    const DeviceCall call(self, {.count = 8});
    call.issue(*self.gpu, self.a);
    self.finish(self.a);
    call.check();
  });
}

TEST_CASE("a GPU that reaches pageable memory is still given no wild pointer", "[fake]") {
  // The rig gives a Spark's GPU to a rank with this pool.
  on_ranks(std::vector{1}, [](Rank& self) {
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    auto* const pages = static_cast<std::byte*>(
        ::mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ::mprotect(pages + page, page, PROT_NONE);
    const Buffer within(pages, page, DataType::Uint8), beyond(pages, page + 1, DataType::Uint8);
    expect_error(ErrorCode::InvalidArgument, "cannot reach all",
                 [&] { self.gpu->enqueue(Call::all_reduce(beyond, beyond), self.a); });
    self.gpu->enqueue(Call::all_reduce(within, within), self.a);
    self.finish(self.a);
    ::munmap(pages, 2 * page);
  });
}

TEST_CASE("a scalar that a double would round fails its call") {
  on_ranks(1, [](Rank& self) {
    const Buffer data = self.upload<std::int64_t>({3});
    const Buffer scalar = self.upload<std::int64_t>({(std::int64_t{1} << 53) + 1});
    const CudaCall call{self.gpu.get(), Call::all_reduce(data, data, ReduceOp::PreMulSum), self.a,
                        scalar.data};
    CudaCommunicator::enqueue({&call, 1});
    eventually("it is logged", [&] { return !self.log().empty(); });
    expect_text(self.log(), "below 2^53");
  });
}

TEST_CASE("an abort from another thread frees every waiting kernel") {
  const std::size_t count = GENERATE(std::size_t{8}, kSlotBytes);
  on_ranks(2, [&](Rank& self) {
    if (self.rank == 0) {
      const Buffer data(self.take(4 * count), count, DataType::Int32);
      const Graph graph(self.a, [&] { self.gpu->enqueue(Call::all_reduce(data, data), self.a); });
      for (int i = 0; i < 10; ++i) {
        graph.launch(self.a);
        self.gpu->enqueue(Call::receive(data, 1), self.b);
      }
      expect(is_held(self.a), "the calls wait");
      auto aborter = std::async(std::launch::async, [&] { self.gpu->abort("enough"); });
      expect_error(ErrorCode::InvalidUsage, "enough", [&] { self.gpu->synchronize(); });
      CU(cuStreamSynchronize(self.b));
      expect(self.log().empty(), "the program's own abort is not logged: " + self.log());
    }
    expect_error(ErrorCode::InvalidUsage, "rank 0 aborted the communicator: enough",
                 [&] { eventually("it hears", [&] { return self.gpu->check(), false; }); });

    // The same ranks go on, in the memory of the communicator that was given up.
    const int all[] = {0, 1};
    self.gpu.reset();
    Communicator again = self.host.subgroup(all);
    CudaCommunicator gpu(again);
    const DeviceCall call(self, {.count = count});
    call.issue(gpu, self.a);
    gpu.synchronize();
    self.finish(self.a);
    call.check();
  });
}

TEST_CASE("a rank that abandons after its last call does not fail a slower one") {
  on_ranks(2, [](Rank& self) {
    const Buffer data = self.upload(values_of(self.rank, 8));
    if (self.rank == 0) {
      self.gpu->enqueue(Call::send(data, 1), self.a);
      self.gpu->synchronize();
      self.gpu->abandon();
    }
    self.host.barrier();
    if (self.rank == 0) return;
    self.gpu->enqueue(Call::receive(data, 0), self.a);
    self.finish(self.a);
    expect(self.download<int>(data) == values_of(0, 8), "the message arrives");
  });
}

TEST_CASE("a call ends when another rank aborts the host communicator, or leaves") {
  const bool aborts = GENERATE(false, true);
  on_ranks(2, [&](Rank& self) {
    if (self.rank == 1) return aborts ? self.host.abort("on the host") : self.gpu.reset();
    self.gpu->enqueue(Call::barrier(), self.a);
    const std::string cause = aborts ? "on the host" : "destroyed its communicator";
    eventually("it is logged", [&] { return !self.log().empty(); });
    expect_text(self.log(), cause);
    expect_error(aborts ? ErrorCode::InvalidUsage : ErrorCode::Remote, cause,
                 [&] { self.gpu->synchronize(); });
  });
}

TEST_CASE("a call that nobody joins times out, and says who is missing") {
  const bool from_any = GENERATE(false, true);
  on_ranks(2, [&](Rank& self) {
    if (self.rank == 1) return;
    const Buffer data(self.take(4 * kSlotBytes), kSlotBytes, DataType::Int32);
    self.gpu->set_timeout(300ms);
    self.gpu->enqueue(
        from_any ? Call::receive(data, CudaCall::kAnySource, 5) : Call::all_reduce(data, data),
        self.a);
    eventually("it is logged", [&] { return !self.log().empty(); });
    expect_error(ErrorCode::Timeout, from_any ? "no rank sent it a message with tag 5" : "rank 1",
                 [&] { self.gpu->synchronize(); });
  });
}

TEST_CASE("ranks that disagree on one block of varying counts both fail") {
  on_ranks(2, [](Rank& self) {
    const std::size_t counts[] = {kSlotBytes, kSlotBytes + std::size_t(self.rank)};
    const Buffer in(self.take(4 * counts[self.rank]), counts[self.rank], DataType::Int32);
    const Buffer out(self.take(4 * (counts[0] + counts[1])), counts[0] + counts[1],
                     DataType::Int32);
    self.gpu->enqueue(Call::all_gather_v(in, out, {counts}), self.a);
    expect_error(ErrorCode::InvalidUsage, "disagree", [&] { self.gpu->synchronize(); });
  });
}

}  // namespace
}  // namespace meshccl::cuda_test
