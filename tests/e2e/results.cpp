// Scenarios in which nothing goes wrong.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "algorithms/names.hpp"
#include "tests/e2e/driver.hpp"

namespace meshccl::e2e {
namespace {

// Magnitudes so different that the order of a sum shows in its result.
float rough_value(int rank, std::size_t index, DataType type) {
  const std::uint64_t random = bench::mix(rank, index);
  const float value = std::ldexp(static_cast<float>(static_cast<std::int32_t>(random)),
                                 static_cast<int>(random >> 60) - 40);
  const std::uint32_t mask = type == DataType::Bfloat16 ? 0xffff0000 : 0xffffffff;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & mask);
}

// Float32 or Bfloat16, rounded to nearest even.
std::vector<std::byte> stored_as(const std::vector<float>& values, DataType type) {
  std::vector<std::byte> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = std::bit_cast<std::uint32_t>(values[i]);
    if (type == DataType::Bfloat16) bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    std::memcpy(&bytes[i * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

// Whether allreduce, reduce and reduce-scatter all give the sum in rank order.
bool sums_in_rank_order(Communicator& comm, std::size_t block, DataType type) {
  const std::size_t count = block * comm.size(), block_bytes = block * size_of(type);
  std::vector<float> own(count), sum(count);
  for (std::size_t i = 0; i < count; ++i) {
    own[i] = rough_value(comm.rank(), i, type);
    for (int rank = 0; rank < comm.size(); ++rank) sum[i] += rough_value(rank, i, type);
  }
  const std::vector<std::byte> input = stored_as(own, type), expected = stored_as(sum, type);
  const ConstBuffer in(input.data(), count, type);
  std::vector<std::byte> all(input.size()), first(input.size()), part(block_bytes);

  comm.all_reduce(in, {all.data(), count, type});
  comm.broadcast(all, first, 0);
  expect(all == first, fmt::format("rank {} has other bits than rank 0", comm.rank()));
  const int root = comm.size() - 1;
  comm.reduce(in, {first.data(), count, type}, ReduceOp::Sum, root);
  comm.reduce_scatter(in, {part.data(), block, type});
  return all == expected && (comm.rank() != root || first == expected) &&
         std::memcmp(part.data(), &expected[comm.rank() * block_bytes], block_bytes) == 0;
}

}  // namespace

// Every collective at each count, in place and out of place, with types, operators and roots drawn
// at random.
void matrix(const Words& counts) {
  Communicator comm = Communicator::from_env();
  SeededRandom random(comm.size());
  for (const std::string& count : counts) {
    for (const bench::Kind kind : every_kind()) {
      bench::Case what = random_case(random, kind, std::stoull(count), comm.size());
      CheckedCall(comm, what).run();
      what.in_place = !what.in_place;
      if (kind.works_in_place()) CheckedCall(comm, what).run();
    }
  }
  if (comm.rank() != 0) return;
  for (const auto each : {Collective::AllReduce, Collective::AllGather, Collective::Broadcast}) {
    say(fmt::format("{} by {}", name_of(each), comm.explain(each, 1 << 16).algorithm));
  }
}

// The whole job, then groups, then other groups within a reordered job, then the whole job again.
void groups(const Words&) {
  constexpr std::size_t kMost = 200'000;
  Communicator comm = Communicator::from_env();
  SeededRandom random(1);
  run_mixture(comm, random, 10, kMost);
  run_in_groups(comm, random, 20, kMost);
  Communicator turned = comm.split(0, (comm.rank() + 1) % comm.size());
  run_in_groups(turned, random, 20, kMost);

  // The others make no call, yet must relay for these two.
  const bool is_member = comm.rank() == 0 || comm.rank() == comm.size() / 2;
  Communicator pair = comm.split(is_member ? 0 : Communicator::kNoColor, 0);
  expect(static_cast<bool>(pair) == is_member, "kNoColor gave a communicator");
  SeededRandom own(2);
  if (is_member) run_mixture(pair, own, 10, kMost);
  run_mixture(comm, random, 10, kMost);
}

// All ranks must get the same bits; each says whether they are those of the sum in rank order.
void rounding(const Words& counts) {
  Communicator comm = Communicator::from_env();
  bool in_order = true;
  for (const std::string& count : counts) {
    for (const DataType type : {DataType::Float32, DataType::Bfloat16}) {
      in_order = sums_in_rank_order(comm, std::stoull(count), type) && in_order;
    }
  }
  say(in_order ? "rank order" : "another order");
}

}  // namespace meshccl::e2e
