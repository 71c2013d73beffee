#include "lib/engine/collective.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "lib/engine/engine.hpp"
#include "lib/os/copy.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::engine {
namespace {

constexpr std::uint32_t kAllTiles = std::numeric_limits<std::uint32_t>::max();
// A few microseconds of work: enough to be worth handing to another core.
constexpr std::size_t kFoldPartBytes = 32 << 10;

void copy_unless_same(void* to, const void* from, std::size_t bytes) {
  if (to != from) os::copy_payload(to, from, bytes);
}

bool overflows_easily(DataType type) {
  return type == DataType::Float16 || type == DataType::Float8e4m3 || type == DataType::Float8e5m2;
}

// Grants and acknowledgements are sent this many tiles apart.
std::uint32_t stride_of(std::uint32_t window) { return std::max(1U, window / 4); }

}  // namespace

void CollectiveOperation::prepare(const Call& call, std::shared_ptr<const Recipe> recipe,
                                  std::uint64_t call_number) {
  recipe_ = std::move(recipe);
  number = call_number;
  inputs_sent = false;
  bulk = !recipe_->tiling.eager;
  element_size_ = size_of(arguments.type);
  blocks_ = recipe_->blocks.data();
  std::uint64_t hash = recipe_->hash;
  if (arguments.variable) {
    recipe_->locate_blocks(call, group->rank(), group->size(), own_blocks_);
    blocks_ = own_blocks_.data();
    if (!arguments.is_pairwise()) {
      const Blocks& known = arguments.reduces() ? call.input_blocks : call.output_blocks;
      for (int i = 0; i < group->size(); ++i) {
        hash = mix_hash(hash, known.counts.empty() ? arguments.count : known.counts[i]);
      }
    }
  }
  signature = Signature::of(arguments, hash);

  const ReduceOp op = arguments.reduction.op;
  scales_ = op == ReduceOp::PreMulSum;
  factor_ = scales_ ? arguments.reduction.scalar : 1;
  divisor_ = op == ReduceOp::Avg ? group->size() : 1;
  // A partial sum travels in the narrow type, where it could overflow though the mean does not.
  // Scaling by a power of two prevents that, and changes no bit but those of subnormals.
  if (op == ReduceOp::Avg && !recipe_->rank_order && overflows_easily(arguments.type)) {
    scales_ = true;
    factor_ = 1.0 / std::bit_ceil(static_cast<unsigned>(group->size()));
    divisor_ *= factor_;
  }
}

void CollectiveOperation::start() {
  const Tiling& tiling = recipe_->tiling;
  scratch_stride_ = scales_ ? recipe_->scaled_scratch_bytes : recipe_->scratch_bytes;
  base_ = opened_ = granted_ = 0;
  tile_count_ = window_ = 1;
  if (bulk) {
    if (arguments.count > 0) tile_count_ += (arguments.count - 1) / tiling.tile_elements;
    window_ = std::min(tiling.window, tile_count_);
    grants_.assign(group->size(), 0);
    if (scratch_stride_ > 0) bulk_scratch_ = engine_.scratch().take(scratch_stride_ * window_);
    scratch_ = bulk_scratch_.data.get();
  } else {
    eager_scratch_.reserve(scratch_stride_);
    scratch_ = eager_scratch_.data.get();
  }
  if (tiles_.size() < window_) tiles_.resize(window_);
  const std::size_t values = window_ * recipe_->actions.size();
  if (values_.size() < values) values_.resize(values);
  advance();
}

// Each call opens at most one window, so that a long local copy cannot keep the links unserved.
void CollectiveOperation::advance() {
  while (base_ < opened_ && tiles_[base_ % window_].pending == 0) ++base_;
  if (base_ == tile_count_) return group->finish(*this);
  while (opened_ < std::min(tile_count_, base_ + window_)) open(view(opened_++));
  if (bulk) send_grants();
}

void CollectiveOperation::clear() {
  if (bulk) engine_.scratch().give_back(std::exchange(bulk_scratch_, {}));
  // A caller may hold thousands of finished calls, which must not each keep their buffers.
  if (engine_.has_many_collectives()) {
    eager_scratch_ = {};
    values_ = std::vector<Value>();
  }
  held_.clear();
  recipe_.reset();
}

CollectiveOperation::TileView CollectiveOperation::view(std::uint32_t tile) {
  const std::size_t slot = tile % window_;
  return {tile, tiles_[slot], values_.data() + slot * recipe_->actions.size(),
          scratch_ + slot * scratch_stride_};
}

void CollectiveOperation::open(const TileView& tile) {
  const Recipe& recipe = *recipe_;
  const std::uint64_t start = tile.index * recipe.tiling.tile_elements;
  // One more than its actions, so that the tile cannot end while it is being opened.
  tile.state = {1, engine_.next_priority()};
  Value* value = tile.values;
  const Recipe::Block* block = blocks_;
  for (const Recipe::Action& action : recipe.actions) {
    const std::uint64_t length =
        std::min(block->count - std::min(block->count, start), recipe.tiling.tile_elements);
    const std::uint64_t begin = length * action.chunk.begin / recipe.units;
    const std::uint64_t end = length * action.chunk.end / recipe.units;
    const bool live = end > begin || (tile.index == 0 && action.chunk.begin == 0);
    const auto inputs = static_cast<std::uint32_t>(std::max<std::size_t>(action.inputs.size(), 1));
    *value++ = {nullptr, start + begin, static_cast<std::uint32_t>((end - begin) * element_size_),
                live ? inputs : 0};
    tile.state.pending += live ? 1 : 0;
    ++block;
  }
  for (const std::uint32_t action : recipe.loads) {
    if (tile.values[action].missing > 0) load(tile, action);
  }
  on_returned(tile.index);
}

std::byte* CollectiveOperation::home_of(const TileView& tile, std::uint32_t action) const {
  if (!recipe_->actions[action].store) return tile.scratch + recipe_->actions[action].buffer;
  return arguments.output + (blocks_[action].output + tile.values[action].first) * element_size_;
}

void CollectiveOperation::load(const TileView& tile, std::uint32_t action) {
  const Recipe::Action& step = recipe_->actions[action];
  Value& value = tile.values[action];
  value.missing = 0;
  value.data = arguments.input + (blocks_[action].input + value.first) * element_size_;
  if (scales_ || (step.stage && arguments.in_place)) {
    std::byte* aside = tile.scratch + step.buffer;
    if (scales_) {
      reduce::scale(aside, value.data, value.bytes / element_size_, arguments.type, factor_);
    } else {
      copy_unless_same(aside, value.data, value.bytes);
    }
    value.data = aside;
  }
  // The sends go first, so that the copy overlaps with them.
  pass_on(tile, action);
  if (step.store) copy_unless_same(home_of(tile, action), value.data, value.bytes);
}

void CollectiveOperation::fold(const TileView& tile, std::uint32_t action) {
  const Recipe::Action& step = recipe_->actions[action];
  Value& value = tile.values[action];
  std::byte* home = home_of(tile, action);
  const auto fold_part = [&](std::size_t from, std::size_t to) {
    std::array<const void*, kMaxRanks> inputs;
    std::size_t count = 0;
    for (const std::uint32_t input : step.inputs) inputs[count++] = tile.values[input].data + from;
    reduce::reduce(home + from, {inputs.data(), count}, (to - from) / element_size_, arguments.type,
                   arguments.reduction.op, step.store ? divisor_ : 1.0);
  };
  channel::Workers* const workers = engine_.mesh().workers();
  if (workers != nullptr && value.bytes >= 2 * kFoldPartBytes) {
    workers->run((value.bytes + kFoldPartBytes - 1) / kFoldPartBytes, [&](std::size_t part) {
      fold_part(part * kFoldPartBytes,
                std::min<std::size_t>((part + 1) * kFoldPartBytes, value.bytes));
    });
  } else if (value.bytes > 0) {
    fold_part(0, value.bytes);
  }
  value.data = home;
  pass_on(tile, action);
}

// The action's value exists: sends it, and runs what it completes.
void CollectiveOperation::pass_on(const TileView& tile, std::uint32_t action) {
  const Recipe::Action& step = recipe_->actions[action];
  for (const Recipe::Target& target : step.targets) {
    if (bulk) {
      ++tile.state.pending;
      if (tile.index >= grants_[target.member]) {
        held_.push_back({tile.index, action, &target});
        continue;
      }
    }
    if (!inputs_sent) transmit(tile, action, target);
  }
  for (const std::uint32_t consumer : step.consumers) {
    if (--tile.values[consumer].missing == 0) fold(tile, consumer);
  }
  if (--tile.state.pending == 0) engine_.schedule(*this);
}

transport::FrameHeader CollectiveOperation::header_for(FrameKind kind) const {
  transport::FrameHeader header = group->header(kind);
  header.operation = static_cast<std::uint32_t>(number);
  header.signature = signature.bits;
  header.count = signature.count;
  return header;
}

void CollectiveOperation::transmit(const TileView& tile, std::uint32_t action,
                                   const Recipe::Target& target) {
  const Value& value = tile.values[action];
  transport::FrameHeader header = header_for(FrameKind::Data);
  header.length = value.bytes;
  header.tile = tile.index;
  header.step = target.step;
  if (arguments.is_pairwise()) header.count = blocks_[action].count;
  group->note_told(target.member, number);
  if (!bulk) return engine_.mesh().send(*target.channel, header, value.data);

  // An acknowledgement covers this action's earlier tiles too. The last tile of a block may be too
  // short to have this chunk, so the one before it asks as well.
  const bool near_end = (tile.index + 2ULL) * recipe_->tiling.tile_elements > blocks_[action].count;
  if (near_end || (tile.index + 1) % stride_of(window_) == 0) header.flags |= channel::kAckNow;
  engine_.mesh().lend(*target.channel, header, value.data, *this, header.tile, tile.state.priority);
}

void CollectiveOperation::on_returned(std::uint32_t tile) {
  moved();
  if (--tiles_[tile % window_].pending == 0) engine_.schedule(*this);
}

void CollectiveOperation::send_grants() {
  if (granted_ == kAllTiles || (opened_ < tile_count_ && opened_ < granted_ + stride_of(window_))) {
    return;
  }
  granted_ = opened_ == tile_count_ ? kAllTiles : opened_;
  for (const int member : recipe_->senders) {
    transport::FrameHeader header = header_for(FrameKind::Grant);
    header.tile = granted_;
    group->note_told(member, number);
    group->send(member, header);
  }
}

void CollectiveOperation::grant(int member, std::uint32_t tiles) {
  if (!bulk) return;
  moved();
  grants_[member] = std::max(grants_[member], tiles);
  std::erase_if(held_, [&](const HeldSend& send) {
    if (send.target->member != member || send.tile >= tiles) return false;
    transmit(view(send.tile), send.action, *send.target);
    return true;
  });
}

bool CollectiveOperation::expects(const transport::FrameHeader& header, int member) {
  if (header.tile < base_ || header.tile >= opened_ || header.step >= recipe_->actions.size()) {
    return false;
  }
  const Recipe::Action& step = recipe_->actions[header.step];
  const Value& value = view(header.tile).values[header.step];
  return step.kind == Step::Kind::Receive && step.member == member && value.missing == 1 &&
         value.bytes == header.length &&
         (!arguments.is_pairwise() || header.count == blocks_[header.step].count);
}

std::byte* CollectiveOperation::place(const transport::FrameHeader& header, int member) {
  return expects(header, member) ? home_of(view(header.tile), header.step) : nullptr;
}

void CollectiveOperation::receive(const transport::FrameHeader& header, int member,
                                  const std::byte* payload) {
  if (!expects(header, member)) {
    if (header.step < recipe_->actions.size() && header.count != blocks_[header.step].count &&
        arguments.is_pairwise()) {
      return group->fail(
          ErrorCode::InvalidUsage,
          fmt::format("in {}, rank {} sends {} elements to rank {}, which expects "
                      "{}; make the counts match",
                      describe(), member, header.count, group->rank(), blocks_[header.step].count));
    }
    return group->fail_on_frame(member);
  }
  moved();
  const TileView tile = view(header.tile);
  const Recipe::Action& step = recipe_->actions[header.step];
  Value& value = tile.values[header.step];
  value.missing = 0;
  // A payload that is used up at once is read where the link has it.
  const bool used_at_once =
      !step.store && (!bulk || step.targets.empty()) &&
      std::all_of(step.consumers.begin(), step.consumers.end(),
                  [&](std::uint32_t consumer) { return tile.values[consumer].missing == 1; });
  if (used_at_once) {
    value.data = payload;
  } else {
    std::byte* home = home_of(tile, header.step);
    copy_unless_same(home, payload, value.bytes);
    value.data = home;
  }
  pass_on(tile, header.step);
}

MemberSet CollectiveOperation::awaited() const {
  MemberSet members;
  if (!started) return group->members_without_credit(*this);
  for (const HeldSend& send : held_) members.set(send.target->member);
  const std::size_t actions = recipe_->actions.size();
  for (std::uint32_t tile = base_; tile < opened_; ++tile) {
    for (std::size_t i = 0; i < actions; ++i) {
      const Recipe::Action& step = recipe_->actions[i];
      if (step.kind == Step::Kind::Receive && values_[tile % window_ * actions + i].missing > 0) {
        members.set(step.member);
      }
    }
  }
  return members;
}

std::string CollectiveOperation::describe() const {
  return fmt::format("call {} ({})", number + 1, signature.describe());
}

}  // namespace meshccl::engine
