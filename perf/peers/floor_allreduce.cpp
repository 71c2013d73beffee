// The floor, timed as meshccl is. Rank 0 listens on the address in the first argument.
#include "perf/peers/floor.hpp"
#include "perf/peers/harness.hpp"

int main(int argc, char** argv) try {
  const char *rank_text = std::getenv("RANK"), *port_text = std::getenv("MASTER_PORT");
  if (argc < 2 || rank_text == nullptr || port_text == nullptr) {
    throw std::invalid_argument(
        "usage: meshccl lab pair -- floor_allreduce ADDRESS WARM_UPS ITERATIONS BYTES...");
  }
  const int rank = std::atoi(rank_text);
  const meshccl::os::Descriptor peer =
      meshccl::bare::connect_pair(rank, argv[1], std::atoi(port_text));
  const auto all_reduce = [&](const float* in, float* out, std::size_t count) {
    meshccl::bare::add_with_peer(peer.get(), in, out, count);
  };
  return meshccl::bench::time_peer({argv + 2, argv + argc}, rank, 2, all_reduce, [&] {
    float in = 0, out = 0;
    all_reduce(&in, &out, 1);
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "floor_allreduce: %s\n", error.what());
  return 1;
}
