// The calls that PyTorch, vLLM, SGLang, llama.cpp and nccl-tests make, as read from their source.
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include "driver.hpp"

namespace drop_in_test {
namespace {

/// A hidden state of a small model.
constexpr std::size_t kHidden = 4096;

/// Blocks of `rank` elements each, so that rank 0's is empty.
std::size_t uneven_offset(int rank) { return static_cast<std::size_t>(rank * (rank - 1) / 2); }

/// An allgather and a reduce-scatter of uneven blocks, each made of one rooted call per rank.
void rooted_calls_in_a_group(ncclComm_t comm, CUstream stream) {
  const int rank = rank_in(comm), size = size_of(comm);
  const std::size_t total = uneven_offset(size);
  Tensor in(ncclFloat32, total), gathered(ncclFloat32, total), reduced(ncclFloat32, rank);
  in.write(
      0, total, [&](std::size_t i) { return value_of(rank, i, 0); }, stream);
  NCCL(ncclGroupStart());
  for (int root = 0; root < size; ++root) {
    NCCL(ncclBroadcast(in.at(), gathered.at(uneven_offset(root)), root, ncclFloat32, root, comm,
                       stream));
    NCCL(ncclReduce(in.at(uneven_offset(root)), reduced.at(), root, ncclFloat32, ncclSum, root,
                    comm, stream));
  }
  NCCL(ncclGroupEnd());
  for (int root = 0; root < size; ++root) {
    gathered.expect(
        uneven_offset(root), root, [&](std::size_t i) { return value_of(root, i, 0); }, stream,
        "an uneven allgather");
  }
  reduced.expect(
      0, rank, [&](std::size_t i) { return sum_of(size, uneven_offset(rank) + i, 0); }, stream,
      "an uneven reduce-scatter");
}

/// Each rank sends `peer` elements to `peer`, itself included.
void uneven_all_to_all(ncclComm_t comm, CUstream stream) {
  const int rank = rank_in(comm), size = size_of(comm);
  Tensor in(ncclInt64, uneven_offset(size)), out(ncclInt64, size * rank);
  in.write(
      0, uneven_offset(size), [&](std::size_t i) { return value_of(rank, i, 0); }, stream);
  NCCL(ncclGroupStart());
  for (int peer = 0; peer < size; ++peer) {
    NCCL(ncclSend(in.at(uneven_offset(peer)), peer, ncclInt64, peer, comm, stream));
    NCCL(ncclRecv(out.at(peer * rank), rank, ncclInt64, peer, comm, stream));
  }
  NCCL(ncclGroupEnd());
  out.expect(
      0, size * rank,
      [&](std::size_t i) { return value_of(int(i / rank), uneven_offset(rank) + i % rank, 0); },
      stream, "an uneven all-to-all");
}

/// PyTorch's watchdog and allocator call from threads of their own, with no CUDA context.
class SideThread {
 public:
  SideThread(ncclComm_t comm, void* memory)
      : done_(std::async(std::launch::async, [this, comm, memory] {
          for (void* handle = nullptr; !stop_; sleep_ms(2)) {
            NCCL(state_of(comm));
            NCCL(ncclCommRegister(comm, memory, 4, &handle));
            NCCL(ncclCommDeregister(comm, handle));
          }
        })) {}
  ~SideThread() { stop_ = true; }
  void finish() {
    stop_ = true;
    done_.get();
  }

 private:
  std::atomic<bool> stop_ = false;
  std::future<void> done_;
};

void as_pytorch(const World& world) {
  use_gpu();
  int version = 0;
  NCCL(ncclGetVersion(&version));
  EXPECT(version == 22809);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm = nullptr, even = nullptr;
  NCCL(ncclCommInitRankConfig(&comm, world.size, world.share_id("torch"), world.rank, &config));
  const Stream internal;
  CheckedCall small(comm, Kind::AllReduce, 3), bucket(comm, Kind::AllReduce, 80'000);
  SideThread watchdog(comm, small.input());

  // Blocking calls go on the current stream, here the null one, and the others on an internal one.
  for (int round = 0; round < 3; ++round) {
    small.prepare(round, nullptr);
    bucket.prepare(round, nullptr);
    order(nullptr, internal);
    bucket.issue(internal);
    small.issue(nullptr);
    order(internal, nullptr);
    small.verify(nullptr);
    bucket.verify(nullptr);
  }
  rooted_calls_in_a_group(comm, nullptr);
  uneven_all_to_all(comm, internal);

  // FSDP with a divisor of its own.
  Tensor gradients(ncclFloat32, world.size), shard(ncclFloat32, 1);
  gradients.write(
      0, world.size, [&](std::size_t i) { return value_of(world.rank, i, 0); }, internal);
  float factor = 0.25F;
  ncclRedOp_t op = ncclSum;
  NCCL(ncclGroupStart());
  NCCL(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat32, ncclScalarHostImmediate, comm));
  NCCL(ncclReduceScatter(gradients.at(), shard.at(), 1, ncclFloat32, op, comm, internal));
  NCCL(ncclRedOpDestroy(op, comm));
  NCCL(ncclGroupEnd());
  shard.expect(
      0, 1, [&](std::size_t) { return sum_of(world.size, world.rank, 0) / 4; }, internal,
      "a shard");

  NCCL(ncclCommSplit(comm, world.rank % 2 == 0 ? 1'234'567 : NCCL_SPLIT_NOCOLOR, world.rank, &even,
                     &config));
  if (even != nullptr) check_it_works(even);
  // The lazy backend makes a communicator for each pair that sends.
  ncclComm_t pair = world.join("torch pair", {0, world.size - 1});
  if (pair != nullptr) CheckedCall(pair, Kind::Shift, kHidden).run(0, internal);
  watchdog.finish();
  for (ncclComm_t each : {pair, even, comm}) {
    NCCL(ncclCommFinalize(each));
    NCCL(ncclCommDestroy(each));
  }
}

/// pynccl opens the library by a path or by its SONAME, and needs every name on its list.
void open_as_pynccl(const char* variable) {
  const char* path = std::getenv(variable);
  void* library = ::dlopen(path != nullptr ? path : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  EXPECT(library != nullptr);
  for (const std::string name : {"GetErrorString",
                                 "GetVersion",
                                 "GetUniqueId",
                                 "CommInitRank",
                                 "CommInitRankConfig",
                                 "AllReduce",
                                 "Reduce",
                                 "AllGather",
                                 "ReduceScatter",
                                 "Send",
                                 "Recv",
                                 "Broadcast",
                                 "CommDestroy",
                                 "CommAbort",
                                 "GroupStart",
                                 "GroupEnd",
                                 "CommWindowRegister",
                                 "CommWindowDeregister",
                                 "CommSuspend",
                                 "CommResume"}) {
    expect(::dlsym(library, ("nccl" + name).c_str()) != nullptr, "it has nccl" + name);
  }
  EXPECT(::dlsym(library, "ncclAllReduce") == reinterpret_cast<void*>(ncclAllReduce));
}

/// A graph for each batch size, replayed in any order between the eager calls of prefills.
void serve_tokens(ncclComm_t comm, const Stream& stream, CUstreamCaptureMode mode,
                  const std::function<void()>& shut_down) {
  CheckedCall warm_up(comm, Kind::AllReduce, 1),
      prefill(comm, Kind::AllReduce, 40 * kHidden, ncclBfloat16);
  warm_up.run(0, stream);
  CheckedCall layers[] = {{comm, Kind::AllReduce, kHidden, ncclBfloat16},
                          {comm, Kind::AllReduce, 4 * kHidden, ncclBfloat16}};
  CheckedCall logits(comm, Kind::AllGather, 1000, ncclFloat16);
  const auto decode = [&](int batch) {
    return [&, batch] {
      for (int layer = 0; layer < 4; ++layer) layers[batch].issue(stream);
      logits.issue(stream);
    };
  };
  const Graph graphs[] = {{stream, decode(0), mode}, {stream, decode(1), mode}};
  for (int step = 0; step < 12; ++step) {
    if (step % 5 == 0) prefill.run(step, nullptr);
    const int batch = step % 3 % 2;
    layers[batch].prepare(step, stream);
    logits.prepare(step, stream);
    graphs[batch].replay(stream);
    layers[batch].verify(stream);
    logits.verify(stream);
  }
  shut_down();
}

/// With four ranks, tensor parallelism in pairs and two stages of a pipeline.
void as_vllm(const World& world) {
  open_as_pynccl("VLLM_NCCL_SO_PATH");
  use_gpu();
  const int stage = world.rank / 2, lane = world.rank % 2;
  const auto ranks_where = [&](auto test) {
    std::vector<int> ranks;
    for (int rank = 0; rank < world.size; ++rank) {
      if (test(rank)) ranks.push_back(rank);
    }
    return ranks;
  };
  ncclComm_t tensor = world.join("vllm tensor " + std::to_string(stage),
                                 ranks_where([&](int rank) { return rank / 2 == stage; }));
  ncclComm_t pipeline = world.join("vllm pipeline " + std::to_string(lane),
                                   ranks_where([&](int rank) { return rank % 2 == lane; }));
  ncclComm_t experts = world.join("vllm experts");
  const Stream stream;
  CheckedCall(pipeline, Kind::Shift, 20 * kHidden).run(0, stream);
  rooted_calls_in_a_group(experts, stream);
  uneven_all_to_all(experts, stream);
  NCCL(ncclCommSuspend(tensor, 1));
  NCCL(ncclCommResume(tensor));
  serve_tokens(tensor, stream, CU_STREAM_CAPTURE_MODE_GLOBAL, [&] {
    for (ncclComm_t comm : {tensor, pipeline, experts}) {
      NCCL(std::async(std::launch::async, ncclCommAbort, comm).get());
    }
  });
}

/// It has PyTorch's communicator beside its own, and destroys neither.
void as_sglang(const World& world) {
  open_as_pynccl("SGLANG_NCCL_SO_PATH");
  use_gpu();
  ncclComm_t torch = world.join("sglang torch"), own = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.version = 23000;
  NCCL(ncclCommInitRankConfig(&own, world.size, world.share_id("sglang"), world.rank, &config));
  const Stream stream;
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL}) {
    serve_tokens(own, stream, mode, [&] { check_it_works(torch); });
  }
}

/// An RPC server makes a communicator for each client that it serves.
void as_llama_cpp(const World& world) {
  for (const char* client : {"llama first", "llama second"}) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm = nullptr;
    NCCL(ncclCommInitRankConfig(&comm, world.size, world.share_id(client), world.rank, &config));
    const Stream stream;
    for (const ncclDataType_t type : {ncclFloat32, ncclBfloat16}) {
      CheckedCall sum(comm, Kind::AllReduce, type == ncclFloat32 ? kHidden : 40 * kHidden, type,
                      true);
      sum.prepare(0, stream);
      NCCL(ncclGroupStart());
      sum.issue(stream);
      NCCL(ncclGroupEnd());
      sum.verify(stream);
    }
    NCCL(ncclCommDestroy(comm));
  }
}

void as_nccl_tests(const World& world) {
  use_gpu();
  const ncclUniqueId id = world.share_id("nccl-tests");
  ncclComm_t comm = nullptr;
  NCCL(ncclGroupStart());
  NCCL(ncclCommInitRank(&comm, world.size, id, world.rank));
  NCCL(ncclGroupEnd());
  NCCL(ncclGroupStart());
  NCCL(ncclGroupEnd());

  constexpr std::size_t kCount = 100'000;
  void* memory = nullptr;
  auto* window = reinterpret_cast<ncclWindow_t>(&memory);
  std::uint64_t held = 1;
  {
    // Allocating must not spoil a capture in global mode.
    const Stream captured;
    const Graph graph(captured, [&] { NCCL(ncclMemAlloc(&memory, kCount * world.size)); });
  }
  NCCL(ncclCommWindowRegister(comm, memory, kCount, &window, 0));
  NCCL(ncclCommMemStats(comm, ncclStatGpuMemTotal, &held));
  EXPECT(window == nullptr && held == 0);
  // It times these two in place, and does not look at what they leave.
  const Stream stream;
  for (const std::size_t count : {std::size_t{8}, kCount}) {
    NCCL(ncclAlltoAll(memory, memory, count, ncclFloat8e4m3, comm, stream));
    NCCL(ncclGroupStart());
    NCCL(ncclSend(memory, count, ncclUint8, (world.rank + 1) % world.size, comm, stream));
    NCCL(ncclRecv(memory, count, ncclUint8, (world.rank + world.size - 1) % world.size, comm,
                  stream));
    NCCL(ncclGroupEnd());
  }
  stream.finish();
  check_it_works(comm);
  NCCL(ncclCommWindowDeregister(comm, window));
  NCCL(ncclMemFree(memory));
  NCCL(ncclCommDestroy(comm));
}

const Scenario kPytorch("pytorch", as_pytorch);
const Scenario kVllm("vllm", as_vllm);
const Scenario kSglang("sglang", as_sglang);
const Scenario kLlamaCpp("llama.cpp", as_llama_cpp);
const Scenario kNcclTests("nccl-tests", as_nccl_tests);

}  // namespace
}  // namespace drop_in_test
