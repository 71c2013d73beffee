// Sends and receives, and groups of calls.
#include <meshccl/meshccl.h>

#include "tests/cuda/rig.hpp"

namespace meshccl::cuda_test {
namespace {

constexpr std::size_t kLarge = kSlotBytes / 2 + 3;  // In elements of int: four slices.

TEST_CASE("one group has many sends to every rank, this one included") {
  on_ranks({0, 1, 64}, [](Rank& self) {
    const std::size_t counts[] = {0, 1, kLarge, 300, 0, kSlotBytes / 4, 17, 17, kLarge};
    std::vector<CudaCall> sends, receives;
    for (int peer = 0; peer < self.size; ++peer) {
      for (int i = 0; i < int(std::size(counts)); ++i) {
        const Buffer in = self.upload(values_of(self.rank, counts[i], 10 * peer + i));
        const Buffer out = self.upload(std::vector<int>(counts[i]));
        sends.push_back({self.gpu.get(), Call::send(in, peer, i % 2), self.a});
        receives.push_back({self.gpu.get(), Call::receive(out, peer, i % 2), self.a});
      }
    }
    std::vector<CudaCall> group = self.rank == 1 ? receives : sends;
    for (const CudaCall& member : self.rank == 1 ? sends : receives) group.push_back(member);
    CudaCommunicator::enqueue(group);
    self.finish(self.a);
    for (std::size_t n = 0; n < receives.size(); ++n) {
      const Call& call = receives[n].call;
      const int salt = 10 * self.rank + int(n % std::size(counts));
      expect(self.download<int>(call.output) == values_of(call.peer, call.output.count, salt),
             "receive " + std::to_string(n) + " has its message");
    }
  });
}

TEST_CASE("a lone send meets a grouped receive, and the other way round") {
  on_ranks(2, [](Rank& self) {
    for (const std::size_t count : {std::size_t{0}, std::size_t{9}, kSlotBytes / 4, kLarge}) {
      const Buffer in = self.upload(values_of(self.rank, count));
      const Buffer out = self.upload(std::vector<int>(count));
      const CudaCall both[] = {{self.gpu.get(), Call::send(in, self.next), self.a},
                               {self.gpu.get(), Call::receive(out, self.next), self.a}};
      if (self.rank == 0) {
        CudaCommunicator::enqueue(both);
      } else {
        for (const CudaCall& member : both) self.gpu->enqueue(member.call, self.a);
      }
      self.finish(self.a);
      expect(self.download<int>(out) == values_of(self.next, count), "the message arrives");
    }
  });
}

TEST_CASE("an all-to-all, and a send with a receive, may be in place") {
  on_ranks({0, 1, 64}, [](Rank& self) {
    for (const std::size_t count : {std::size_t{5}, 2 * kLarge}) {
      const Buffer ring = self.upload(values_of(self.rank, count));
      const CudaCall shift[] = {{self.gpu.get(), Call::receive(ring, self.previous), self.a},
                                {self.gpu.get(), Call::send(ring, self.next), self.a}};
      const Buffer table = self.upload(values_of(self.rank, 3 * count));
      CudaCommunicator::enqueue(shift);
      self.gpu->enqueue(Call::all_to_all(table, table), self.a);
      self.finish(self.a);
      expect(self.download<int>(ring) == values_of(self.previous, count), "the ring has turned");
      std::vector<int> expected;
      for (int from = 0; from < 3; ++from) {
        const std::vector<int> row = values_of(from, 3 * count);
        expected.insert(expected.end(), &row[self.rank * count], &row[self.rank * count] + count);
      }
      expect(self.download<int>(table) == expected, "the table is transposed");
    }
  });
}

TEST_CASE("a receive in place waits until a late send has read the buffer") {
  on_ranks(2, [](Rank& self) {
    for (const std::size_t count : {std::size_t{5}, kLarge}) {
      const Buffer data = self.upload(values_of(self.rank, count));
      const Buffer first = self.upload(values_of(0, kLarge));
      const Buffer out = self.upload(std::vector<int>(count));
      if (self.rank == 0) {
        const CudaCall group[] = {{self.gpu.get(), Call::send(first, 1), self.a},
                                  {self.gpu.get(), Call::send(data, 1), self.a},
                                  {self.gpu.get(), Call::receive(data, 1), self.a}};
        CudaCommunicator::enqueue(group);
      } else {
        for (const Call& call :
             {Call::send(data, 0), Call::receive(first, 0), Call::receive(out, 0)}) {
          self.gpu->enqueue(call, self.a);
        }
      }
      self.finish(self.a);
      expect(self.download<int>(self.rank == 0 ? data : out) == values_of(self.next, count),
             "each has the other's data");
    }
  });
}

TEST_CASE("members of a group that share a buffer take effect in order") {
  on_ranks(2, [](Rank& self) {
    const Buffer data = self.upload(values_of(self.rank, kLarge));
    const Buffer out = self.upload(std::vector<int>(kLarge));
    const CudaCall group[] = {{self.gpu.get(), Call::broadcast(data, data, 1), self.a},
                              {self.gpu.get(), Call::all_reduce(data, data), self.a},
                              {self.gpu.get(), Call::send(data, self.next), self.a},
                              {self.gpu.get(), Call::receive(out, self.next), self.a}};
    CudaCommunicator::enqueue(group);
    self.finish(self.a);
    std::vector<int> expected = values_of(1, kLarge);
    for (int& value : expected) value *= 2;
    expect(self.download<int>(out) == expected, "the sum of the broadcast is sent");
  });
}

TEST_CASE("a receive takes a shorter message from any rank, and says which") {
  on_ranks(3, [](Rank& self) {
    const std::size_t counts[] = {0, 6, kLarge};
    if (self.rank != 0) {
      self.gpu->enqueue(Call::send(self.upload(values_of(self.rank, counts[self.rank])), 0, 7),
                        self.a);
      return self.finish(self.a);
    }
    CudaCall::Received received[2];
    std::vector<CudaCall> group;
    for (CudaCall::Received& each : received) {
      const Buffer out = self.upload(std::vector<int>(kLarge + 9, -1));
      group.push_back({self.gpu.get(), Call::receive_at_most(out, CudaCall::kAnySource, 7), self.a,
                       nullptr, &each});
    }
    CudaCommunicator::enqueue(group);
    self.finish(self.a);
    expect(received[0].source * received[1].source == 2, "one is from rank 1, and one from 2");
    for (int i = 0; i < 2; ++i) {
      expect(received[i].count == counts[received[i].source], "the count is the sender's");
      std::vector<int> expected = values_of(received[i].source, received[i].count);
      expected.resize(kLarge + 9, -1);
      expect(self.download<int>(group[i].call.output) == expected, "the rest is untouched");
    }
  });
}

TEST_CASE("a group spans streams and communicators, directly and in a graph") {
  on_ranks(2, [](Rank& self) {
    CudaCommunicator second(self.host);
    CUevent event = nullptr;
    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    const Buffer in = self.upload(std::vector<int>(kLarge)),
                 out = self.upload(std::vector<int>(kLarge));
    auto* mirror = reinterpret_cast<int*>(self.take(4 * kLarge, Memory::Pinned));
    const auto copy = [](const void* to, const void* from, CUstream stream) {
      CU(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), 4 * kLarge, stream));
    };
    // Each rank's send is on the communicator that the other names second, and the input and the
    // output are each used on the stream of the other call.
    CudaCommunicator* const both[] = {self.gpu.get(), &second};
    const CudaCall group[] = {{both[self.rank], Call::send(in, self.next), self.a},
                              {both[self.next], Call::receive(out, self.next), self.b}};
    const auto issue = [&] {
      CU(cuEventRecord(event, self.a));
      CU(cuStreamWaitEvent(self.b, event, 0));
      copy(in.data, mirror, self.b);
      CudaCommunicator::enqueue(group);
      copy(mirror, out.data, self.b);
      CU(cuEventRecord(event, self.b));
      CU(cuStreamWaitEvent(self.a, event, 0));
    };
    const Graph graph(self.a, issue);
    for (int round = 0; round < 6; ++round) {
      std::copy_n(values_of(self.rank, kLarge, round).data(), kLarge, mirror);
      round % 2 == 0 ? issue() : graph.launch(self.a);
      self.finish(self.a);
      expect(std::vector(mirror, mirror + kLarge) == values_of(self.next, kLarge, round),
             "the data crosses in round " + std::to_string(round));
    }
    const Graph spoilt(self.a, [&] {
      expect_error(ErrorCode::InvalidArgument, "all be in one capture, or in none",
                   [&] { CudaCommunicator::enqueue(group); });
    });
    CU(cuEventDestroy(event));
  });
}

TEST_CASE("the C API puts a group on a stream") {
  on_ranks(2, [](Rank& self) {
    const auto ok = [](meshcclResult_t result) {
      expect(result == meshcclSuccess, meshcclGetLastError(nullptr));
    };
    meshcclUniqueId id = {};
    if (self.rank == 0) ok(meshcclGetUniqueId(&id));
    self.host.broadcast({&id, sizeof id, DataType::Uint8}, {&id, sizeof id, DataType::Uint8}, 0);
    meshcclComm_t comm = nullptr, alone = nullptr;
    ok(meshcclCommInitRank(&comm, 2, id, self.rank));
    const Buffer data = self.upload<int>({self.rank + 1, 10});
    const auto sum = [&](std::size_t count) {
      ok(meshcclGroupStart());
      ok(meshcclAllReduce(data.data, data.data, count, meshcclInt32, meshcclSum, comm));
      return meshcclGroupEndOnStream(self.a);
    };
    {
      // The first call sets the communicator up, and may do so in a capture.
      const Graph graph(self.a, [&] { ok(sum(2)); });
      ok(sum(2));
      graph.launch(self.b);
      ok(meshcclCommFinalize(comm));
      expect(self.download<int>(data) == std::vector{6, 40}, "both calls have run");
    }

    ok(meshcclGroupStart());
    expect(sum(2) == meshcclInvalidUsage, "an inner group is refused");
    expect(meshcclGroupEnd() == meshcclInvalidUsage, "and spoils the outer one");

    ok(sum(1 + self.rank));
    meshcclResult_t error = meshcclSuccess;
    eventually("the mismatch shows", [&] {
      ok(meshcclCommGetAsyncError(comm, &error));
      return error == meshcclInvalidUsage;
    });
    expect(is_held(self.a), "the stream is held");
    ok(meshcclCommShrink(comm, &self.next, 1, &alone, nullptr, MESHCCL_SHRINK_DEFAULT));
    self.finish(self.a);
    ok(meshcclCommDestroy(alone));
    ok(meshcclCommAbort(comm));
  });
}

TEST_CASE("two open captures may each hold a group over the same communicators") {
  on_ranks(2, [](Rank& self) {
    CudaCommunicator other(self.host);
    const std::vector<int> zeros(8);
    std::array<Buffer, 4> results;
    for (Buffer& result : results) result = self.upload(zeros);
    const Buffer mine = self.upload(values_of(self.rank, zeros.size()));
    const auto enqueue = [&](CUstream stream, std::size_t first) {
      const CudaCall group[] = {{self.gpu.get(), Call::broadcast(mine, results[first], 1), stream},
                                {&other, Call::broadcast(mine, results[first + 1], 1), stream}};
      CudaCommunicator::enqueue(group);
    };
    std::optional<Graph> inner;
    const Graph outer(self.a, [&] {
      enqueue(self.a, 0);
      inner.emplace(self.b, [&] { enqueue(self.b, 2); });
    });
    outer.launch(self.a);
    inner->launch(self.a);
    self.finish(self.a);
    for (const Buffer& result : results) {
      expect(self.download<int>(result) == values_of(1, zeros.size()), "each member has run");
    }
  });
}

}  // namespace
}  // namespace meshccl::cuda_test
