// One direction of one lane in shared memory: a ring of slots and a ring of payload bytes.
//
// The reader watches the next slot itself, not an index. A slot holds only those words of the
// header that differ from the lane's previous one, then the payload if it fits, so a tiny frame
// moves one cache line between the cores. Both ends work out where a longer payload lies, so no
// offset crosses. A payload of more than half the ring goes in fragments, one per slot.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "lib/os/copy.hpp"
#include "lib/transport/frame.hpp"

namespace meshccl::transport::shm {

/// Apple's cache line, and the pair of lines that x86 prefetches together.
inline constexpr std::size_t kLineBytes = 128;
inline constexpr std::size_t kFetchAheadBytes = 1024;
inline constexpr std::size_t kHeaderWords = sizeof(FrameHeader) / 8;
using HeaderWords = std::array<std::uint64_t, kHeaderWords>;
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

/// Written last, and in one piece.
struct Seal {
  std::uint32_t number;       ///< Of slots written, this one included.
  std::uint32_t changed : 8;  ///< One bit per header word that is in the body.
  std::uint32_t bytes : 24;   ///< Of payload.
};

struct alignas(kLineBytes) Slot {
  std::atomic<std::uint64_t> seal;
  std::byte body[kLineBytes - 8];
};

/// How much of a ring has been written or read. Both counts wrap.
struct Position {
  std::uint32_t slots = 0, bytes = 0;
};

/// Where a ring's parts lie in this process. The sizes are powers of two.
struct Ring {
  std::atomic<std::uint64_t>* consumed = nullptr;  ///< The reader's Position.
  Slot* slots = nullptr;
  std::byte* data = nullptr;
  std::uint32_t slot_count = 0, data_bytes = 0;
  bool fenced = true;

  void publish(std::atomic<std::uint64_t>& word, std::uint64_t value) const {
    if (fenced) {
      word.store(value);
    } else {
      word.store(value, std::memory_order_release);
    }
  }
  std::uint32_t max_fragment() const { return data_bytes / 2; }
  Slot& slot(Position at) const { return slots[at.slots & (slot_count - 1)]; }

  /// Moves `at` past a fragment, which never wraps, and returns the fragment's address.
  std::byte* claim(Position& at, std::uint32_t bytes) const {
    std::uint32_t offset = at.bytes & (data_bytes - 1);
    if (offset + bytes > data_bytes) {
      at.bytes += data_bytes - offset;
      offset = 0;
    }
    at.bytes += (bytes + kLineBytes - 1) & ~(kLineBytes - 1);
    return data + offset;
  }
};

inline bool fits_in_slot(std::size_t header_bytes, std::size_t payload_bytes) {
  return header_bytes + payload_bytes <= sizeof(Slot::body);
}

/// Each end publishes and then looks whether the other sleeps, while a sleeper announces itself and
/// then looks for news. With `fenced`, publishing is sequentially consistent, so one of the two
/// always sees the other. That stalls the writer until it has the line back from the reader.
class RingWriter {
 public:
  enum class Result { Written, Full, Corrupt };

  RingWriter() = default;
  explicit RingWriter(const Ring& ring) : ring_(ring) {}
  std::uint32_t max_fragment() const { return ring_.max_fragment(); }

  Result write(const FrameHeader& header, const std::byte* payload, std::uint32_t bytes) {
    const auto words = std::bit_cast<HeaderWords>(header);
    std::uint32_t changed = 0;
    std::size_t header_bytes = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHeaderWords; ++i) {
      if (words[i] == previous_[i]) continue;
      changed |= 1U << i;
      header_bytes += 8;
    }

    Slot& slot = ring_.slot(written_);
    Position next{written_.slots + 1, written_.bytes};
    std::byte* const target =
        fits_in_slot(header_bytes, bytes) ? slot.body + header_bytes : ring_.claim(next, bytes);
    if (!has_room(next)) {
      if (!refresh()) return Result::Corrupt;
      if (!has_room(next)) return Result::Full;
    }

    os::copy_payload(target, payload, bytes);
    std::byte* cursor = slot.body;
    for (std::uint32_t rest = changed; rest != 0; rest &= rest - 1, cursor += 8) {
      std::memcpy(cursor, &words[std::countr_zero(rest)], 8);
    }
    ring_.publish(slot.seal, std::bit_cast<std::uint64_t>(Seal{next.slots, changed, bytes}));
    previous_ = words;
    written_ = next;
    return Result::Written;
  }

  /// Whether the reader has moved since write() last looked.
  bool reader_moved() const {
    return ring_.consumed->load() != std::bit_cast<std::uint64_t>(consumed_);
  }

 private:
  bool has_room(Position next) const {
    return next.slots - consumed_.slots <= ring_.slot_count &&
           next.bytes - consumed_.bytes <= ring_.data_bytes;
  }

  /// False if the reader claims to have gone backwards, or past what was written.
  bool refresh() {
    const auto seen = std::bit_cast<Position>(ring_.consumed->load());
    if (seen.slots - consumed_.slots > written_.slots - consumed_.slots ||
        seen.bytes - consumed_.bytes > written_.bytes - consumed_.bytes) {
      return false;
    }
    consumed_ = seen;
    return true;
  }

  Ring ring_;
  Position written_, consumed_;
  HeaderWords previous_{};
};

class RingReader {
 public:
  struct Fragment {
    const std::byte* data = nullptr;  ///< Null if the slot makes no sense.
    std::uint32_t bytes = 0;
  };

  RingReader() = default;
  explicit RingReader(const Ring& ring) : ring_(ring) {}

  bool ready() const { return seal().number == read_.slots + 1; }

  /// After ready(). The fragment stays in the ring until release().
  Fragment take() {
    const Seal found = seal();
    if (found.bytes > ring_.max_fragment()) return {};
    const std::byte* const body = ring_.slot(read_).body;
    std::size_t header_bytes = 0;
    for (std::uint32_t rest = found.changed; rest != 0; rest &= rest - 1, header_bytes += 8) {
      std::memcpy(reinterpret_cast<std::byte*>(&header_) + 8 * std::countr_zero(rest),
                  body + header_bytes, 8);
    }
    ++read_.slots;
    const bool in_slot = fits_in_slot(header_bytes, found.bytes);
    if (in_slot) return {body + header_bytes, found.bytes};
    // The first lines cross from the writer's core while the frame finds its call.
    const std::byte* const data = ring_.claim(read_, found.bytes);
    for (std::size_t at = 0; at < std::min<std::size_t>(found.bytes, kFetchAheadBytes); at += 64) {
      __builtin_prefetch(data + at);
    }
    return {data, found.bytes};
  }

  /// Of the fragment last taken. A private copy, which the peer cannot change.
  const FrameHeader& header() const { return header_; }
  void release() const { ring_.publish(*ring_.consumed, std::bit_cast<std::uint64_t>(read_)); }

 private:
  Seal seal() const { return std::bit_cast<Seal>(ring_.slot(read_).seal.load()); }

  Ring ring_;
  Position read_;
  FrameHeader header_;
};

}  // namespace meshccl::transport::shm
