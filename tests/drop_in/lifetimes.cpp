// Making communicators and ending them.
#include <cstring>
#include <memory>

#include "driver.hpp"

namespace drop_in_test {
namespace {

ncclConfig_t config_with(int blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  return config;
}

void check_and_destroy(ncclComm_t comm) {
  check_it_works(comm);
  NCCL(ncclCommDestroy(comm));
}

void every_init(const World& world) {
  ncclComm_t comm = nullptr;
  ncclUniqueId ids[] = {world.share_id("scalable 0"), world.share_id("scalable 1", 1)};
  NCCL(ncclCommInitRankScalable(&comm, world.size, world.rank, 2, ids, nullptr));
  check_and_destroy(comm);
  NCCL(ncclCommInitAll(&comm, 1, nullptr));
  check_and_destroy(comm);

  // A config too short to say that it does not block, and one from a far later version.
  for (const std::size_t size : {offsetof(ncclConfig_t, blocking), std::size_t{4096}}) {
    ncclConfig_t config = config_with(1);
    config.size = size;
    config.version = size == 4096 ? 99999 : 21400;
    std::vector<char> bytes(size, 0x55);
    std::memcpy(bytes.data(), &config, std::min(size, sizeof config));
    NCCL(ncclCommInitRankConfig(&comm, world.size, world.share_id(std::to_string(size)), world.rank,
                                reinterpret_cast<ncclConfig_t*>(bytes.data())));
    check_and_destroy(comm);
  }

  ncclConfig_t wrong = config_with(2);
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRankConfig(&comm, 1, ids[0], 0, &wrong));
  wrong = config_with(1);
  wrong.magic = 0;
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRankConfig(&comm, 1, ids[0], 0, &wrong));
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 2, ids[0], 2));
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 1000, ids[0], 0));
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRank(nullptr, 1, ids[0], 0));
  NCCL_GIVES(ncclInvalidArgument, ncclCommInitRank(&comm, 1, ncclUniqueId{}, 0));
  EXPECT(comm == nullptr && last_error_has("not a unique id"));
  NCCL_GIVES(ncclRemoteError, ncclCommInitRank(&comm, world.size, ids[0], world.rank));
  EXPECT(last_error_has("used before"));
  NCCL_GIVES(ncclInvalidUsage, ncclCommInitAll(&comm, 2, nullptr));
  NCCL_GIVES(ncclInvalidUsage, ncclCommInitRank(&comm, world.size + world.rank,
                                                world.share_id("sizes differ"), world.rank));
  for (const auto end : {ncclCommFinalize, ncclCommDestroy, ncclCommAbort}) NCCL(end(nullptr));
}

/// Nobody else comes to it, as when PyTorch's timeout runs out. Its thread goes on waiting.
ncclUniqueId abort_a_lonely_join(const World& world) {
  const ncclUniqueId id = world.share_id("lonely " + std::to_string(world.rank), world.rank);
  ncclConfig_t config = config_with(0);
  ncclComm_t comm = nullptr;
  NCCL_GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, 2, id, 0, &config));
  NCCL(ncclCommAbort(comm));
  return id;
}

void without_blocking(const World& world) {
  use_gpu();
  ncclConfig_t config = config_with(0);
  const ncclUniqueId id = world.share_id("non-blocking");
  ncclComm_t comm = nullptr, part = nullptr;
  if (world.rank != 0) world.await("rank 0 has returned");
  NCCL_GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, world.size, id, world.rank, &config));
  if (world.rank == 0) {
    NCCL_GIVES(ncclInProgress, state_of(comm));
    NCCL_GIVES(ncclInvalidArgument, ncclBcast(nullptr, 0, ncclInt8, 0, comm, nullptr));
    world.signal("rank 0 has returned");
  }
  NCCL(settle(comm));
  NCCL_GIVES(ncclInProgress, ncclCommSplit(comm, 0, -world.rank, &part, nullptr));
  NCCL(settle(comm));
  EXPECT(rank_in(part) == world.size - 1 - world.rank);
  check_it_works(part);
  for (ncclComm_t each : {part, comm}) {
    NCCL_GIVES(ncclInProgress, ncclCommFinalize(each));
    NCCL(settle(each));
    NCCL_GIVES(ncclInvalidUsage, ncclCommFinalize(each));
    NCCL(ncclCommDestroy(each));
  }

  const ncclUniqueId lonely = abort_a_lonely_join(world);
  // The thread that waits must end before a sanitizer looks for leaks.
  NCCL_GIVES(ncclInvalidUsage, ncclCommInitRank(&comm, 2, lonely, 0));
}

/// Rank 0's call is never matched, so only the abort ends its finalize.
void abort_while_finalizing(const World& world) {
  use_gpu();
  ncclConfig_t config = config_with(0);
  ncclComm_t comm = nullptr;
  NCCL_GIVES(ncclInProgress, ncclCommInitRankConfig(&comm, world.size, world.share_id("finalized"),
                                                    world.rank, &config));
  NCCL(settle(comm));
  const Stream stream;
  const CheckedCall call(comm, Kind::AllReduce, 1000);
  world.barrier("ready");
  if (world.rank == 0) {
    call.issue(stream);
    NCCL_GIVES(ncclInProgress, ncclCommFinalize(comm));
    sleep_ms(50);
    NCCL_GIVES(ncclInProgress, state_of(comm));
  } else {
    world.await("aborted");
  }
  NCCL(ncclCommAbort(comm));
  stream.finish();
  if (world.rank == 0) world.signal("aborted");
}

/// Rank 1 exits with a thread that still waits to join. Rank 0 stays to hear how it went.
void exit_while_joining(const World& world) {
  use_gpu();
  check_and_destroy(world.join("first"));
  if (world.rank == 1) abort_a_lonely_join(world);
  world.barrier("exiting");
  if (world.rank == 0) sleep_ms(1500);
}

void split_and_shrink(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("parent"), parts[2] = {}, rest = nullptr;
  const Stream stream;
  const int last = world.size - 1;

  // A split need not wait for the parent's calls, and several may share a group.
  CheckedCall call(comm, Kind::AllReduce, 1000);
  call.prepare(0, stream);
  call.issue(stream);
  NCCL(ncclGroupStart());
  NCCL(ncclCommSplit(comm, world.rank % 2, 0, &parts[0], nullptr));
  NCCL(ncclCommSplit(comm, world.rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, -world.rank, &parts[1],
                     nullptr));
  NCCL(ncclGroupEnd());
  call.verify(stream);
  EXPECT(rank_in(parts[0]) == world.rank / 2);
  check_and_destroy(parts[0]);
  EXPECT(world.rank == 0 ? parts[1] == nullptr : rank_in(parts[1]) == last - world.rank);
  if (parts[1] != nullptr) check_and_destroy(parts[1]);

  int excluded = 0;
  NCCL_GIVES(world.rank == 0 ? ncclInvalidArgument : ncclSuccess,
             ncclCommShrink(comm, &excluded, 1, &rest, nullptr, NCCL_SHRINK_DEFAULT));
  if (rest != nullptr) {
    EXPECT(rank_in(rest) == world.rank - 1 && size_of(rest) == last);
    check_and_destroy(rest);
  }
  call.run(1, stream);
  world.barrier("idle");

  // The last rank never makes this call, so only the revocation frees the others' streams.
  if (world.rank != last) call.issue(stream);
  NCCL_GIVES(ncclInvalidArgument, ncclCommRevoke(comm, 1));
  NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
  stream.finish();
  NCCL(state_of(comm));
  NCCL_GIVES(ncclInvalidUsage, ncclBcast(call.input(), 1, ncclInt8, 0, comm, stream));
  NCCL(ncclCommSplit(comm, 0, 0, &rest, nullptr));
  NCCL(ncclCommDestroy(comm));
  check_and_destroy(rest);
}

/// The root has finished its part when it aborts, so the others must still get their data.
void abort_when_done(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("early end");
  const Stream stream;
  CheckedCall call(comm, Kind::Broadcast, 100);
  const bool is_root = world.rank == world.size - 1;
  if (!is_root) world.await("the root has aborted");
  call.run(0, stream);
  NCCL(state_of(comm));
  NCCL(ncclCommAbort(comm));
  if (is_root) world.signal("the root has aborted");
}

/// One thread drives two GPUs, so each process is two ranks.
void two_gpus(const World& world) {
  const ncclUniqueId id = world.share_id("two GPUs");
  ncclComm_t comms[2] = {};
  NCCL(ncclGroupStart());
  for (const int gpu : {0, 1}) {
    use_gpu(gpu);
    NCCL(ncclCommInitRank(&comms[gpu], 2 * world.size, id, 2 * world.rank + gpu));
  }
  NCCL(ncclGroupEnd());
  std::unique_ptr<CheckedCall> calls[2];
  std::unique_ptr<Stream> streams[2];
  NCCL(ncclGroupStart());
  for (const int gpu : {0, 1}) {
    int device = -1;
    NCCL(ncclCommCuDevice(comms[gpu], &device));
    EXPECT(device == gpu);
    use_gpu(gpu);
    streams[gpu] = std::make_unique<Stream>();
    calls[gpu] = std::make_unique<CheckedCall>(comms[gpu], Kind::AllReduce, 1000);
    calls[gpu]->prepare(0, *streams[gpu]);
    calls[gpu]->issue(*streams[gpu]);
  }
  NCCL(ncclGroupEnd());
  for (const int gpu : {0, 1}) {
    use_gpu(gpu);
    calls[gpu]->verify(*streams[gpu]);
  }
  for (ncclComm_t comm : comms) NCCL(ncclCommDestroy(comm));
}

/// Only with NCCL_COMM_ID.
void ids_made_apart(const World& world) {
  for (int round = 0; round < 2; ++round) {
    ncclUniqueId id;
    ncclComm_t comm = nullptr;
    NCCL(ncclGetUniqueId(&id));
    NCCL(ncclCommInitRank(&comm, world.size, id, world.rank));
    check_and_destroy(comm);
  }
}

const Scenario kInit("init", every_init);
const Scenario kNonBlocking("non-blocking", without_blocking);
const Scenario kAbortWhileFinalizing("abort-while-finalizing", abort_while_finalizing);
const Scenario kExitWhileJoining("exit-while-joining", exit_while_joining);
const Scenario kSplit("split", split_and_shrink);
const Scenario kAbortWhenDone("abort-when-done", abort_when_done);
const Scenario kTwoGpus("two-gpus", two_gpus);
const Scenario kIdsMadeApart("ids-made-apart", ids_made_apart);

}  // namespace
}  // namespace drop_in_test
