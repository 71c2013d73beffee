// Three ranks in one process. Within a group, one thread can make the calls of them all.
#include <meshccl/meshccl.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/support/catch.hpp"

namespace {

constexpr int kRanks = 3;
using Ints = std::vector<int>;
using PerRank = std::array<Ints, kRanks>;

void must(meshcclResult_t result) {
  if (result != meshcclSuccess) FAIL(meshcclGetLastError(nullptr));
}

void refused(meshcclResult_t result, const char* cause,
             meshcclResult_t code = meshcclInvalidArgument) {
  CHECK(result == code);
  CHECK_THAT(meshcclGetLastError(nullptr), has_text(cause));
}

/// Rank r gets 100 r, 100 r + 1, ...
PerRank numbered(std::size_t count) {
  PerRank all;
  for (int rank = 0; rank < kRanks; ++rank) {
    all[rank].resize(count);
    std::iota(all[rank].begin(), all[rank].end(), 100 * rank);
  }
  return all;
}

PerRank blank(std::size_t count) { return {Ints(count, -1), Ints(count, -1), Ints(count, -1)}; }

struct World {
  explicit World(const meshcclConfig_t* config = nullptr) {
    meshcclUniqueId id;
    must(meshcclGetUniqueId(&id));
    together([&](int rank) {
      return config == nullptr ? meshcclCommInitRank(&comms[rank], kRanks, id, rank)
                               : meshcclCommInitRankConfig(&comms[rank], kRanks, id, rank, config);
    });
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() {
    meshcclGroupStart();
    for (meshcclComm_t comm : comms) meshcclCommDestroy(comm);
    meshcclGroupEnd();
  }

  static meshcclResult_t try_together(const std::function<meshcclResult_t(int)>& call) {
    must(meshcclGroupStart());
    for (int rank = 0; rank < kRanks; ++rank) CHECK(call(rank) == meshcclSuccess);
    return meshcclGroupEnd();
  }
  static void together(const std::function<meshcclResult_t(int)>& call) {
    must(try_together(call));
  }

  std::array<meshcclComm_t, kRanks> comms{};
};

}  // namespace

TEST_CASE_METHOD(World, "each collective takes NCCL's arguments") {
  PerRank in = numbered(6), out = blank(6);
  const auto run = [&](auto call, auto... rest) {
    out = blank(6);
    together([&](int r) {
      return call(in[r].data(), out[r].data(), 2, meshcclInt32, rest..., comms[r]);
    });
  };
  run(meshcclAllReduce, meshcclSum);
  CHECK(out[1] == Ints{300, 303, -1, -1, -1, -1});
  run(meshcclReduce, meshcclAvg, 2);
  CHECK(out[2] == Ints{100, 101, -1, -1, -1, -1});
  CHECK(out[0] == Ints(6, -1));
  run(meshcclBroadcast, 1);
  CHECK(out[2] == Ints{100, 101, -1, -1, -1, -1});
  run(meshcclAllGather);
  CHECK(out[0] == Ints{0, 1, 100, 101, 200, 201});
  run(meshcclReduceScatter, meshcclMax);
  CHECK(out[1] == Ints{202, 203, -1, -1, -1, -1});
  run(meshcclGather, 1);
  CHECK(out[1] == Ints{0, 1, 100, 101, 200, 201});
  run(meshcclScatter, 1);
  CHECK(out[2] == Ints{104, 105, -1, -1, -1, -1});
  run(meshcclAlltoAll);
  CHECK(out[1] == Ints{2, 3, 102, 103, 202, 203});
  run(meshcclAllReduce, meshcclBitXor);
  CHECK(out[0][1] == (1 ^ 101 ^ 201));
  together([&](int r) { return meshcclBcast(in[r].data(), 6, meshcclInt, 2, comms[r]); });
  CHECK(in[0] == numbered(6)[2]);
  together([&](int r) { return meshcclBarrier(comms[r]); });
}

TEST_CASE_METHOD(World, "variable counts follow their displacements") {
  const PerRank in = numbered(6);
  const std::size_t counts[] = {1, 0, 3}, places[] = {5, 0, 1};
  PerRank out = blank(6);
  together([&](int r) {
    // A group copies the arrays, which are gone by the time that it runs.
    const std::vector<std::size_t> passing(counts, counts + kRanks);
    return meshcclAllGatherv(in[r].data(), counts[r], out[r].data(), passing.data(), places,
                             meshcclInt32, comms[r]);
  });
  CHECK(out[1] == Ints{-1, 200, 201, 202, -1, 0});

  out = blank(4);
  together([&](int r) {
    return meshcclGatherv(in[r].data(), counts[r], r == 1 ? out[r].data() : nullptr,
                          r == 1 ? counts : nullptr, nullptr, meshcclInt32, 1, comms[r]);
  });
  CHECK(out[1] == Ints{0, 200, 201, 202});

  out = blank(3);
  together([&](int r) {
    return meshcclScatterv(r == 1 ? in[r].data() : nullptr, r == 1 ? counts : nullptr, places,
                           out[r].data(), counts[r], meshcclInt32, 1, comms[r]);
  });
  CHECK(out == PerRank{{{105, -1, -1}, {-1, -1, -1}, {101, 102, 103}}});

  together([&](int r) {
    return meshcclReduceScatterv(in[r].data(), out[r].data(), counts, meshcclInt32, meshcclSum,
                                 comms[r]);
  });
  CHECK(out == PerRank{{{300, -1, -1}, {-1, -1, -1}, {303, 306, 309}}});

  out = blank(9);
  together([&](int r) {
    const std::size_t received[] = {counts[r], counts[r], counts[r]};
    return meshcclAlltoAllv(in[r].data(), counts, places, out[r].data(), received, nullptr,
                            meshcclInt32, comms[r]);
  });
  CHECK(out[2] == Ints{1, 2, 3, 101, 102, 103, 201, 202, 203});
}

TEST_CASE_METHOD(World, "threads block in calls, and grouped exchanges cannot deadlock") {
  constexpr std::size_t kCount = 300'000;
  const PerRank in = numbered(kCount);
  PerRank out = blank(kCount);
  std::array<int, kRanks> failures{}, sums{};
  std::vector<std::thread> threads;
  threads.reserve(kRanks);
  for (int r = 0; r < kRanks; ++r) {
    threads.emplace_back([&, r] {
      for (const meshcclResult_t result :
           {meshcclGroupStart(), meshcclGroupStart(),
            meshcclSend(in[r].data(), kCount, meshcclInt32, (r + 1) % kRanks, comms[r]),
            meshcclGroupEnd(),
            meshcclRecv(out[r].data(), kCount, meshcclInt32, (r + 2) % kRanks, comms[r]),
            meshcclGroupEnd(),
            meshcclAllReduce(&r, &sums[r], 1, meshcclInt32, meshcclSum, comms[r])}) {
        failures[r] += result != meshcclSuccess;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(failures == std::array{0, 0, 0});
  CHECK(sums == std::array{3, 3, 3});
  CHECK((out == PerRank{in[2], in[0], in[1]}));

  int count = 0;
  std::array<meshcclLink_t, 2> links{};
  must(meshcclCommGetLinks(comms[0], nullptr, 0, &count));
  REQUIRE(count == 2);
  must(meshcclCommGetLinks(comms[0], links.data(), 2, &count));
  CHECK(links[0].peer + links[1].peer == 3);
  CHECK(std::string(links[0].transport) == "shm");
  CHECK(links[0].bytesSent + links[1].bytesSent > 4 * kCount);
}

TEST_CASE_METHOD(World, "a premultiplied sum uses each rank's own scalar") {
  const std::uint16_t bf16_scalars[] = {0x3f00, 0x4000, 0xbf80};        // 0.5, 2, -1
  std::array<std::uint16_t, kRanks> values = {0x4080, 0x4040, 0x3f80};  // 4, 3, 1
  std::array<meshcclRedOp_t, kRanks> ops{};
  together([&](int r) {
    must(meshcclRedOpCreatePreMulSum(&ops[r], &bf16_scalars[r], meshcclBfloat16,
                                     meshcclScalarHostImmediate, comms[r]));
    return meshcclAllReduce(&values[r], &values[r], 1, meshcclBfloat16, ops[r], comms[r]);
  });
  CHECK(values[1] == 0x40e0);  // 7

  refused(meshcclAllReduce(&values, &values, 1, meshcclHalf, ops[0], comms[0]), "another datatype");
  must(meshcclRedOpDestroy(ops[0], comms[0]));
  refused(meshcclAllReduce(&values, &values, 1, meshcclBfloat16, ops[0], comms[0]), "destroyed");
  refused(meshcclRedOpDestroy(meshcclSum, comms[0]), "was not made");
  refused(meshcclRedOpCreatePreMulSum(&ops[0], &values, meshcclHalf, meshcclScalarDevice, comms[0]),
          "host memory");
  const std::int64_t huge = (1LL << 53) + 1;
  refused(meshcclRedOpCreatePreMulSum(&ops[0], &huge, meshcclInt64, meshcclScalarHostImmediate,
                                      comms[0]),
          "2^53");
}

TEST_CASE_METHOD(World, "split orders by key, and shrink goes on after an abort") {
  std::array<meshcclComm_t, kRanks> parts{};
  together([&](int r) {
    return meshcclCommSplit(comms[r], r == 1 ? MESHCCL_SPLIT_NOCOLOR : 4, -r, &parts[r], nullptr);
  });
  int rank = -1, size = -1;
  CHECK(parts[1] == nullptr);
  must(meshcclCommUserRank(parts[2], &rank));
  must(meshcclCommCount(parts[2], &size));
  CHECK((rank == 0 && size == 2));
  for (meshcclComm_t part : parts) must(meshcclCommDestroy(part));

  meshcclResult_t blocked = meshcclSuccess, state = meshcclSuccess;
  std::thread waiter([&] { blocked = meshcclBarrier(comms[0]); });
  must(meshcclCommAbort(std::exchange(comms[2], nullptr)));
  waiter.join();
  CHECK(blocked == meshcclInvalidUsage);
  must(meshcclCommGetAsyncError(comms[0], &state));
  refused(state, "rank 2 aborted", meshcclInvalidUsage);
  CHECK(meshcclCommFinalize(comms[0]) == meshcclInvalidUsage);
  must(meshcclCommGetFailedRanks(comms[0], nullptr, 0, &size));
  CHECK(size == 0);

  const int excluded = 2;
  std::array values = {5, 7};
  for (const int r : {0, 1}) {
    must(meshcclCommShrink(comms[r], &excluded, 1, &parts[r], nullptr, MESHCCL_SHRINK_ABORT));
  }
  together([&](int r) {
    return r == 2
               ? meshcclSuccess
               : meshcclAllReduce(&values[r], &values[r], 1, meshcclInt32, meshcclProd, parts[r]);
  });
  CHECK(values == std::array{35, 35});
  for (const int r : {0, 1}) must(meshcclCommDestroy(parts[r]));
}

TEST_CASE_METHOD(World, "a shrink to the living keeps those that are still there, in order") {
  must(meshcclCommAbort(std::exchange(comms[1], nullptr)));
  std::array<meshcclComm_t, kRanks> living{};
  together([&](int r) {
    return r == 1 ? meshcclSuccess : meshcclCommShrinkToLiving(comms[r], &living[r], nullptr);
  });
  const PerRank mine = numbered(1);
  PerRank all = blank(2);
  together([&](int r) {
    return r == 1 ? meshcclSuccess
                  : meshcclAllGather(mine[r].data(), all[r].data(), 1, meshcclInt32, living[r]);
  });
  for (const int r : {0, 2}) {
    CHECK(all[r] == Ints{0, 200});
    must(meshcclCommDestroy(living[r]));
  }
}

TEST_CASE_METHOD(World, "a config sets the timeout") {
  meshcclConfig_t config = MESHCCL_CONFIG_INITIALIZER;
  config.timeoutMs = 50;
  std::array<meshcclComm_t, kRanks> copies{};
  together([&](int r) { return meshcclCommSplit(comms[r], 0, 0, &copies[r], &config); });
  refused(meshcclBarrier(copies[0]), "timed out", meshcclTimeout);
  for (meshcclComm_t copy : copies) must(meshcclCommDestroy(copy));
}

TEST_CASE_METHOD(World, "bad arguments are named, and leave the communicator working") {
  meshcclComm_t comm = comms[0];
  Ints data(8);
  const std::size_t vast[] = {SIZE_MAX, 2, 0};
  refused(meshcclBarrier(nullptr), "meshcclBarrier: comm is NULL");
  refused(meshcclCommCount(comm, nullptr), "count is NULL");
  refused(meshcclBcast(data.data(), 1, static_cast<meshcclDataType_t>(256), 0, comm),
          "datatype 256");
  refused(meshcclAllReduce(data.data(), data.data(), 1, meshcclInt, meshcclNumOps, comm),
          "operator 8");
  refused(meshcclAllReduce(nullptr, data.data(), 1, meshcclInt, meshcclSum, comm), "null");
  refused(meshcclAllReduce(data.data(), &data[1], 4, meshcclInt, meshcclSum, comm), "overlap");
  refused(meshcclBcast(data.data(), 1, meshcclInt, kRanks, comm), "root");
  refused(meshcclAllGather(data.data(), data.data(), SIZE_MAX / 2, meshcclInt, comm),
          "more than memory");
  refused(meshcclAllGatherv(data.data(), 1, data.data(), nullptr, nullptr, meshcclInt, comm),
          "counts is NULL");
  refused(meshcclAllGatherv(data.data(), 1, data.data(), vast, nullptr, meshcclInt, comm),
          "past the end");
  refused(meshcclGroupEnd(), "no group open", meshcclInvalidUsage);

  must(meshcclGroupStart());
  must(meshcclBarrier(comm));
  refused(meshcclBarrier(nullptr), "comm is NULL");
  refused(meshcclGroupEnd(), "comm is NULL");

  meshcclComm_t other = nullptr;
  const meshcclConfig_t zeroed{};
  refused(meshcclCommSplit(comm, 0, 0, &other, &zeroed), "MESHCCL_CONFIG_INITIALIZER");
  refused(meshcclCommShrink(comm, nullptr, 0, &other, nullptr, 2), "shrinkFlags");
  CHECK(meshcclCommInitRank(&other, 2, {}, 0) == meshcclInvalidArgument);
  together([&](int r) { return meshcclBarrier(comms[r]); });
}

TEST_CASE_METHOD(World, "memory is allocated and registered") {
  void *memory = nullptr, *handle = nullptr;
  must(meshcclMemAlloc(&memory, 100'000));
  CHECK(reinterpret_cast<std::uintptr_t>(memory) % 4096 == 0);
  must(meshcclCommRegister(comms[0], memory, 100'000, &handle));
  refused(meshcclCommDeregister(comms[1], handle), "not registered");
  must(meshcclCommDeregister(comms[0], handle));
  must(meshcclMemFree(memory));
}

TEST_CASE("every result has a text of its own") {
  std::vector<std::string> texts;
  for (int code = -1; code < meshcclNumResults; ++code) {
    texts.emplace_back(meshcclGetErrorString(static_cast<meshcclResult_t>(code)));
  }
  std::sort(texts.begin(), texts.end());
  CHECK(std::adjacent_find(texts.begin(), texts.end()) == texts.end());
  int version = 0;
  must(meshcclGetVersion(&version));
  CHECK(version == MESHCCL_VERSION_CODE);
}
