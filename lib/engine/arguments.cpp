#include "lib/engine/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>
#include <numeric>

#include "algorithms/names.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::engine {
namespace {

// Far above any host's memory, and low enough that no offset or tile index can overflow.
constexpr std::size_t kMaxBufferBytes = std::size_t{1} << 42;

enum class Use : std::uint8_t { None, One, PerRank };

struct BufferUse {
  Use input, output;
};

BufferUse buffer_use(Collective collective, bool root) {
  using enum Use;
  switch (collective) {
    case Collective::AllReduce:
      return {One, One};
    case Collective::AllGather:
      return {One, PerRank};
    case Collective::Broadcast:
      return {root ? One : None, One};
    case Collective::Reduce:
      return {One, root ? One : None};
    case Collective::ReduceScatter:
      return {PerRank, One};
    case Collective::Gather:
      return {One, root ? PerRank : None};
    case Collective::Scatter:
      return {root ? PerRank : None, One};
    case Collective::AllToAll:
      return {PerRank, PerRank};
    case Collective::Send:
      return {One, None};
    case Collective::Receive:
      return {None, One};
    default:
      return {None, None};
  }
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto x = reinterpret_cast<std::uintptr_t>(a), y = reinterpret_cast<std::uintptr_t>(b);
  return std::max(x, y) < std::min(x + a_bytes, y + b_bytes);
}

class CallChecker {
 public:
  CallChecker(const Call& call, int rank, int size) : call_(call), rank_(rank), size_(size) {}

  template <class... Values>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Values...> format,
                                                     Values&&... values) const {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} on rank {}: {}", name_of(call_.collective), rank_,
                            fmt::format(format, std::forward<Values>(values)...)));
  }

  // Returns the buffer's size in bytes.
  std::size_t check_buffer(const char* role, ConstBuffer buffer) const {
    const std::size_t element = size_of(buffer.type);
    if (element == 0) refuse("the {} has no such data type as {}", role, int(buffer.type));
    if (buffer.count > kMaxBufferBytes || buffer.count * element > kMaxBufferBytes) {
      refuse("the {} has {} elements, past the limit of 4 TiB; is the count negative?", role,
             buffer.count);
    }
    if (buffer.data == nullptr && buffer.count > 0) {
      refuse("the {} is null but has {} elements; pass its address", role, buffer.count);
    }
    return buffer.count * element;
  }

  // Returns the size of the largest block.
  std::size_t check_blocks(const char* role, const Blocks& blocks, std::size_t total,
                           bool written) const {
    const auto size = static_cast<std::size_t>(size_);
    if (blocks.counts.empty() && blocks.offsets.empty()) {
      if (total % size != 0) {
        refuse("the {} has {} elements; it needs an equal block for each of {} ranks", role, total,
               size);
      }
      return total / size;
    }
    if (!call_.variable) refuse("the {} has block counts; use the variable-count call", role);
    if (blocks.counts.size() != size ||
        (!blocks.offsets.empty() && blocks.offsets.size() != size)) {
      refuse("the {} has {} counts and {} offsets; give one for each of {} ranks", role,
             blocks.counts.size(), blocks.offsets.size(), size);
    }
    std::size_t next = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const std::size_t offset = blocks.offsets.empty() ? next : blocks.offsets[i];
      if (offset > total || blocks.counts[i] > total - offset) {
        refuse("rank {}'s block of {} elements at {} runs past the {}, which has {}", i,
               blocks.counts[i], offset, role, total);
      }
      if (written && offset < next) check_disjoint(blocks, i);
      next = std::max(next, offset + blocks.counts[i]);
    }
    return *std::max_element(blocks.counts.begin(), blocks.counts.end());
  }

  // Checks an input and an output against each other, and returns whether the call is in place.
  bool check_pair(BufferUse use, const Arguments& arguments) const {
    if (call_.input.type != call_.output.type) {
      refuse("the input is {} but the output is {}; use one type", name_of(call_.input.type),
             name_of(call_.output.type));
    }
    const Extent in = own(use.input, call_.input_blocks, call_.input.count);
    const Extent out = own(use.output, call_.output_blocks, call_.output.count);
    if (in.count != out.count) {
      refuse("this rank's block has {} elements in the input but {} in the output; make them equal",
             in.count, out.count);
    }
    if (!overlap(arguments.input, arguments.input_bytes, arguments.output,
                 arguments.output_bytes)) {
      return false;
    }
    if (call_.collective == Collective::AllToAll && size_ > 1) {
      refuse("the input and the output overlap; all-to-all needs separate buffers");
    }
    const std::size_t element = size_of(arguments.type);
    if (arguments.input + in.offset * element != arguments.output + out.offset * element) {
      refuse(
          "the input and the output overlap, but not in place; use separate buffers, or let "
          "this rank's block be at the same address in both");
    }
    return true;
  }

 private:
  Extent own(Use use, const Blocks& blocks, std::size_t total) const {
    return use == Use::One ? Extent{0, total} : extent_of(blocks, total, rank_, size_);
  }

  void check_disjoint(const Blocks& blocks, std::size_t last) const {
    for (std::size_t i = 0; i < last; ++i) {
      if (std::max(blocks.offsets[i], blocks.offsets[last]) <
          std::min(blocks.offsets[i] + blocks.counts[i],
                   blocks.offsets[last] + blocks.counts[last])) {
        refuse("the output blocks of ranks {} and {} overlap; correct the offsets", i, last);
      }
    }
  }

  const Call& call_;
  int rank_, size_;
};

[[gnu::noinline]] Arguments check_in_full(const Call& call, int rank, int size) {
  if (call.collective > Collective::Receive) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("there is no collective number {}", int(call.collective)));
  }
  const CallChecker checker(call, rank, size);
  Arguments arguments;
  arguments.collective = call.collective;
  arguments.tag = call.tag;
  arguments.at_most = call.at_most;
  if (arguments.has_root() || arguments.is_transfer()) {
    if (call.peer < 0 || call.peer >= size) {
      checker.refuse("the {} is {}; it must be a rank from 0 to {}",
                     arguments.is_transfer() ? "peer" : "root", call.peer, size - 1);
    }
    arguments.peer = call.peer;
  }

  const BufferUse use = buffer_use(call.collective, rank == call.peer);
  if (use.input != Use::None) {
    arguments.input_bytes = checker.check_buffer("input", call.input);
    arguments.input = static_cast<const std::byte*>(call.input.data);
    arguments.type = call.input.type;
    arguments.count = use.input == Use::One ? call.input.count
                                            : checker.check_blocks("input", call.input_blocks,
                                                                   call.input.count, false);
  }
  if (use.output != Use::None) {
    arguments.output_bytes = checker.check_buffer("output", call.output);
    arguments.output = static_cast<std::byte*>(call.output.data);
    arguments.type = call.output.type;
    arguments.count = std::max<std::uint64_t>(
        arguments.count, use.output == Use::One ? call.output.count
                                                : checker.check_blocks("output", call.output_blocks,
                                                                       call.output.count, true));
  }
  if (use.input != Use::None && use.output != Use::None) {
    arguments.in_place = checker.check_pair(use, arguments);
  }
  if (call.variable) {
    const BufferUse at_root = buffer_use(call.collective, true);
    arguments.variable = at_root.input == Use::PerRank || at_root.output == Use::PerRank;
  }

  if (arguments.reduces()) {
    arguments.reduction = call.reduction;
    if (call.reduction.op > ReduceOp::PreMulSum) {
      checker.refuse("there is no operator number {}", int(call.reduction.op));
    }
    if (!reduce::can_reduce(arguments.type, call.reduction.op)) {
      checker.refuse("{} is not defined for {}; use another operator or type",
                     name_of(call.reduction.op), name_of(arguments.type));
    }
  }
  return arguments;
}

}  // namespace

bool Arguments::conflicts_with(const Arguments& other) const {
  return overlap(output, output_bytes, other.output, other.output_bytes) ||
         overlap(output, output_bytes, other.input, other.input_bytes) ||
         overlap(input, input_bytes, other.output, other.output_bytes);
}

Extent extent_of(const Blocks& blocks, std::size_t total, int index, int size) {
  if (blocks.counts.empty()) return {total / size * index, total / size};
  if (!blocks.offsets.empty()) return {blocks.offsets[index], blocks.counts[index]};
  return {std::accumulate(blocks.counts.begin(), blocks.counts.begin() + index, std::size_t{0}),
          blocks.counts[index]};
}

Layout layout_of(const Call& call, int rank, int size) {
  const BufferUse use = buffer_use(call.collective, rank == call.peer);
  Layout layout;
  for (int member = 0; member < size; ++member) {
    if (use.input == Use::PerRank) {
      layout.input.push_back(extent_of(call.input_blocks, call.input.count, member, size));
    }
    if (use.output == Use::PerRank) {
      layout.output.push_back(extent_of(call.output_blocks, call.output.count, member, size));
    }
  }
  return layout;
}

Arguments check_call(const Call& call, int rank, int size) {
  // A valid allreduce of sums is the call whose latency matters most, so it skips the full check.
  const std::size_t bytes = call.input.count * size_of(call.input.type);
  const auto input = reinterpret_cast<std::uintptr_t>(call.input.data);
  const auto output = reinterpret_cast<std::uintptr_t>(call.output.data);
  if (call.collective != Collective::AllReduce || call.reduction.op != ReduceOp::Sum ||
      call.input.type != call.output.type || call.input.count != call.output.count ||
      call.input.count > kMaxBufferBytes / 8 || bytes == 0 || input == 0 || output == 0 ||
      (input != output && std::min(input - output, output - input) < bytes)) {
    return check_in_full(call, rank, size);
  }
  return {.collective = Collective::AllReduce,
          .type = call.input.type,
          .in_place = call.input.data == call.output.data,
          .count = call.input.count,
          .input = static_cast<const std::byte*>(call.input.data),
          .output = static_cast<std::byte*>(call.output.data),
          .input_bytes = bytes,
          .output_bytes = bytes};
}

}  // namespace meshccl::engine
