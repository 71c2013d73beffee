#include "lib/transport/queue/protocol.hpp"

#define XXH_INLINE_ALL  // Header-only, so that xxHash is no run-time dependency.
#include <xxhash.h>

#include <algorithm>

namespace meshccl::transport {
namespace {

/// For all of a rank's links: five keep slots of full size, ten of half the size, and so on.
constexpr std::size_t kLinkBufferBudget = 25 << 20;
constexpr std::uint32_t kMessageLead = sizeof(Envelope) + sizeof(FrameHeader);

/// A tensor-parallel allreduce (up to 64 KiB), or any bulk frame, is one message.
std::array<LaneLayout, 2> reliable_lanes(int halvings) {
  const std::uint32_t small = (64U << 10) >> halvings;
  const std::uint32_t bulk = kMaxPayloadBytes >> halvings;
  constexpr std::uint32_t kSpare = 128;  // The lead, in whole cache lines.
  static_assert(kSpare >= kMessageLead);
  return {{{.payload = small, .stride = small + kSpare, .window = 16, .threshold = 8, .staged = 4},
           {.payload = bulk, .stride = bulk + kSpare, .window = 8, .threshold = 2, .staged = 4}}};
}

/// Every message costs its whole slot on the wire, so slots are smaller and there are more.
std::array<LaneLayout, 2> send_only_lanes(int halvings) {
  constexpr std::uint32_t kUnit = kThunderboltFrameBytes;
  const bool smallest = halvings == kMaxHalvings;
  const std::uint32_t bulk = smallest ? kUnit - kMessageLead : (64U << 10) >> halvings;
  const std::uint32_t stride = smallest ? kUnit : bulk + kUnit;
  return {{{.payload = kUnit - kMessageLead,
            .stride = kUnit,
            .window = 64,
            .threshold = 16,
            .staged = 32},
           {.payload = bulk, .stride = stride, .window = 16, .threshold = 4, .staged = 8}}};
}

}  // namespace

std::uint32_t message_checksum(const std::byte* message, std::size_t bytes) {
  constexpr std::size_t kSkip = sizeof(Envelope::checksum);
  return static_cast<std::uint32_t>(XXH3_64bits(message + kSkip, bytes - kSkip));
}

QueueLayout::QueueLayout(const QueueTerms& agreed)
    : terms(agreed),
      lanes(agreed.send_only ? send_only_lanes(agreed.halvings) : reliable_lanes(agreed.halvings)) {
  auto& [small, bulk] = lanes;
  // Messages that cost no credit are bounded all the same. Until the peer reads it, each holds back
  // a threshold of small credits or at least one bulk credit. One more is the goodbye.
  small.slots = small.window + small.window / small.threshold + bulk.window + 1;
  bulk.slots = bulk.window;
  for (LaneLayout& lane : lanes) {
    lane.slots_at = bytes;
    lane.ring_at = lane.slots_at + std::size_t{lane.slots} * lane.stride;
    bytes = lane.ring_at + std::size_t{lane.staged} * lane.stride;
  }
}

QueueTerms propose_terms(int links, bool send_only, bool zero_copy) {
  QueueTerms terms{.send_only = send_only, .zero_copy = zero_copy && !send_only};
  const std::size_t share = kLinkBufferBudget / std::max(links, 1);
  while (terms.halvings < kMaxHalvings && QueueLayout(terms).bytes > share) ++terms.halvings;
  return terms;
}

QueueTerms agree_terms(const QueueTerms& mine, const QueueTerms& theirs) {
  if (theirs.version != mine.version || theirs.halvings > kMaxHalvings) {
    throw Error(ErrorCode::InvalidUsage,
                "the peer speaks another wire version; install the same meshccl on every node");
  }
  if (theirs.send_only != mine.send_only) {
    throw Error(ErrorCode::InvalidUsage,
                "one end of the cable is send-only (UC) and the other is not; set "
                "MESHCCL_SEND_ONLY=1 on every rank");
  }
  QueueTerms agreed = mine;
  agreed.zero_copy = mine.zero_copy && theirs.zero_copy;
  agreed.halvings = std::max(mine.halvings, theirs.halvings);
  return agreed;
}

}  // namespace meshccl::transport
