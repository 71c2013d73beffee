#include "lib/cuda/slices.hpp"

#include <algorithm>

namespace meshccl::cuda {
namespace {

constexpr std::size_t kSmallestSlice = 256 << 10;
// The input and output of a full window are then half of the default pool.
constexpr std::size_t kLargestSlice = 4 << 20;
// A group may send to every rank at once.
constexpr std::size_t kBytesForAllPeers = 8 << 20;

}  // namespace

Staged Workspace::stage(std::size_t bytes) {
  Staged staged = pool.take(bytes);
  if (staged.host != nullptr) return staged;
  pool_ran_out = true;
  staged.host = new std::byte[bytes];
  staged.owner = std::shared_ptr<void>(staged.host, std::default_delete<std::byte[]>());
  return staged;
}

Slices::Slices(Workspace& workspace, const Step& step, std::size_t count)
    : workspace_(workspace), step_(step), element_(size_of(step.arguments.type)), count_(count) {
  const int ranks = workspace.host.size();
  const std::size_t width = step.width(ranks);
  const std::size_t largest =
      step.arguments.is_transfer() ? kBytesForAllPeers / ranks : kLargestSlice;
  most_ = largest / width / element_;
  // Whole cache lines keep the kernel on its widest copies.
  least_ = count * element_ * width <= kSlotBytes ? std::max<std::size_t>(count, 1)
                                                  : kSmallestSlice / width / 128 * 128 / element_;
}

void Slices::release(Reduction reduction, int peer) {
  released_ = true;
  reduction_ = reduction;
  peer_ = peer;
}

bool Slices::advance(std::size_t store_limit) {
  bool moved = false;
  while (!is_all_added_ && slices_.size() < workspace_.window && add_slice()) moved = true;

  bool may_test = true;  // Calls end roughly in order, and each test costs a round of the links.
  for (Slice& slice : slices_) {
    const Stage before = slice.stage;
    // Host calls must start in the same order on every rank.
    if (slice.stage == Stage::Loading) {
      if (!workspace_.loads.is_done(slice.mark)) break;
      loaded_ = slice.end * element_;
      slice.stage = Stage::Loaded;
    }
    if (slice.stage == Stage::Loaded && released_) {
      start(slice);
      slice.stage = Stage::Running;
    }
    if (slice.stage == Stage::Running && may_test) {
      may_test = slice.request.test();
      if (may_test) slice.stage = Stage::Finished;
    }
    if (slice.stage == Stage::Finished && slice.end * element_ <= store_limit) {
      slice.input = {};
      slice.mark = copy(workspace_.stores, slice.output, step_.output, slice);
      slice.stage = Stage::Storing;
    }
    moved |= slice.stage != before;
  }

  while (!slices_.empty() && slices_.front().stage == Stage::Storing &&
         workspace_.stores.is_done(slices_.front().mark)) {
    slices_.pop_front();
    moved = true;
  }
  return moved;
}

Request* Slices::awaited() {
  for (Slice& slice : slices_) {
    if (slice.stage == Stage::Running) return &slice.request;
  }
  return nullptr;
}

// Loading the first slice and storing the last overlap with nothing. So slices start small, double
// while copies keep ahead of the network, and halve again towards the end.
std::size_t Slices::next_count() const {
  std::size_t count = least_;
  while (2 * count <= std::min(most_, next_) && 4 * count <= count_ - next_) count *= 2;
  return count;
}

bool Slices::add_slice() {
  Slice slice;
  slice.begin = next_;
  slice.end = std::min(next_ + next_count(), count_);
  if (!place(slice.input, step_.input, slice) || !place(slice.output, step_.output, slice)) {
    return false;
  }
  slice.mark = copy(workspace_.loads, slice.input, step_.input, slice);
  next_ = slice.end;
  is_all_added_ = next_ == count_;
  slices_.push_back(std::move(slice));
  return true;
}

// False if the pool is full, and an earlier slice of this step will soon give memory back.
bool Slices::place(Part& part, const Side& side, const Slice& slice) {
  for (const engine::Extent& block : side.blocks) {
    part.counts.push_back(std::min(block.count, slice.end) - std::min(block.count, slice.begin));
    part.total += part.counts.back();
  }
  if (part.total == 0) return true;
  // The parts of several blocks are not next to each other in the caller's memory.
  part.is_direct = side.host != nullptr && side.blocks.size() == 1;
  if (part.is_direct) {
    part.memory.host = side.host + (side.blocks.front().offset + slice.begin) * element_;
  } else {
    const std::size_t bytes = part.total * element_;
    part.memory = slices_.empty() ? workspace_.stage(bytes) : workspace_.pool.take(bytes);
  }
  return part.memory.host != nullptr;
}

Copier::Mark Slices::copy(Copier& copier, const Part& part, const Side& side,
                          const Slice& slice) const {
  if (part.is_direct || part.total == 0) return 0;
  std::size_t at = 0;
  for (std::size_t i = 0; i < part.counts.size(); ++i) {
    const std::size_t bytes = part.counts[i] * element_;
    copier.add(side.gpu + (side.blocks[i].offset + slice.begin) * element_,
               {part.memory.host + at, part.memory.gpu == 0 ? 0 : part.memory.gpu + at}, bytes);
    at += bytes;
  }
  return copier.mark();
}

void Slices::start(Slice& slice) {
  Call call = step_.host_call(slice.input.memory.host, slice.input.total, slice.output.memory.host,
                              slice.output.total);
  call.reduction = reduction_;
  call.peer = peer_;
  const auto ranks = static_cast<std::size_t>(workspace_.host.size());
  if (call.variable && slice.input.counts.size() == ranks) call.input_blocks = {slice.input.counts};
  if (call.variable && slice.output.counts.size() == ranks)
    call.output_blocks = {slice.output.counts};
  slice.request = workspace_.host.start(call);
}

}  // namespace meshccl::cuda
