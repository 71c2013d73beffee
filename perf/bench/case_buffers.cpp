#include "perf/bench/case_buffers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "algorithms/names.hpp"

namespace meshccl::bench {
namespace {

// In a block's pair of ranks: it comes from, or goes to, all of them.
constexpr int kEveryone = -1;

bool input_is_divided(Collective collective) {
  using enum Collective;
  return collective == ReduceScatter || collective == Scatter || collective == AllToAll;
}

bool output_is_divided(Collective collective) {
  using enum Collective;
  return collective == AllGather || collective == Gather || collective == AllToAll;
}

// The ranks between which a block of `rank`'s input or output passes; `other` is the block's index.
std::pair<int, int> ends_of_block(const Case& what, bool is_input, int rank, int other, int ranks) {
  using enum Collective;
  const int from = is_input ? rank : other, to = is_input ? other : rank;
  switch (what.kind.collective) {
    case AllGather:
    case Gather:
      return {from, kEveryone};
    case ReduceScatter:
    case Scatter:
      return {kEveryone, to};
    case AllToAll:
      return {from, to};
    case Send:
      return {is_input ? rank : (rank + ranks - 1) % ranks, kEveryone};
    default:
      return {kEveryone, kEveryone};
  }
}

}  // namespace

std::string Kind::name() const {
  return fmt::format("{}{}", name_of(collective), spread == Spread::Equal ? "" : "-v");
}

bool Kind::reduces() const {
  using enum Collective;
  return collective == AllReduce || collective == Reduce || collective == ReduceScatter;
}

bool Kind::has_root() const {
  using enum Collective;
  return collective == Broadcast || collective == Reduce || collective == Gather ||
         collective == Scatter;
}

bool Kind::works_in_place() const {
  using enum Collective;
  return collective != AllToAll && collective != Send && collective != Barrier;
}

std::vector<Kind> all_kinds() {
  std::vector<Kind> kinds;
  for (int value = 0; value <= static_cast<int>(Collective::Send); ++value) {
    const auto collective = static_cast<Collective>(value);
    kinds.push_back({collective});
    if (blocks_in_size(collective, 2) == 2) kinds.push_back({collective, Spread::Uneven});
  }
  return kinds;
}

Kind parse_kind(std::string_view text) {
  const bool variable = text.ends_with('v') || text.ends_with('V');
  std::string choices;
  for (const Kind kind : all_kinds()) {
    choices += kind.name() + ", ";
    const bool drop_suffix = kind.spread != Spread::Equal;
    if (drop_suffix && !variable) continue;
    try {
      if (parse_collective(text.substr(0, text.size() - drop_suffix)) == kind.collective) {
        return kind;
      }
    } catch (const Error&) {
      continue;
    }
  }
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("\"{}\" is not a collective; choose from {}all", text, choices));
}

std::string Case::describe() const {
  return fmt::format("{} of {} {}, {}, root {}, {}, seed {}", kind.name(), count, name_of(type),
                     kind.reduces() ? name_of(op) : "no operator", root,
                     in_place ? "in place" : "out of place", seed);
}

CaseBuffers::CaseBuffers(const Case& what, int rank, int ranks)
    : case_(what), rank_(rank), ranks_(ranks), input_(make_side(true)), output_(make_side(false)) {
  case_.in_place = what.in_place && what.kind.works_in_place();
}

std::size_t CaseBuffers::block_count(int from, int to) const {
  const std::size_t count = case_.count;
  if (case_.kind.spread == Spread::Equal) return count;
  if (case_.kind.spread == Spread::Ragged) {
    const std::uint64_t random = mix(mix(case_.seed, from), to);
    return random % 4 == 0 ? 0 : (random >> 2) % (2 * count + 1);
  }
  const int turn = (std::max(from, 0) + std::max(to, 0)) % ranks_;
  if (turn % 2 != 0) return count - count / 2;
  return turn + 1 < ranks_ ? count + count / 2 : count;
}

CaseBuffers::Side CaseBuffers::make_side(bool is_input) const {
  using enum Collective;
  const Collective collective = case_.kind.collective;
  const bool only_at_root = is_input ? collective == Broadcast || collective == Scatter
                                     : collective == Reduce || collective == Gather;
  Side side;
  if (collective == Barrier || (only_at_root && rank_ != case_.root)) return side;
  const bool is_divided = is_input ? input_is_divided(collective) : output_is_divided(collective);
  for (int block = 0; block < (is_divided ? ranks_ : 1); ++block) {
    const auto [from, to] = ends_of_block(case_, is_input, rank_, block, ranks_);
    side.from_to.emplace_back(from, to);
    side.counts.push_back(block_count(from, to));
    side.offsets.push_back(side.total);
    side.total += side.counts.back();
  }
  for (std::size_t i = 0; case_.kind.spread == Spread::Ragged && i < side.counts.size(); ++i) {
    side.offsets[i] = side.total - side.offsets[i] - side.counts[i];
  }
  return side;
}

std::size_t CaseBuffers::aligned_bytes(const Side& side) const {
  return (side.total * size_of(case_.type) + 63) / 64 * 64;
}

std::size_t CaseBuffers::bytes() const {
  return case_.in_place ? std::max(aligned_bytes(input_), aligned_bytes(output_))
                        : aligned_bytes(input_) + aligned_bytes(output_);
}

Blocks CaseBuffers::blocks(const Side& side, bool is_divided) const {
  if (!is_divided || case_.kind.spread == Spread::Equal) return {};
  return case_.kind.spread == Spread::Ragged ? Blocks{side.counts, side.offsets}
                                             : Blocks{side.counts};
}

void CaseBuffers::bind(std::byte* memory) {
  const Collective collective = case_.kind.collective;
  input_.data = output_.data = memory;
  if (!case_.in_place) {
    output_.data += aligned_bytes(input_);
  } else if (input_.counts.size() == 1 && output_.counts.size() > 1) {
    input_.data = block_data(output_, rank_);
  } else if (output_.counts.size() == 1 && input_.counts.size() > 1) {
    output_.data = block_data(input_, rank_);
  }
  const ConstBuffer in(input_.counts.empty() ? nullptr : input_.data, input_.total, case_.type);
  const Buffer out(output_.counts.empty() ? nullptr : output_.data, output_.total, case_.type);
  if (collective == Collective::Send) {
    calls_ = {Call::send(in, (rank_ + 1) % ranks_), Call::receive(out, output_.from_to[0].first)};
  } else if (collective == Collective::Barrier) {
    calls_ = {Call::barrier()};
  } else {
    calls_ = {{.collective = collective,
               .input = in,
               .output = out,
               .reduction = case_.kind.reduces() ? reduction_for(case_.op, rank_) : Reduction{},
               .peer = case_.kind.has_root() ? case_.root : 0,
               .input_blocks = blocks(input_, input_is_divided(collective)),
               .output_blocks = blocks(output_, output_is_divided(collective)),
               .variable = case_.kind.spread != Spread::Equal}};
  }
}

std::byte* CaseBuffers::block_data(const Side& side, std::size_t block) const {
  return side.data + side.offsets[block] * size_of(case_.type);
}

Pattern CaseBuffers::pattern(const Side& side, std::size_t block) const {
  const std::size_t count = side.counts[block];
  const std::uint64_t seed =
      mix(mix(case_.seed + 1, side.from_to[block].first), side.from_to[block].second);
  if (!case_.kind.reduces()) return Pattern::random(case_.type, count, seed);
  return &side == &input_ ? Pattern::contribution(case_.type, count, seed, case_.op, rank_, ranks_)
                          : Pattern::reduced(case_.type, count, seed, case_.op, ranks_);
}

void CaseBuffers::prepare() const {
  for (std::size_t block = 0; block < output_.counts.size(); ++block) {
    pattern(output_, block).poison(block_data(output_, block));
  }
  for (std::size_t block = 0; block < input_.counts.size(); ++block) {
    pattern(input_, block).fill(block_data(input_, block));
  }
}

std::size_t CaseBuffers::count_wrong() const {
  std::size_t wrong = 0;
  for (const Side* side : {&output_, &input_}) {
    if (side == &input_ && case_.in_place) break;
    for (std::size_t block = 0; block < side->counts.size(); ++block) {
      wrong += pattern(*side, block).count_wrong(block_data(*side, block));
    }
  }
  return wrong;
}

}  // namespace meshccl::bench
