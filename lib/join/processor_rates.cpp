#include "lib/join/processor_rates.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <numbers>

#include "lib/reduce/reduce.hpp"

namespace meshccl::join {

ProcessorRates measure_processor() {
  // Together the buffers overflow a core's own cache. The quickest pass is one that nothing
  // interrupted.
  constexpr std::size_t kKib = 1024, kCount = kKib * 1024 / sizeof(float);
  constexpr int kPasses = 4;
  std::vector<float> memory(3 * kCount, 1);
  const std::array<const void*, 2> inputs = {&memory[kCount], &memory[2 * kCount]};
  // A reduction of one input is a copy.
  const auto kib_ns = [&](std::size_t input_count) {
    std::chrono::duration<double, std::nano> least = std::chrono::seconds(1);
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto start = std::chrono::steady_clock::now();
      reduce::reduce(memory.data(), {inputs.data(), input_count}, kCount, DataType::Float32,
                     ReduceOp::Sum);
      least = std::min<decltype(least)>(least, std::chrono::steady_clock::now() - start);
    }
    return std::bit_floor(1 +
                          static_cast<std::uint32_t>(least.count() / kKib * std::numbers::sqrt2));
  };
  return {kib_ns(1), kib_ns(2)};
}

CostModel costs_of(const std::vector<ProcessorRates>& ranks, Carrier carrier) {
  CostModel costs;
  costs.threads = UINT32_MAX;
  std::uint32_t copy = 0, sum = 0;
  for (const ProcessorRates& rates : ranks) {
    copy = std::max(copy, rates.copy_kib_ns);
    sum = std::max(sum, rates.reduce_kib_ns);
    costs.threads = std::max(1U, std::min(costs.threads, rates.threads));
  }
  if (carrier == Carrier::Sockets) {
    constexpr std::uint32_t kProtocolKibNs = 100;
    costs.hop_ns = costs.local_ns = 3000;
    costs.relay_ns = 2000;
    costs.frame_ns = 8000;
    costs.kib_ns = kProtocolKibNs + copy;
    costs.reduce_kib_ns = sum;
    // The kernel's queues and its scheduler hold a link back for whole time slices.
    costs.pause_ns = 10'000'000;
    return costs;
  }
  // RDMA copies only unregistered buffers, and no rank knows which its peers have registered. So
  // it is charged half.
  costs.kib_ns = carrier == Carrier::Rdma ? copy / 2 : copy;
  // A payload is summed where the link has it, which saves the copy that receiving is charged for.
  costs.reduce_kib_ns = sum - std::min(costs.kib_ns, sum - sum / 4);
  // Nothing crosses shared memory while a rank pauses, however much is in the window.
  if (carrier == Carrier::SharedMemory) costs.pause_ns = 0;
  return costs;
}

}  // namespace meshccl::join
