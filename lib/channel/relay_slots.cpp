#include "lib/channel/relay_slots.hpp"

#include <meshccl/error.hpp>

namespace meshccl::channel {

// Blocks of 4 MiB, up to 32 MiB. A busy link holds a window of 8 slots in each direction.
constexpr std::size_t kSlotsPerBlock = 16, kMostBlocks = 8;

void RelaySlots::reclaim() {
  for (Slot& slot : slots_) {
    if (slot.state != State::Sent) continue;
    const transport::Link* link = slot.reader->link();
    if (link == nullptr || !link->may_read(slot.data)) slot.state = State::Free;
  }
}

std::byte* RelaySlots::take() {
  const auto is_free = [](const Slot& slot) { return slot.state == State::Free; };
  auto slot = std::find_if(slots_.begin(), slots_.end(), is_free);
  if (slot == slots_.end()) {
    if (!grow()) return nullptr;
    slot = slots_.end() - kSlotsPerBlock;
  }
  slot->state = State::Held;
  return slot->data;
}

std::uint32_t RelaySlots::pass_to(const std::byte* data, const LinkEnd& end) {
  const std::uint32_t index = index_of(data);
  slots_[index].reader = &end;
  return index;
}

std::uint32_t RelaySlots::index_of(const std::byte* data) const {
  const auto is_it = [&](const Slot& slot) { return slot.data == data; };
  return std::find_if(slots_.begin(), slots_.end(), is_it) - slots_.begin();
}

bool RelaySlots::grow() {
  if (!may_grow_) return false;
  constexpr std::size_t kBytes = kSlotsPerBlock * transport::kMaxPayloadBytes;
  Block block{std::unique_ptr<std::byte[]>(new std::byte[kBytes])};
  try {
    block.registration = connector_.register_memory(block.memory.get(), kBytes);
  } catch (const Error& error) {
    log_(LogLevel::Warn, std::string("relayed data will be copied: ") + error.what());
  }
  if (!block.registration) return may_grow_ = false;
  for (std::size_t at = 0; at < kBytes; at += transport::kMaxPayloadBytes) {
    slots_.push_back({&block.memory[at]});
  }
  blocks_.push_back(std::move(block));
  may_grow_ = blocks_.size() < kMostBlocks;
  return true;
}

}  // namespace meshccl::channel
