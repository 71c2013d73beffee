#include "lib/engine/recipe.hpp"

#include <algorithm>

namespace meshccl::engine {
namespace {

constexpr std::size_t kScratchAlignment = 64;

void add_once(std::vector<int>& members, int member) {
  const auto at = std::lower_bound(members.begin(), members.end(), member);
  if (at == members.end() || *at != member) members.insert(at, member);
}

// Which rank's block of the input, and of the output, a block of the plan is; -1 for the whole.
std::pair<int, int> block_owners(Collective collective, std::uint32_t block, int size) {
  const auto index = static_cast<int>(block);
  switch (collective) {
    case Collective::AllGather:
    case Collective::Gather:
      return {-1, index};
    case Collective::ReduceScatter:
    case Collective::Scatter:
      return {index, -1};
    case Collective::AllToAll:
      return {index % size, index / size};
    default:
      return {-1, -1};
  }
}

}  // namespace

Recipe::Recipe(const Choice& choice, const Arguments& arguments, std::span<const Rank> members,
               int self, channel::Endpoint& mesh)
    : tiling(choice.tiling),
      units(choice.plan->units),
      hash(choice.plan->hash),
      rank_order(choice.plan->rank_order) {
  const Program& program = choice.plan->programs[self];
  const transport::Lane lane = tiling.eager ? transport::Lane::Small : transport::Lane::Bulk;
  actions.reserve(program.steps.size());
  for (const Step& step : program.steps) {
    const auto index = static_cast<std::uint32_t>(actions.size());
    const bool is_load = step.kind == Step::Kind::Load;
    // An eager send is copied at once, so nothing can overwrite it.
    const bool stage = is_load && step.scratch != Step::kNoScratch && !tiling.eager;
    Action& action = actions.emplace_back(
        Action{step.kind, step.store, stage, step.chunk, step.peer, kNoBuffer, step.inputs});
    for (const std::uint32_t input : step.inputs) actions[input].consumers.push_back(index);
    for (const Send& send : step.sends) {
      action.targets.push_back({&mesh.channel(members[send.peer], lane, send.route), send.peer,
                                static_cast<std::uint16_t>(send.step)});
      add_once(receivers, send.peer);
    }
    if (is_load) loads.push_back(index);
    if (step.kind == Step::Kind::Receive) add_once(senders, step.peer);

    const auto [in, out] =
        block_owners(arguments.collective, step.chunk.block, static_cast<int>(members.size()));
    blocks.push_back(
        {arguments.count, std::max(in, 0) * arguments.count, std::max(out, 0) * arguments.count});
  }
  lay_out_scratch(program,
                  arguments.is_pairwise() ? tiling.tile_elements
                                          : std::min(tiling.tile_elements, arguments.count),
                  size_of(arguments.type));
  is_exchange = tiling.eager && has_exchange_shape(self, members.size());
}

bool Recipe::has_exchange_shape(int self, std::size_t members) const {
  if (members < 2 || actions.size() != members + 1) return false;
  const Action& fold = actions.back();
  if (fold.inputs.size() != members || !fold.store || !fold.targets.empty() ||
      fold.chunk.end - fold.chunk.begin != units) {
    return false;
  }
  int member = 0;
  return std::all_of(fold.inputs.begin(), fold.inputs.end(), [&](std::uint32_t index) {
    const Action& input = actions[index];
    const int expected = member++;
    return expected == self ? input.kind == Step::Kind::Load && input.targets.size() == members - 1
                            : input.kind == Step::Kind::Receive && input.member == expected &&
                                  input.targets.empty();
  });
}

void Recipe::lay_out_scratch(const Program& program, std::uint64_t elements,
                             std::size_t element_size) {
  std::size_t used = 0;
  const auto reserve = [&](const Chunk& chunk) {
    const std::size_t bytes = (elements * (chunk.end - chunk.begin) / units + 1) * element_size;
    return std::exchange(
        used, used + (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment);
  };
  std::vector<std::size_t> offsets(program.scratch_buffers, kNoBuffer);
  for (std::size_t i = 0; i < actions.size(); ++i) {
    const int buffer = program.steps[i].scratch;
    if (buffer == Step::kNoScratch) continue;
    if (offsets[buffer] == kNoBuffer) offsets[buffer] = reserve(actions[i].chunk);
    actions[i].buffer = offsets[buffer];
  }
  scratch_bytes = used;
  for (const std::uint32_t load : loads) {
    if (actions[load].buffer == kNoBuffer) actions[load].buffer = reserve(actions[load].chunk);
  }
  scaled_scratch_bytes = used;
}

void Recipe::locate_blocks(const Call& call, int self, int size,
                           std::vector<Block>& located) const {
  const bool rooted =
      call.collective == Collective::Gather || call.collective == Collective::Scatter;
  const bool knows_blocks = !rooted || call.peer == self;
  located.clear();
  for (const Action& action : actions) {
    const auto [in, out] = block_owners(call.collective, action.chunk.block, size);
    const bool in_divided = in >= 0 && knows_blocks, out_divided = out >= 0 && knows_blocks;
    const Extent input = in_divided ? extent_of(call.input_blocks, call.input.count, in, size)
                                    : Extent{0, call.input.count};
    const Extent output = out_divided ? extent_of(call.output_blocks, call.output.count, out, size)
                                      : Extent{0, call.output.count};
    const bool sized_by_input =
        in_divided != out_divided ? in_divided : action.kind == Step::Kind::Load;
    located.push_back({sized_by_input ? input.count : output.count, input.offset, output.offset});
  }
}

}  // namespace meshccl::engine
