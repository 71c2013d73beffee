// One mesh for the process, and what the drop-in costs.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "driver.hpp"

namespace drop_in_test {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

long long bytes_sent_on(const std::string& port) {
  long long bytes = 0;
  std::ifstream("/sys/class/net/" + port + "/statistics/tx_bytes") >> bytes;
  return bytes;
}

long long resident_bytes() {
  long long size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

/// Rank 0 of `pair` sends, and tells what each port of its lab host carried.
void send_across(const World& world, ncclComm_t pair, std::size_t bytes) {
  const Stream stream;
  const std::size_t count = bytes / sizeof(int);
  const auto values = [](std::size_t i) { return value_of(0, i, 0); };
  Tensor data(ncclInt32, count);
  if (rank_in(pair) == 1) {
    NCCL(ncclRecv(data.at(), count, ncclInt32, 0, pair, stream));
    data.expect(0, count, values, stream, "the message");
    return world.signal("received");
  }
  data.write(0, count, values, stream);
  const long long before[] = {bytes_sent_on("eth0"), bytes_sent_on("eth1")};
  NCCL(ncclSend(data.at(), count, ncclInt32, 1, pair, stream));
  stream.finish();
  world.await("received");
  world.say("sent " + std::to_string(bytes_sent_on("eth0") - before[0]) + " and " +
            std::to_string(bytes_sent_on("eth1") - before[1]));
}

/// Ranks 1 and 3 have no communicator left when they relay.
void pair_after_world(const World& world) {
  use_gpu();
  NCCL(ncclCommDestroy(world.join("world")));
  world.barrier("destroyed");
  if (ncclComm_t pair = world.join("pair", {0, 2})) {
    send_across(world, pair, 8 << 20);
    NCCL(ncclCommDestroy(pair));
  }
  world.await("received");
}

/// No communicator holds all the ranks, and ranks 1 and 3 exit at once.
void pairs_only(const World& world) {
  use_gpu();
  const int low = world.rank % 2;
  ncclComm_t pair = world.join("pair " + std::to_string(low), {low, low + 2});
  if (low == 0) send_across(world, pair, 1 << 20);
  NCCL(ncclCommDestroy(pair));
}

void twenty_communicators(const World& world) {
  use_gpu();
  constexpr int kCount = 20;
  std::vector<ncclComm_t> comms = {world.join("first")};
  check_it_works(comms[0]);
  const long long before = resident_bytes();
  std::vector<double> times;
  for (int i = 0; i < kCount; ++i) {
    world.barrier("before " + std::to_string(i));
    const Clock::time_point start = Clock::now();
    comms.push_back(world.join("more " + std::to_string(i)));
    times.push_back(seconds_since(start) * 1e3);
    check_it_works(comms.back());
  }
  std::sort(times.begin(), times.end());
  world.say("made each in " + std::to_string(times[kCount / 2]) + " ms, at worst " +
            std::to_string(times.back()) + " ms, with " +
            std::to_string((resident_bytes() - before) / kCount >> 10) + " KiB");
  for (ncclComm_t comm : comms) NCCL(ncclCommDestroy(comm));
}

void allreduce_rate(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("rate");
  constexpr std::size_t kBytes = 32 << 20;
  constexpr int kReplays = 5;
  const Stream stream;
  CheckedCall call(comm, Kind::AllReduce, kBytes / sizeof(float));
  call.run(0, stream);
  const Graph graph(stream, [&] { call.issue(stream); });
  call.prepare(1, stream);
  world.barrier("timing");
  const Clock::time_point start = Clock::now();
  for (int replay = 0; replay < kReplays; ++replay) graph.replay(stream);
  stream.finish();
  const double seconds = seconds_since(start) / kReplays;
  world.barrier("timed");
  call.verify(stream);
  world.say("reduced 32 MiB at " + std::to_string(8e-6 * kBytes / seconds) + " Mbit/s");
  NCCL(ncclCommDestroy(comm));
}

const Scenario kPairAfterWorld("pair-after-world", pair_after_world);
const Scenario kPairsOnly("pairs-only", pairs_only);
const Scenario kTwenty("twenty", twenty_communicators);
const Scenario kRate("rate", allreduce_rate);

}  // namespace
}  // namespace drop_in_test
