#include "lib/engine/resolved_program.hpp"

#include <algorithm>

#include "algorithms/names.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::engine {
namespace {

using Action = ResolvedProgram::Action;

void add_once(std::vector<int>& members, int member) {
  const auto at = std::lower_bound(members.begin(), members.end(), member);
  if (at == members.end() || *at != member) members.insert(at, member);
}

// Says which member's block of the input, and of the output, a block of the plan is.
std::pair<int, int> block_owners(Collective collective, int block, int size) {
  using enum Collective;
  if (collective == AllGather || collective == Gather) return {-1, block};
  if (collective == ReduceScatter || collective == Scatter) return {block, -1};
  if (collective == AllToAll) return {block % size, block / size};
  return {-1, -1};
}

bool is_exchange(const ResolvedProgram& program, int self, std::size_t members) {
  if (!program.tiling.eager || program.scales || program.actions.size() != members + 1)
    return false;
  const Action& last = program.actions.back();
  if (last.inputs.size() != members || !last.store || !last.targets.empty() ||
      last.chunk.end - last.chunk.begin != program.units) {
    return false;
  }
  int member = 0;
  return std::all_of(last.inputs.begin(), last.inputs.end(), [&](std::uint32_t index) {
    const Action& input = program.actions[index];
    const int expected = member++;
    return expected == self ? input.kind == Step::Kind::Load && input.targets.size() == members - 1
                            : input.kind == Step::Kind::Receive && input.member == expected &&
                                  input.targets.empty();
  });
}

// A wide type is summed, and divided at the end. A partial sum of a narrow one could overflow, so
// each of its steps forms the mean of what it has.
void make_average(Action& action, const Program& program, DataType type, int size) {
  if (!reduce::is_narrow_float(type)) {
    action.divisor = action.store ? size : 1;
    return;
  }
  for (const std::uint32_t input : action.inputs)
    action.weights.push_back(program.steps[input].contributions);
}

// The planner's tiling leaves no room for scaled inputs. All members must use the same tile, so it
// is cut by what they all know: until the planner's buffers for one tile take at most half of the
// limit, and the inputs a quarter.
void make_room_for_scaling(Tiling& tiling, const Arguments& call, int size) {
  if (tiling.window == 1) tiling.tile_elements = (tiling.tile_elements + 1) / 2;
  const std::size_t input_bytes = size_of(call.type) * blocks_in_size(call.collective, size);
  tiling.tile_elements =
      std::min<std::uint64_t>(tiling.tile_elements, tiling.scratch_limit / 4 / input_bytes);
}

void lay_out_scratch(ResolvedProgram& resolved, const Program& program, const Arguments& call) {
  constexpr std::size_t kAlignment = 64, kUnplaced = ~std::size_t{0};
  std::uint64_t elements = resolved.tiling.tile_elements;
  if (!call.is_pairwise()) elements = std::min(elements, call.count);
  const auto reserve = [&](const Chunk& chunk) {
    const std::size_t bytes =
        (elements * (chunk.end - chunk.begin) / resolved.units + 1) * size_of(call.type);
    const std::size_t offset = resolved.scratch_bytes;
    resolved.scratch_bytes += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return offset;
  };
  std::vector<std::size_t> offsets(program.scratch_buffers, kUnplaced);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    if (step.scratch != Step::kNoScratch) {
      if (offsets[step.scratch] == kUnplaced) offsets[step.scratch] = reserve(step.chunk);
      resolved.actions[i].buffer = offsets[step.scratch];
    } else if (step.kind == Step::Kind::Load && resolved.scales) {
      resolved.actions[i].buffer = reserve(step.chunk);
    }
  }
}

}  // namespace

ResolvedProgram::ResolvedProgram(const Choice& choice, const Arguments& arguments,
                                 const Members& members)
    : tiling(choice.tiling), units(choice.plan->units), signature(Signature::of(arguments)) {
  signature.add_hash(choice.plan->hash);
  const Program& program = choice.plan->programs[members.self()];
  const auto lane = tiling.eager ? transport::Lane::Small : transport::Lane::Bulk;
  actions.reserve(program.steps.size());
  for (const Step& step : program.steps) {
    const auto index = static_cast<std::uint32_t>(actions.size());
    const bool is_load = step.kind == Step::Kind::Load;
    // An eager send is copied at once, so nothing can overwrite it.
    const bool stage = is_load && step.scratch != Step::kNoScratch && !tiling.eager;
    const auto [in, out] =
        block_owners(arguments.collective, static_cast<int>(step.chunk.block), members.size());
    Action& action = actions.emplace_back(
        Action{step.kind, step.store, stage, step.chunk, step.peer, in, out, step.inputs});
    for (const std::uint32_t input : step.inputs) actions[input].consumers.push_back(index);
    if (arguments.reduction.op == ReduceOp::Avg)
      make_average(action, program, arguments.type, members.size());
    for (const Send& send : step.sends) {
      auto& channel = members.endpoint().channel(members.ranks()[send.peer], lane, send.route);
      action.targets.push_back({&channel, send.peer, static_cast<std::uint16_t>(send.step)});
      add_once(receivers, send.peer);
    }
    if (is_load) loads.push_back(index);
    if (step.kind == Step::Kind::Receive) add_once(senders, step.peer);
    blocks.push_back(
        {arguments.count, std::max(in, 0) * arguments.count, std::max(out, 0) * arguments.count});
  }

  scales = arguments.reduction.op == ReduceOp::PreMulSum;
  if (scales && !tiling.eager) make_room_for_scaling(tiling, arguments, members.size());
  lay_out_scratch(*this, program, arguments);
  // Unlike the tile, the window may differ from member to member.
  const std::size_t fitting = tiling.scratch_limit / std::max<std::size_t>(scratch_bytes, 1);
  tiling.window = static_cast<std::uint32_t>(std::clamp<std::size_t>(fitting, 1, tiling.window));

  const bool reduces_all =
      arguments.collective == Collective::AllReduce || arguments.collective == Collective::Barrier;
  if (reduces_all && is_exchange(*this, members.self(), members.size())) {
    exchange = actions[loads[0]].targets;
  }
}

void ResolvedProgram::locate_blocks(const Operation& operation, std::vector<Block>& located) const {
  const Layout& layout = *operation.layout;
  const Arguments& call = operation.arguments;
  const bool in_divided = !layout.input.empty(), out_divided = !layout.output.empty();
  located.clear();
  for (const Action& action : actions) {
    const Extent input = in_divided ? layout.input[action.from_block]
                                    : Extent{0, call.input_bytes / size_of(call.type)};
    const Extent output = out_divided ? layout.output[action.into_block]
                                      : Extent{0, call.output_bytes / size_of(call.type)};
    const bool sized_by_input =
        in_divided != out_divided ? in_divided : action.kind == Step::Kind::Load;
    located.push_back({sized_by_input ? input.count : output.count, input.offset, output.offset});
  }
}

}  // namespace meshccl::engine
