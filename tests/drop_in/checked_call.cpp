// Data whose results are known.
#include <cmath>
#include <cstring>

#include "driver.hpp"

namespace drop_in_test {
namespace {

std::size_t bytes_of(ncclDataType_t type) {
  constexpr std::size_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kBytes[type];
}

/// For zero and normal numbers that the format holds exactly.
std::uint64_t float_bits(double value, int exponent_bits, int fraction_bits) {
  if (value == 0) return 0;
  int exponent = 0;
  const double fraction = std::frexp(std::abs(value), &exponent) * 2 - 1;
  const std::uint64_t sign = value < 0 ? 1 : 0;
  const std::uint64_t biased = exponent - 2 + (1 << (exponent_bits - 1));
  return (sign << exponent_bits | biased) << fraction_bits |
         static_cast<std::uint64_t>(std::ldexp(fraction, fraction_bits));
}

std::uint64_t bits_of(ncclDataType_t type, double value) {
  constexpr int kFields[][2] = {{5, 10}, {8, 23}, {11, 52}, {8, 7}, {4, 3}, {5, 2}};
  if (type < ncclFloat16) return static_cast<std::int64_t>(value);
  return float_bits(value, kFields[type - ncclFloat16][0], kFields[type - ncclFloat16][1]);
}

bool has_wide_input(Kind kind) {
  return kind == Kind::ReduceScatter || kind == Kind::AllToAll || kind == Kind::Scatter;
}

bool has_wide_output(Kind kind) {
  return kind == Kind::AllGather || kind == Kind::AllToAll || kind == Kind::Gather;
}

}  // namespace

std::string encode(ncclDataType_t type, std::size_t count, const Tensor::Values& values) {
  std::string bytes(count * bytes_of(type), 0);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = bits_of(type, values(i));
    std::memcpy(&bytes[i * bytes_of(type)], &bits, bytes_of(type));
  }
  return bytes;
}

double value_of(int rank, std::size_t index, int round) {
  const std::uint64_t mixed =
      (index + 1000003ULL * rank + 7919ULL * round + 1) * 0x9e3779b97f4a7c15;
  return static_cast<double>((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 60);
}

double sum_of(int ranks, std::size_t index, int round) {
  double sum = 0;
  for (int rank = 0; rank < ranks; ++rank) sum += value_of(rank, index, round);
  return sum;
}

Tensor::Tensor(ncclDataType_t type, std::size_t count) : type_(type) {
  CUDA(cuMemAlloc(&address_, (count + 1) * bytes_of(type)));
}

void* Tensor::at(std::size_t index) const {
  return reinterpret_cast<void*>(address_ + index * bytes_of(type_));
}

void Tensor::write(std::size_t first, std::size_t count, const Values& values, CUstream stream) {
  const std::string bytes = encode(type_, count, values);
  CUDA(cuMemcpyHtoDAsync(CUdeviceptr(at(first)), bytes.data(), bytes.size(), stream));
  CUDA(cuStreamSynchronize(stream));
}

void Tensor::expect(std::size_t first, std::size_t count, const Values& values, CUstream stream,
                    const std::string& what) const {
  std::string bytes(count * bytes_of(type_), 0);
  CUDA(cuMemcpyDtoHAsync(bytes.data(), CUdeviceptr(at(first)), bytes.size(), stream));
  CUDA(cuStreamSynchronize(stream));
  drop_in_test::expect(bytes == encode(type_, count, values), what + " has the right values");
}

CheckedCall::CheckedCall(ncclComm_t comm, Kind kind, std::size_t count, ncclDataType_t type,
                         bool in_place)
    : comm_(comm),
      kind_(kind),
      count_(count),
      type_(type),
      in_place_(in_place),
      rank_(rank_in(comm)),
      size_(size_of(comm)),
      root_(size_ - 1),
      inputs_(has_wide_input(kind) ? count * size_ : count),
      outputs_(has_wide_output(kind) ? count * size_ : count),
      first_(type, std::max(inputs_, outputs_)),
      second_(type, in_place ? 0 : outputs_) {
  if (in_place && inputs_ < outputs_) input_at_ = rank_ * count;
  if (in_place && outputs_ < inputs_) output_at_ = rank_ * count;
}

void CheckedCall::prepare(int round, CUstream stream) {
  round_ = round;
  first_.write(
      input_at_, inputs_, [&](std::size_t i) { return value_of(rank_, i, round); }, stream);
}

void CheckedCall::issue(CUstream stream) const {
  void* const in = input();
  void* const out = output();
  // A buffer that only the root uses may be null elsewhere.
  void* const root_in = rank_ == root_ ? in : nullptr;
  void* const root_out = rank_ == root_ ? out : nullptr;
  switch (kind_) {
    case Kind::AllReduce:
      return NCCL(ncclAllReduce(in, out, count_, type_, ncclSum, comm_, stream));
    case Kind::Reduce:
      return NCCL(ncclReduce(in, root_out, count_, type_, ncclSum, root_, comm_, stream));
    case Kind::Broadcast:
      if (in_place_) return NCCL(ncclBcast(out, count_, type_, root_, comm_, stream));
      return NCCL(ncclBroadcast(root_in, out, count_, type_, root_, comm_, stream));
    case Kind::AllGather:
      return NCCL(ncclAllGather(in, out, count_, type_, comm_, stream));
    case Kind::ReduceScatter:
      return NCCL(ncclReduceScatter(in, out, count_, type_, ncclSum, comm_, stream));
    case Kind::AllToAll:
      return NCCL(ncclAlltoAll(in, out, count_, type_, comm_, stream));
    case Kind::Gather:
      return NCCL(ncclGather(in, root_out, count_, type_, root_, comm_, stream));
    case Kind::Scatter:
      return NCCL(ncclScatter(root_in, out, count_, type_, root_, comm_, stream));
    case Kind::Shift:
      NCCL(ncclGroupStart());
      NCCL(ncclSend(in, count_, type_, (rank_ + 1) % size_, comm_, stream));
      NCCL(ncclRecv(out, count_, type_, (rank_ + size_ - 1) % size_, comm_, stream));
      return NCCL(ncclGroupEnd());
  }
}

double CheckedCall::expected(std::size_t index) const {
  const auto block = static_cast<int>(index / count_);
  const std::size_t within = index % count_, own = rank_ * count_ + within;
  switch (kind_) {
    case Kind::AllReduce:
    case Kind::Reduce:
      return sum_of(size_, index, round_);
    case Kind::Broadcast:
      return value_of(root_, index, round_);
    case Kind::AllGather:
    case Kind::Gather:
      return value_of(block, within, round_);
    case Kind::ReduceScatter:
      return sum_of(size_, own, round_);
    case Kind::AllToAll:
      return value_of(block, own, round_);
    case Kind::Scatter:
      return value_of(root_, own, round_);
    case Kind::Shift:
      break;
  }
  return value_of((rank_ + size_ - 1) % size_, index, round_);
}

void CheckedCall::verify(CUstream stream) const {
  const bool has_output = rank_ == root_ || (kind_ != Kind::Reduce && kind_ != Kind::Gather);
  (in_place_ ? first_ : second_)
      .expect(
          output_at_, has_output ? outputs_ : 0, [this](std::size_t i) { return expected(i); },
          stream,
          "call " + std::to_string(static_cast<int>(kind_)) + " of " + std::to_string(count_) +
              " of type " + std::to_string(type_) + (in_place_ ? " in place" : ""));
}

void CheckedCall::run(int round, CUstream stream) {
  prepare(round, stream);
  issue(stream);
  verify(stream);
}

void check_it_works(ncclComm_t comm) {
  const Stream stream;
  for (const Kind kind : {Kind::AllReduce, Kind::AllGather}) {
    CheckedCall(comm, kind, 100).run(0, stream);
  }
}

}  // namespace drop_in_test
