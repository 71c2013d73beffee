// usage: processor_cost [WIRING...]
//
// Prints what an allreduce costs a rank's processor on cards that cost it nothing, and how two
// workers compare with one. docs/performance.md explains the columns.
#include <fmt/format.h>

#include <algorithm>

#include "lib/join/processor_rates.hpp"
#include "lib/reduce/formats.hpp"
#include "lib/runtime/helper_threads.hpp"
#include "perf/rig/live_job.hpp"
#include "perf/rig/replayed_peers.hpp"

namespace meshccl::rig {
namespace {

constexpr std::size_t kLargeBytes = 256 << 20, kCachedBytes = 8 << 20;
constexpr int kRounds = 5;
constexpr double kBytesPerSecondAt200G = 25e9;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

[[gnu::noinline]] void plain_sum(float* out, const float* a, const float* b, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

// Their sums are exact in bf16.
float value_at(Rank rank, std::size_t index) { return float((index % 251 + 5 * rank) % 31); }

template <class Format>
void print_cost(const std::string& wiring, const CostModel& costs, DataType type, bool registered) {
  using Element = typename Format::Stored;
  constexpr std::size_t kCount = kLargeBytes / sizeof(Element);
  LiveJob job(wiring, costs);
  std::vector<std::vector<Element>> memory(job.size(), std::vector<Element>(2 * kCount));
  std::vector<Call> calls;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    Element* data = memory[rank].data();
    for (std::size_t i = 0; i < kCount; ++i) data[i] = Format::narrow(value_at(rank, i));
    if (registered) job.register_memory(rank, data, 2 * kLargeBytes);
    calls.push_back(Call::all_reduce({data, kCount, type}, {data + kCount, kCount, type}));
  }
  job.run(calls);

  const std::size_t fewest = kLargeBytes / sizeof(float) / job.size() * (job.size() - 1);
  std::vector<float> plain(3 * fewest, 1);
  std::vector<double> seconds, ratios;
  Cost worst;
  for (int round = 0; round < kRounds; ++round) {
    for (auto& each : memory) std::fill(each.begin() + kCount, each.end(), Element{});
    const std::vector<Cost> all = job.run(calls);
    worst = *std::max_element(all.begin(), all.end(),
                              [](const Cost& a, const Cost& b) { return a.seconds < b.seconds; });
    seconds.push_back(worst.seconds);
    ratios.push_back(worst.seconds / seconds_of([&] {
                       plain_sum(plain.data(), &plain[fewest], &plain[2 * fewest], fewest);
                     }));
  }
  for (std::size_t i = 0; i < kCount; ++i) {
    float sum = 0;
    for (Rank rank = 0; rank < job.size(); ++rank) sum += value_at(rank, i);
    for (const auto& each : memory) {
      if (Format::widen(each[kCount + i]) != sum) throw std::runtime_error("a sum is wrong");
    }
  }
  const double per_byte_sent = median(seconds) / double(worst.sent);
  fmt::print("| `{}` | {} | {} | {:.0f} | {:.2f} | {:.2f} | {:.2f} | {:.1f} |\n", wiring,
             type == DataType::Float32 ? "fp32" : "bf16", registered ? "yes" : "no",
             per_byte_sent * 1e12, double(worst.copied) / kLargeBytes,
             double(worst.reduced) / kLargeBytes, median(ratios),
             per_byte_sent * kBytesPerSecondAt200G);
  std::fflush(stdout);
}

void print_scaling(const std::string& wiring, const CostModel& costs) {
  constexpr int kCalls = 100;
  runtime::HelperThreads helper(1);
  ReplayedPeers peers(wiring, costs);
  std::vector<float> input(kCachedBytes / sizeof(float), 1), output(input.size());
  const auto seconds_with = [&](channel::Workers* workers) {
    peers.rank().engine.endpoint().use_workers(workers);
    return seconds_of([&] {
      for (int call = 0; call < kCalls; ++call) peers.run(Call::all_reduce(input, output));
    });
  };
  std::vector<double> alone, ratios;
  for (int round = 0; round < 3 * kRounds; ++round) {
    alone.push_back(seconds_with(nullptr));
    ratios.push_back(alone.back() / seconds_with(&helper));
  }
  fmt::print("| `{}` | {:.1f} | {:.2f} |\n", wiring, kCalls * kCachedBytes / median(alone) / 1e9,
             median(ratios));
}

void print_tables(const std::vector<std::string>& wirings) {
  const CostModel costs = join::costs_of({join::measure_processor()}, join::Carrier::Rdma);
  fmt::print(
      "| Wiring | Type | Registered | ms per GB sent | Copied | Reduced | Over a plain loop | "
      "Cores at 200G (derived) |\n|---|---|---|---|---|---|---|---|\n");
  for (const std::string& wiring : wirings) {
    print_cost<reduce::format::Plain<float>>(wiring, costs, DataType::Float32, true);
    print_cost<reduce::format::Bfloat16>(wiring, costs, DataType::Bfloat16, true);
    print_cost<reduce::format::Plain<float>>(wiring, costs, DataType::Float32, false);
  }
  fmt::print("\n| Wiring | GB/s of buffer, one worker | Two workers, over one |\n|---|---|---|\n");
  for (const std::string& wiring : wirings) print_scaling(wiring, costs);
}

}  // namespace
}  // namespace meshccl::rig

int main(int argc, char** argv) try {
  std::vector<std::string> wirings(argv + 1, argv + argc);
  if (wirings.empty()) wirings = {"pair@200G", "triangle", "ring:4", "spark4-mesh"};
  meshccl::rig::print_tables(wirings);
} catch (const std::exception& error) {
  fmt::print(stderr, "processor_cost: {}\n", error.what());
  return 1;
}
