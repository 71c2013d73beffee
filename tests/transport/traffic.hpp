// Numbered frames whose every byte can be checked at the far end.
#pragma once

#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "lib/transport/link.hpp"

namespace meshccl::testing {

/// Frame n's payload starts at an offset of its own in these bytes.
inline std::vector<std::byte>& noise() {
  static std::vector<std::byte> bytes = [] {
    std::vector<std::byte> made(transport::kMaxPayloadBytes + 4096);
    std::uint32_t state = 1;
    for (std::byte& byte : made) byte = std::byte((state = state * 1664525 + 1013904223) >> 24);
    return made;
  }();
  return bytes;
}

inline const std::byte* payload_of(std::uint32_t number) { return &noise()[number * 37 % 4096]; }

/// Fields change at different rates, as they do in real traffic.
inline transport::FrameHeader header_of(std::uint32_t number, std::uint32_t length) {
  const auto slow = static_cast<std::uint16_t>(number / 3);
  const std::array<std::uint64_t, 4> fields = {~std::uint64_t{number / 2}, number / 4,
                                               std::uint64_t{number / 5} << 40,
                                               number / 12 * 0x9e3779b97f4a7c15};
  return {.length = length,
          .kind = static_cast<std::uint8_t>(number / 7),
          .sequence = number,
          .channel = slow,
          .route = {slow, 1, 2, static_cast<std::uint16_t>(number / 6)},
          .fields = std::bit_cast<decltype(transport::FrameHeader::fields)>(fields)};
}

/// One end of a link: it sends what is queued, and checks what arrives.
class End final : public transport::LinkSink {
 public:
  explicit End(transport::Link& link) : link_(link) {}

  void queue(transport::Lane lane, std::uint32_t length) { state(lane).queued.push_back(length); }
  std::size_t queued(transport::Lane lane) { return state(lane).queued.size(); }
  std::uint32_t sent(transport::Lane lane) { return state(lane).sent; }
  std::uint32_t received(transport::Lane lane) { return state(lane).received; }

  /// Sends until the queue is empty, which gives true, or the link refuses.
  bool flush(transport::Lane lane) {
    LaneState& out = state(lane);
    for (; !out.queued.empty(); out.queued.pop_front(), ++out.sent) {
      const transport::FrameHeader header = header_of(out.sent, out.queued.front());
      const std::byte* payload = header.length == 0 ? nullptr : payload_of(out.sent);
      if (!transient || header.length == 0) {
        if (!link_.send(lane, header, payload)) return false;
        continue;
      }
      std::vector<std::byte> copy(payload, payload + header.length);
      const bool taken = link_.send(lane, header, copy.data());
      std::memset(copy.data(), 0xEE, copy.size());
      if (!taken) return false;
    }
    return true;
  }

  bool poll(transport::Lane lane) { return link_.poll(lane, *this); }

  bool step() {
    bool moved = false;
    for (const transport::Lane lane : transport::kLanes) {
      flush(lane);
      moved |= poll(lane);
    }
    return moved;
  }

  std::byte* place(const transport::FrameHeader& header) override {
    wrong += header.sequence < next_to_place_;
    next_to_place_ = header.sequence + 1;
    std::byte* const target = placer ? placer(header) : nullptr;
    if (target != nullptr) placed[header.sequence] = target;
    return target;
  }

  void deliver(transport::Lane lane, const transport::FrameHeader& header,
               const std::byte* payload) override {
    LaneState& in = state(lane);
    const transport::FrameHeader expected = header_of(header.sequence, header.length);
    wrong += may_skip ? header.sequence < in.next : header.sequence != in.next;
    wrong += std::memcmp(&header, &expected, sizeof header) != 0;
    wrong +=
        header.length != 0 && std::memcmp(payload, payload_of(header.sequence), header.length) != 0;
    if (lane == transport::Lane::Bulk) {
      if (const auto entry = placed.extract(header.sequence)) wrong += entry.mapped() != payload;
    }
    in.next = header.sequence + 1;
    ++in.received;
    bytes_received += header.length;
    if (on_frame) on_frame(lane, header);
  }

  bool transient = false;  ///< Each try sends from a new copy, which is then spoilt.
  bool may_skip = false;   ///< Frames may be missing.
  std::function<std::byte*(const transport::FrameHeader&)> placer;
  std::function<void(transport::Lane, const transport::FrameHeader&)> on_frame;
  std::map<std::uint32_t, std::byte*> placed;  ///< Given to the link, and not yet delivered.
  std::size_t wrong = 0, bytes_received = 0;

 private:
  struct LaneState {
    std::deque<std::uint32_t> queued;
    std::uint32_t sent = 0, received = 0, next = 0;
  };
  LaneState& state(transport::Lane lane) { return lanes_[static_cast<std::size_t>(lane)]; }

  transport::Link& link_;
  std::array<LaneState, 2> lanes_;
  std::uint32_t next_to_place_ = 0;
};

/// Repeats `step` until it gives true. The limit only turns a hang into a failure.
inline bool eventually(const std::function<bool()>& step) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(90);
  for (int tries = 1; !step(); ++tries) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    if (tries % 1024 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

}  // namespace meshccl::testing
