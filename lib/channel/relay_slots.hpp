// Registered memory in which a relay keeps bulk payloads, so that one card writes each and another
// reads it, with no copy between.
#pragma once

#include "lib/channel/client.hpp"
#include "lib/channel/link_end.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::channel {

class RelaySlots final : public Lender {
 public:
  RelaySlots(transport::Connector& connector, const os::Log& log)
      : connector_(connector), log_(log) {}

  /// Gives room for one payload. It is null if the links cannot use registered memory, or the slots
  /// have run out; the payload is then copied.
  std::byte* take();
  /// Frees the slots that links have finished reading. No worker may be using a link.
  void reclaim();
  /// Its frame was dropped before it was passed on.
  void give_back(const std::byte* data) { slots_[index_of(data)].state = State::Free; }
  /// Its frame is queued on `end`. Returns the token for on_returned().
  std::uint32_t pass_to(const std::byte* data, const LinkEnd& end);
  void on_returned(std::uint32_t token) override { slots_[token].state = State::Sent; }

 private:
  enum class State : std::uint8_t { Free, Held, Sent };
  struct Slot {
    std::byte* data;
    State state = State::Free;
    const LinkEnd* reader = nullptr;
  };
  struct Block {
    std::unique_ptr<std::byte[]> memory;
    std::shared_ptr<void> registration;  ///< It is declared last, to be dropped before the memory.
  };

  std::uint32_t index_of(const std::byte* data) const;
  bool grow();

  transport::Connector& connector_;
  const os::Log& log_;
  std::vector<Block> blocks_;
  std::vector<Slot> slots_;
  bool may_grow_ = true;
};

}  // namespace meshccl::channel
