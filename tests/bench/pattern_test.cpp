#include "perf/bench/pattern.hpp"

#include "algorithms/names.hpp"
#include "lib/reduce/reduce.hpp"
#include "perf/bench/measure.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::bench {
namespace {

using Bytes = std::vector<std::byte>;

// Folds from the last rank to the first, rounding at every step, as the worst schedule would.
Bytes fold_backwards(DataType type, ReduceOp op, std::size_t count, int ranks) {
  Bytes total(count * size_of(type)), next(total.size());
  for (int rank = ranks - 1; rank >= 0; --rank) {
    Pattern::contribution(type, count, 7, op, rank, ranks).fill(next.data());
    if (op == ReduceOp::PreMulSum) {
      reduce::scale(next.data(), next.data(), count, type, reduction_for(op, rank).scalar);
    }
    std::vector<const void*> inputs{next.data()};
    if (rank != ranks - 1) inputs.push_back(total.data());
    if (op == ReduceOp::Avg && reduce::is_narrow_float(type)) {
      const std::uint16_t counts[] = {1, static_cast<std::uint16_t>(ranks - 1 - rank)};
      reduce::average(total.data(), inputs, {counts, inputs.size()}, count, type);
    } else {
      reduce::reduce(total.data(), inputs, count, type, op,
                     op == ReduceOp::Avg && rank == 0 ? ranks : 1);
    }
  }
  return total;
}

TEST_CASE("a pattern's reduction is right in the worst order, for every type and operator") {
  constexpr std::size_t kCount = 101;
  for (int t = 0; t <= static_cast<int>(DataType::Uint16); ++t) {
    for (int o = 0; o <= static_cast<int>(ReduceOp::PreMulSum); ++o) {
      const auto type = static_cast<DataType>(t);
      const auto op = static_cast<ReduceOp>(o);
      if (!reduce::can_reduce(type, op)) continue;
      for (const int ranks : {1, 2, 3, 4, 7, 60, 256}) {
        INFO(name_of(type) << " " << name_of(op) << " on " << ranks);
        const Bytes result = fold_backwards(type, op, kCount, ranks);
        CHECK(Pattern::reduced(type, kCount, 7, op, ranks).count_wrong(result.data()) == 0);
      }
    }
  }
}

TEST_CASE("a pattern shows a changed, moved, missing or foreign element") {
  constexpr std::size_t kCount = 10000;
  const Pattern pattern = Pattern::random(DataType::Float32, kCount, 1);
  Bytes data(4 * (kCount + 1024));
  pattern.fill(data.data());
  CHECK(pattern.count_wrong(data.data()) == 0);
  CHECK(pattern.count_wrong(data.data() + 4096) == kCount);
  CHECK(Pattern::random(DataType::Float32, kCount, 2).count_wrong(data.data()) == kCount);
  data[4 * kCount - 1] ^= std::byte{1};
  CHECK(pattern.count_wrong(data.data()) == 1);
  pattern.poison(data.data());
  CHECK(pattern.count_wrong(data.data()) == kCount);
}

TEST_CASE("an average of narrow floats may be rounded, but not be one rank's input") {
  constexpr std::size_t kCount = 1000;
  using enum DataType;
  for (const DataType type : {Float16, Bfloat16, Float8e4m3, Float8e5m2}) {
    const Pattern pattern = Pattern::reduced(type, kCount, 7, ReduceOp::Avg, 4);
    Bytes data(kCount * size_of(type));
    Pattern::contribution(type, kCount, 7, ReduceOp::Avg, 1, 4).fill(data.data());
    CHECK(pattern.count_wrong(data.data()) > kCount / 2);
    pattern.poison(data.data());
    CHECK(pattern.count_wrong(data.data()) == kCount);
  }
}

TEST_CASE("samples give their mean, median and 99th percentile") {
  std::vector<double> samples;
  for (int value = 200; value > 0; --value) samples.push_back(value);
  CHECK(summarize(samples).mean == 100.5);
  CHECK(summarize(samples).median == 100.5);
  CHECK(summarize(samples).p99 == 198);
  CHECK(summarize({3}).p99 == 3);
}

}  // namespace
}  // namespace meshccl::bench
