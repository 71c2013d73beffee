// Pulled cables, dead ranks, and ranks that disagree or are late.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <stdexcept>

#include "driver.hpp"

namespace drop_in_test {
namespace {

/// With ASKS_FOR_ERRORS it waits as PyTorch's watchdog does, and otherwise as vLLM does.
void wait_for(const Stream& stream, ncclComm_t comm) {
  const bool asks = std::getenv("ASKS_FOR_ERRORS") != nullptr;
  while (asks && cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
    if (const ncclResult_t state = state_of(comm); state != ncclSuccess) {
      const std::string cause = ncclGetLastError(comm);
      NCCL(ncclCommAbort(comm));
      stream.finish();
      throw std::runtime_error("NCCL error " + std::to_string(state) + ": " + cause);
    }
    sleep_ms(1);
  }
  stream.finish();
}

/// Replays with fresh data until a call fails, or `go_on` says no.
void replay_while(ncclComm_t comm, std::size_t count, const std::function<bool(int)>& go_on) {
  const Stream stream;
  CheckedCall call(comm, Kind::AllReduce, count);
  const Graph graph(stream, [&] { call.issue(stream); });
  for (int round = 0; go_on(round); ++round) {
    call.prepare(round, stream);
    graph.replay(stream);
    wait_for(stream, comm);
    call.verify(stream);
  }
}

constexpr int kFaultyRank = 1, kFaultyRound = 3;

void rank_is_killed(const World& world) {
  use_gpu();
  replay_while(world.join("killed"), 1000, [&](int round) {
    if (round == kFaultyRound) world.barrier("fault");
    if (round == kFaultyRound && world.rank == kFaultyRank) std::raise(SIGKILL);
    return true;
  });
}

template <std::size_t Count, std::size_t OtherCount>
void counts_differ(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("mismatch");
  world.barrier("fault");
  replay_while(comm, world.rank == kFaultyRank ? OtherCount : Count, [](int) { return true; });
}

/// The others hold back, so the faulty rank's replay is sure to be waiting when it aborts.
void abort_in_a_replay(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("aborted");
  if (world.rank != kFaultyRank) {
    return replay_while(comm, 1000, [&](int round) {
      if (round == 0) world.await("fault.1");
      return true;
    });
  }
  const Stream stream;
  const CheckedCall call(comm, Kind::AllReduce, 1000);
  const Graph graph(stream, [&] { call.issue(stream); });
  graph.replay(stream);
  graph.replay(stream);
  sleep_ms(200);
  NCCL(std::async(std::launch::async, ncclCommAbort, comm).get());
  stream.finish();
  world.signal("fault.1");
}

void shrink_after_a_death(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("to shrink"), rest = nullptr;
  const Stream stream;
  const CheckedCall call(comm, Kind::AllReduce, 1000);
  world.barrier("fault");
  if (world.rank == kFaultyRank) std::raise(SIGKILL);
  call.issue(stream);
  while (state_of(comm) == ncclSuccess) sleep_ms(1);
  NCCL_GIVES(ncclRemoteError, state_of(comm));
  int dead = kFaultyRank;
  NCCL(ncclCommShrink(comm, &dead, 1, &rest, nullptr, NCCL_SHRINK_ABORT));
  stream.finish();
  NCCL(ncclCommAbort(comm));
  check_it_works(rest);
  // A fresh id among the survivors still finds their mesh.
  check_it_works(world.join("survivors", {2, 0}));
}

/// The test lets the late rank go on once it has been named.
template <bool ToJoin>
void rank_is_late(const World& world) {
  use_gpu();
  if (ToJoin && world.rank == kFaultyRank) world.await("named");
  ncclComm_t comm = world.join("late");
  if (world.rank == kFaultyRank) world.await("named");
  check_it_works(comm);
}

/// The test pulls the cable, and then says so. Rank 0 tells the others when to stop.
void replay_through_a_pull(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("pulled");
  const Stream stream;
  constexpr std::size_t kCount = 300'000;
  // Sums of sevenths round, so their bits depend on the order. Only this setting fixes that.
  const float unit = std::getenv("MESHCCL_REPRODUCIBLE") != nullptr ? 1 / 7.0F : 1;
  Tensor in(ncclFloat32, kCount), out(ncclFloat32, kCount), stop(ncclInt32, 1);
  CheckedCall small(comm, Kind::AllReduce, 1000);
  const Graph graph(stream, [&] {
    NCCL(ncclAllReduce(in.at(), out.at(), kCount, ncclFloat32, ncclSum, comm, stream));
    small.issue(stream);
    NCCL(ncclBcast(stop.at(), 1, ncclInt32, 0, comm, stream));
  });
  for (int round = 0, after_the_pull = 0; after_the_pull < 8; ++round) {
    const auto input = [&](int rank, std::size_t i) {
      return float(value_of(rank, i, round)) * unit;
    };
    int pulled = ::access((world.folder + "/pulled cable").c_str(), F_OK) == 0 ? 1 : 0;
    in.write(
        0, kCount, [&](std::size_t i) { return input(world.rank, i); }, stream);
    stop.write(
        0, 1, [&](std::size_t) { return pulled; }, stream);
    small.prepare(round, stream);
    graph.replay(stream);
    if (round == 2) world.say("is replaying");
    const auto sum = [&](std::size_t i) {
      float total = input(0, i);
      for (int rank = 1; rank < world.size; ++rank) total += input(rank, i);
      return total;
    };
    out.expect(0, kCount, sum, stream, "replay " + std::to_string(round));
    small.verify(stream);
    CUDA(cuMemcpyDtoH(&pulled, CUdeviceptr(stop.at()), sizeof pulled));
    after_the_pull += pulled;
  }
  NCCL(state_of(comm));
}

const Scenario kKilled("killed", rank_is_killed);
const Scenario kMismatch("mismatch", counts_differ<1000, 1001>);
const Scenario kLargeMismatch("large-mismatch", counts_differ<1'000'000, 2'000'000>);
const Scenario kAborted("aborted", abort_in_a_replay);
const Scenario kShrinkAfterDeath("shrink-after-death", shrink_after_a_death);
const Scenario kLateToJoin("late-to-join", rank_is_late<true>);
const Scenario kLateToCall("late-to-call", rank_is_late<false>);
const Scenario kPulled("pulled", replay_through_a_pull);

}  // namespace
}  // namespace drop_in_test
