#include "lib/engine/executor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "lib/os/copy.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::engine {
namespace {

constexpr std::uint32_t kAllTiles = std::numeric_limits<std::uint32_t>::max();
// Reducing this much takes a few microseconds, which is worth handing to another core.
constexpr std::size_t kWorkerShareBytes = 32 << 10;

void copy_unless_same(void* to, const void* from, std::size_t bytes) {
  if (to != from) os::copy_payload(to, from, bytes);
}

[[gnu::always_inline]] inline void run_reduction(const ResolvedProgram::Action& step,
                                                 const Arguments& call, void* out,
                                                 std::span<const void* const> inputs,
                                                 std::size_t count) {
  if (!step.weights.empty()) return reduce::average(out, inputs, step.weights, count, call.type);
  reduce::reduce(out, inputs, count, call.type, call.reduction.op, step.divisor);
}

// Grants and acknowledgements are sent this many tiles apart.
std::uint32_t stride_of(std::uint32_t window) { return std::max(1U, window / 4); }

}  // namespace

Executor::Executor(Members& members, EagerWindow& eager_window, Activity& activity,
                   ScratchPool& pool)
    : members_(members),
      eager_window_(eager_window),
      activity_(activity),
      pool_(pool),
      inputs_(members.size()),
      posted_([this](PostedReductions::Step step) {
        const Tile& tile = tile_at(step.tile);
        reduce_bytes(tile, step.action, 0, tile.values[step.action].bytes);
      }) {}

// Where every member knows the size of every block, they must agree on those too.
void Executor::sign_layout(Operation& operation) {
  std::uint64_t hash = 0;
  for (const auto* extents : {&operation.layout->input, &operation.layout->output}) {
    for (const Extent& extent : *extents) hash = mix_hash(hash, extent.count);
  }
  operation.signature.add_hash(hash);
}

void Executor::stop_lending() {
  lending_ = false;
  posted_.drop();
  if (!is_complete()) members_.endpoint().disown(*this);
  activity_.count_bulk(-1);
  pool_.give_back(std::exchange(bulk_scratch_, {}));
  held_.clear();
}

inline Data Executor::data_for(const Target& target, std::uint32_t tile) {
  eager_window_.note_told(target.member, operation_->number);
  const Signature& signature = operation_->signature;
  const auto call = static_cast<std::uint32_t>(operation_->number);
  return {members_.id(), signature.bits, signature.count, target.step, call, tile};
}

// An exchange sends and receives the frames that its program says, but keeps no state for tiles and
// actions, which would take longer than a frame takes to cross shared memory.
void Executor::start_exchange() {
  const Arguments& call = operation_->arguments;
  for (const Target& target : program_->exchange) {
    FrameHeader header = channel::make_header(data_for(target, 0), call.input_bytes);
    members_.endpoint().send(*target.channel, header, call.input);
    inputs_[target.member] = nullptr;
  }
  inputs_[members_.self()] = call.input;
  missing_inputs_ = members_.size() - 1;
}

void Executor::receive_in_exchange(std::uint32_t bytes, int member, const std::byte* payload) {
  const Arguments& call = operation_->arguments;
  if (bytes != call.input_bytes || inputs_[member] != nullptr) members_.refuse_frame(member);
  if (--missing_inputs_ > 0) return keep_input(bytes, member, payload);
  inputs_[member] = payload;
  base_ = tile_count_;
  if (bytes > 0) run_reduction(program_->actions.back(), call, call.output, inputs_, call.count);
}

[[gnu::noinline]] void Executor::keep_input(std::size_t bytes, int member,
                                            const std::byte* payload) {
  // The extra byte gives even an empty input an address.
  eager_scratch_.reserve(inputs_.size() * bytes + 1);
  std::byte* kept = eager_scratch_.data.get() + member * bytes;
  os::copy_payload(kept, payload, bytes);
  inputs_[member] = kept;
}

void Executor::start_tiles() {
  const ResolvedProgram& program = *program_;
  const Arguments& call = operation_->arguments;
  element_size_ = size_of(call.type);
  if (operation_->layout) program.locate_blocks(*operation_, own_blocks_);
  blocks_ = operation_->layout ? own_blocks_.data() : program.blocks.data();
  window_ = 1;
  if (is_bulk()) {
    if (call.count > 0) tile_count_ += (call.count - 1) / program.tiling.tile_elements;
    window_ = std::min(program.tiling.window, tile_count_);
    granted_ = 0;
    grants_.assign(members_.size(), 0);
    if (program.scratch_bytes > 0) bulk_scratch_ = pool_.take(program.scratch_bytes * window_);
    lending_ = true;
    activity_.count_bulk(1);
  } else {
    eager_scratch_.reserve(program.scratch_bytes);
  }
  tiles_.resize(std::max<std::size_t>(tiles_.size(), window_));
  values_.resize(std::max(values_.size(), window_ * program.actions.size()));
  std::byte* scratch = (is_bulk() ? bulk_scratch_ : eager_scratch_).data.get();
  for (std::size_t slot = 0; slot < window_; ++slot) {
    tiles_[slot].values = &values_[slot * program.actions.size()];
    tiles_[slot].scratch = scratch + slot * program.scratch_bytes;
  }
  is_bulk() ? advance() : open(opened_++);
}

void Executor::advance() {
  if (!lending_) return;
  posted_.help();
  while (const auto step = posted_.take_done()) pass_on(tile_at(step->tile), step->action);
  if (!posted_.empty()) activity_.schedule(members_.id());
  // At most one window is opened here, so that a long local copy cannot keep the links unserved.
  for (const auto end = std::min(tile_count_, base_ + window_); opened_ < end;) open(opened_++);
  send_grants();
}

void Executor::open(std::uint32_t index) {
  const ResolvedProgram& program = *program_;
  const std::uint64_t start = index * program.tiling.tile_elements;
  Tile& tile = tile_at(index);
  tile.index = index;
  tile.priority = activity_.next_priority();
  // The opening counts as one more action, so that the tile cannot end in the middle of it.
  tile.pending = 1;
  Value* value = tile.values;
  const ResolvedProgram::Block* block = blocks_;
  for (const ResolvedProgram::Action& action : program.actions) {
    const std::uint64_t length =
        std::min(block->count - std::min(block->count, start), program.tiling.tile_elements);
    const std::uint64_t begin = length * action.chunk.begin / program.units;
    const std::uint64_t end = length * action.chunk.end / program.units;
    const bool live = end > begin || (index == 0 && action.chunk.begin == 0);
    const auto inputs = static_cast<std::uint32_t>(std::max<std::size_t>(action.inputs.size(), 1));
    *value++ = {nullptr, start + begin, static_cast<std::uint32_t>((end - begin) * element_size_),
                live ? inputs : 0};
    tile.pending += live ? 1 : 0;
    ++block;
  }
  for (const std::uint32_t action : program.loads) {
    if (tile.values[action].missing > 0) load(tile, action);
  }
  operation_->note_moved();
  count_done(tile);
}

// A value lives in the caller's output if it is final, and otherwise in the tile's scratch.
std::byte* Executor::home_of(const Tile& tile, std::uint32_t action) const {
  if (!program_->actions[action].store) return tile.scratch + program_->actions[action].buffer;
  return operation_->arguments.output +
         (blocks_[action].output + tile.values[action].first) * element_size_;
}

void Executor::load(Tile& tile, std::uint32_t action) {
  const Arguments& call = operation_->arguments;
  const ResolvedProgram::Action& step = program_->actions[action];
  Value& value = tile.values[action];
  value.missing = 0;
  value.data = call.input + (blocks_[action].input + value.first) * element_size_;
  if (program_->scales || (step.stage && call.in_place)) {
    std::byte* aside = tile.scratch + step.buffer;
    if (program_->scales) {
      reduce::scale(aside, value.data, value.bytes / element_size_, call.type,
                    call.reduction.scalar);
    } else {
      copy_unless_same(aside, value.data, value.bytes);
    }
    value.data = aside;
  }
  // The sends go first, so that the copy overlaps with them.
  pass_on(tile, action);
  if (step.store) copy_unless_same(home_of(tile, action), value.data, value.bytes);
}

void Executor::reduce_bytes(const Tile& tile, std::uint32_t action, std::size_t from,
                            std::size_t to) const {
  const ResolvedProgram::Action& step = program_->actions[action];
  std::array<const void*, kMaxRanks> inputs;
  std::size_t count = 0;
  for (const std::uint32_t input : step.inputs) inputs[count++] = tile.values[input].data + from;
  run_reduction(step, operation_->arguments, home_of(tile, action) + from, {inputs.data(), count},
                (to - from) / element_size_);
}

void Executor::combine(Tile& tile, std::uint32_t action) {
  Value& value = tile.values[action];
  value.data = home_of(tile, action);
  channel::Workers* workers = members_.endpoint().workers();
  if (workers != nullptr && lending_ && !borrows_payload_ && value.bytes >= kWorkerShareBytes) {
    posted_.post(*workers, {tile.index, action});
    return activity_.schedule(members_.id());
  }
  if (workers != nullptr && value.bytes >= 2 * kWorkerShareBytes) {
    workers->run((value.bytes + kWorkerShareBytes - 1) / kWorkerShareBytes, [&](std::size_t share) {
      reduce_bytes(tile, action, share * kWorkerShareBytes,
                   std::min<std::size_t>((share + 1) * kWorkerShareBytes, value.bytes));
    });
  } else if (value.bytes > 0) {
    reduce_bytes(tile, action, 0, value.bytes);
  }
  posted_.empty() ? pass_on(tile, action) : posted_.append_done({tile.index, action});
}

// Sends a value that now exists, and runs each reduction for which it was the last input.
void Executor::pass_on(Tile& tile, std::uint32_t action) {
  const ResolvedProgram::Action& step = program_->actions[action];
  for (const Target& target : step.targets) {
    if (lending_) ++tile.pending;
    if (lending_ && tile.index >= grants_[target.member]) {
      held_.push_back({tile.index, action, &target});
    } else {
      transmit(tile, action, target);
    }
  }
  for (const std::uint32_t consumer : step.consumers) {
    if (--tile.values[consumer].missing == 0) combine(tile, consumer);
  }
  count_done(tile);
}

void Executor::transmit(const Tile& tile, std::uint32_t action, const Target& target) {
  const Value& value = tile.values[action];
  Data data = data_for(target, tile.index);
  if (operation_->arguments.is_pairwise()) data.count = blocks_[action].count;
  FrameHeader header = channel::make_header(data, value.bytes);
  if (!lending_) return members_.endpoint().send(*target.channel, header, value.data);

  // An acknowledgement covers this action's earlier tiles too. The last tile of a block may be too
  // short to have this chunk, so the one before it asks as well.
  const bool near_end =
      (tile.index + 2ULL) * program_->tiling.tile_elements > blocks_[action].count;
  if (near_end || (tile.index + 1) % stride_of(window_) == 0) header.flags |= channel::kAckNow;
  members_.endpoint().lend(*target.channel, header, value.data, *this, tile.index, tile.priority);
}

void Executor::on_returned(std::uint32_t tile) {
  operation_->note_moved();
  count_done(tile_at(tile));
}

void Executor::count_done(Tile& tile) {
  if (--tile.pending > 0 || tile.index != base_) return;
  while (base_ < opened_ && tile_at(base_).pending == 0) ++base_;
  if (lending_) activity_.schedule(members_.id());
}

void Executor::send_grants() {
  if (granted_ == kAllTiles || (opened_ < tile_count_ && opened_ < granted_ + stride_of(window_))) {
    return;
  }
  granted_ = opened_ == tile_count_ ? kAllTiles : opened_;
  const Signature& signature = operation_->signature;
  for (const int member : program_->senders) {
    eager_window_.note_told(member, operation_->number);
    members_.send(member, Grant{members_.id(), signature.bits, signature.count,
                                static_cast<std::uint32_t>(operation_->number), granted_});
  }
}

void Executor::grant(int member, std::uint32_t tiles) {
  if (!lending_) return;
  operation_->note_moved();
  grants_[member] = std::max(grants_[member], tiles);
  std::erase_if(held_, [&](const HeldSend& send) {
    if (send.target->member != member || send.tile >= tiles) return false;
    transmit(tile_at(send.tile), send.action, *send.target);
    return true;
  });
}

bool Executor::expects(const Data& data, std::uint32_t bytes, int member) {
  if (data.tile < base_ || data.tile >= opened_ || data.step >= program_->actions.size()) {
    return false;
  }
  const ResolvedProgram::Action& step = program_->actions[data.step];
  const Value& value = tile_at(data.tile).values[data.step];
  return step.kind == Step::Kind::Receive && step.member == member && value.missing == 1 &&
         value.bytes == bytes &&
         (!operation_->arguments.is_pairwise() || data.count == blocks_[data.step].count);
}

std::byte* Executor::place(const Data& data, std::uint32_t bytes, int member) {
  return lending_ && expects(data, bytes, member) ? home_of(tile_at(data.tile), data.step)
                                                  : nullptr;
}

void Executor::receive_in_tile(const Data& data, std::uint32_t bytes, int member,
                               const std::byte* payload) {
  const std::uint32_t action = data.step;
  if (!expects(data, bytes, member)) {
    if (!operation_->arguments.is_pairwise() || action >= program_->actions.size() ||
        data.count == blocks_[action].count) {
      members_.refuse_frame(member);
    }
    throw Error(ErrorCode::InvalidUsage,
                fmt::format("in {}, rank {} sends {} elements to rank {}, which expects {}; make "
                            "the counts match",
                            operation_->describe(), member, std::uint64_t{data.count},
                            members_.self(), blocks_[action].count));
  }
  Tile& tile = tile_at(data.tile);
  const ResolvedProgram::Action& step = program_->actions[action];
  Value& value = tile.values[action];
  value.missing = 0;
  // A payload that is used up at once is read where the link has it.
  const bool used_at_once =
      !step.store && (!lending_ || step.targets.empty()) &&
      std::all_of(step.consumers.begin(), step.consumers.end(),
                  [&](std::uint32_t consumer) { return tile.values[consumer].missing == 1; });
  std::byte* home = home_of(tile, action);
  if (!used_at_once) copy_unless_same(home, payload, value.bytes);
  value.data = used_at_once ? payload : home;
  borrows_payload_ = value.data != home;
  pass_on(tile, action);
  borrows_payload_ = false;
}

MemberSet Executor::awaited() const {
  MemberSet members;
  for (const Target& target : program_->exchange) {
    members.set(target.member, inputs_[target.member] == nullptr);
  }
  for (const HeldSend& send : held_) members.set(send.target->member);
  for (std::uint32_t index = base_; index < opened_; ++index) {
    const Value* value = tiles_[index % window_].values;
    for (const ResolvedProgram::Action& step : program_->actions) {
      if ((value++)->missing > 0 && step.kind == Step::Kind::Receive) members.set(step.member);
    }
  }
  return members;
}

}  // namespace meshccl::engine
