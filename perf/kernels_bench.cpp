// The reduction kernels, beside a plain streaming loop and the scalar reference. Sizes are per
// buffer, and rates count the bytes read and written.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include "lib/reduce/fold.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl {
namespace {

constexpr std::int64_t kInCacheBytes = 8 << 10, kInMemoryBytes = 128 << 20;

struct Operands {
  Operands(std::size_t size, std::size_t input_count) : bytes(size) {
    // Staggered, so that the streams do not share cache sets.
    const std::size_t stride = (bytes + 4095) / 4096 * 4096 + 1280;
    memory.resize((input_count + 1) * stride + 64);
    // These bytes make ordinary numbers in every type.
    for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = 0x30 + (i & 15);
    out = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % 64;
    for (std::size_t k = 1; k <= input_count; ++k) inputs.push_back(out + k * stride);
  }

  std::size_t bytes;
  std::vector<std::uint8_t> memory;
  std::uint8_t* out;
  std::vector<const void*> inputs;
};

/// The same traffic as a sum of two inputs, with the least arithmetic.
[[gnu::noinline]] void plain_stream(const Operands& data) {
  using Block = std::uint64_t __attribute__((vector_size(16), may_alias));
  const auto *a = static_cast<const Block*>(data.inputs[0]),
             *b = static_cast<const Block*>(data.inputs[1]);
  auto* out = reinterpret_cast<Block*>(data.out);
  for (std::size_t i = 0, end = data.bytes / sizeof(Block); i < end; ++i) out[i] = a[i] + b[i];
}

void run_kernel(const Operands& data, DataType type, ReduceOp op = ReduceOp::Sum) {
  reduce::reduce(data.out, data.inputs, data.bytes / size_of(type), type, op);
}

template <class Body>
double seconds_of(int repeats, Body body) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
}

/// Alternates the kernel with a peer, and reports the median of the kernel's speed over the peer's.
template <class Peer>
void compare_with(benchmark::State& state, DataType type, const char* counter, Peer peer) {
  const Operands data(static_cast<std::size_t>(state.range(0)), 2);
  const int repeats = static_cast<int>(std::max<std::size_t>(1, (256 << 10) / data.bytes));
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    const double ours = seconds_of(repeats, [&] { run_kernel(data, type); });
    ratios.push_back(seconds_of(repeats, [&] { peer(data); }) / ours);
    state.SetIterationTime(ours);
  }
  std::sort(ratios.begin(), ratios.end());
  state.counters[counter] = ratios[ratios.size() / 2];
  state.SetBytesProcessed(state.iterations() * 3 * state.range(0));
}

void sum_in_memory(benchmark::State& state, DataType type) {
  compare_with(state, type, "vs_streaming_loop", plain_stream);
}

void sum_in_cache(benchmark::State& state, DataType type) {
  compare_with(state, type, "vs_scalar", [type](const Operands& data) {
    reduce::fold_scalar(
        {data.out, data.inputs.data(), 2, data.bytes / size_of(type), type, ReduceOp::Sum});
  });
}

/// Arguments: bytes, inputs.
void kernel(benchmark::State& state, DataType type, ReduceOp op) {
  const Operands data(static_cast<std::size_t>(state.range(0)),
                      static_cast<std::size_t>(state.range(1)));
  for ([[maybe_unused]] auto iteration : state) run_kernel(data, type, op);
  state.SetBytesProcessed(state.iterations() * (state.range(1) + 1) * state.range(0));
}

void memory_case(benchmark::internal::Benchmark* bench) {
  bench->Arg(kInMemoryBytes)->UseManualTime()->Iterations(15)->Unit(benchmark::kMillisecond);
}

void cache_case(benchmark::internal::Benchmark* bench) {
  bench->Arg(kInCacheBytes)->UseManualTime()->Iterations(300);
}

BENCHMARK_CAPTURE(sum_in_memory, fp32, DataType::Float32)->Apply(memory_case);
BENCHMARK_CAPTURE(sum_in_memory, bf16, DataType::Bfloat16)->Apply(memory_case);
BENCHMARK_CAPTURE(sum_in_memory, fp16, DataType::Float16)->Apply(memory_case);
BENCHMARK_CAPTURE(sum_in_cache, fp32, DataType::Float32)->Apply(cache_case);
BENCHMARK_CAPTURE(sum_in_cache, bf16, DataType::Bfloat16)->Apply(cache_case);
BENCHMARK_CAPTURE(sum_in_cache, fp16, DataType::Float16)->Apply(cache_case);
BENCHMARK_CAPTURE(sum_in_cache, fp8e4m3, DataType::Float8e4m3)->Apply(cache_case);
BENCHMARK_CAPTURE(kernel, fp32_sum, DataType::Float32, ReduceOp::Sum)
    ->Args({8, 2})
    ->Args({48 << 10, 2});
BENCHMARK_CAPTURE(kernel, bf16_sum, DataType::Bfloat16, ReduceOp::Sum)->Args({48 << 10, 4});
BENCHMARK_CAPTURE(kernel, fp32_max, DataType::Float32, ReduceOp::Max)->Args({48 << 10, 2});

}  // namespace
}  // namespace meshccl
