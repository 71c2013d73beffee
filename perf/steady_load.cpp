// usage: steady_load BYTES
//
// Repeats one checked allreduce until rank 0 gets SIGUSR1. For each, rank 0 prints when it began
// to prepare, when the call started and when it ended, in microseconds of the monotonic clock.
// perf/failover.py pulls cables meanwhile.
#include <fmt/format.h>

#include <csignal>
#include <meshccl/meshccl.hpp>

#include "perf/bench/case_buffers.hpp"
#include "perf/bench/measure.hpp"
#include "topology/units.hpp"

namespace {

volatile std::sig_atomic_t asked_to_stop = 0;

}  // namespace

int main(int argc, char** argv) try {
  using namespace meshccl;
  if (argc != 2) throw std::invalid_argument("give the size of the allreduce, such as 16M");
  std::signal(SIGUSR1, [](int) { asked_to_stop = 1; });
  Communicator comm = Communicator::from_env();
  bench::CaseBuffers buffers({.count = parse_size(argv[1]) / sizeof(float)}, comm.rank(),
                             comm.size());
  std::vector<std::byte> memory(buffers.bytes());
  buffers.bind(memory.data());
  for (std::array<int, 1> stop{}; stop[0] == 0;) {
    const double before = bench::now_us();
    buffers.prepare();
    stop[0] = asked_to_stop;
    comm.all_reduce(stop, stop, ReduceOp::Max);  // Also lines the ranks up.
    const double start = bench::now_us();
    comm.run(buffers.calls());
    const double end = bench::now_us();
    if (buffers.count_wrong() != 0) throw std::runtime_error("a result is wrong");
    if (comm.rank() == 0) fmt::print("{:.0f} {:.0f} {:.0f}\n", before, start, end);
    std::fflush(stdout);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "steady_load: {}\n", error.what());
  return 1;
}
