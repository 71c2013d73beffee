// meshccl and the floor in one process, taking turns every few milliseconds. A virtual machine's
// speed drifts between runs by more than the two differ, and here it drifts for both alike.
#include <cstdio>
#include <meshccl/meshccl.hpp>

#include "perf/peers/floor.hpp"
#include "perf/peers/harness.hpp"

namespace meshccl::bench {
namespace {

constexpr int kFloorPort = 29399;
constexpr int kTurns = 100, kCallsPerTurn = 300;

template <class AllReduce>
void take_turn(std::vector<float>& out, std::vector<double>& samples, AllReduce all_reduce) {
  std::fill(out.begin(), out.end(), -1.0F);
  double start = now_us();
  for (int call = 0; call < kCallsPerTurn; ++call) {
    all_reduce();
    start += samples.emplace_back(now_us() - start);
  }
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (out[i] != peer_input(0, i) + peer_input(1, i)) throw std::runtime_error("a sum is wrong");
  }
}

void compare_with_floor(const char* address) {
  Communicator comm = Communicator::from_env();
  if (comm.size() != 2) throw std::invalid_argument("it takes two ranks");
  const os::Descriptor peer = bare::connect_pair(comm.rank(), address, kFloorPort);
  if (comm.rank() == 0) std::puts("bytes  meshccl us (p99)  floor us (p99)  ratio");
  for (const std::size_t bytes : {8, 256, 1 << 10, 8 << 10, 16 << 10, 48 << 10}) {
    std::vector<float> in(bytes / sizeof(float)), out(in.size());
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = peer_input(comm.rank(), i);
    std::vector<double> ours, floors;
    for (int turn = 0; turn < kTurns; ++turn) {
      take_turn(out, ours, [&] { comm.all_reduce(in, out); });
      take_turn(out, floors,
                [&] { bare::add_with_peer(peer.get(), in.data(), out.data(), in.size()); });
    }
    const Summary own = summarize(ours), least = summarize(floors);
    if (comm.rank() != 0) continue;
    std::printf("%5zu  %8.1f (%5.1f)  %6.1f (%5.1f)  %5.2f\n", bytes, own.median, own.p99,
                least.median, least.p99, own.median / least.median);
  }
}

}  // namespace
}  // namespace meshccl::bench

int main(int argc, char** argv) try {
  if (argc != 2) {
    throw std::invalid_argument("usage: meshccl lab pair --unlimited -- beside_floor 10.1.0.0");
  }
  meshccl::bench::compare_with_floor(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "beside_floor: %s\n", error.what());
  return 1;
}
