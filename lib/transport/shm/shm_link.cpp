#include "lib/transport/shm/shm_link.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "lib/os/shared_memory.hpp"
#include "lib/transport/frame_buffer.hpp"
#include "lib/transport/shm/layout.hpp"

namespace meshccl::transport {
namespace {

/// Many times what a store takes to leave its core. Should one take longer, the sleeper finds the
/// frame when its timer next wakes it.
constexpr auto kShmStoreSettling = std::chrono::microseconds(2);
/// Bounds on one poll, so that one busy link cannot starve the others.
constexpr int kShmSlotsPerPoll = 64;
constexpr std::size_t kShmBytesPerPoll = 2 * kMaxPayloadBytes;
/// Only the socket tells of a death. A caller that spins reads it once in this many empty polls,
/// and one that sleeps at most this often, unless a wake-up is known to be in it.
constexpr std::uint32_t kShmPollsPerCheck = 1 << 16;
constexpr auto kShmCheckInterval = std::chrono::milliseconds(2);

constexpr std::uint64_t kWakeOnArrival = 1;
constexpr std::uint64_t wake_on_room(Lane lane) { return lane == Lane::Small ? 2 : 4; }

class ShmLink final : public Link {
 public:
  ShmLink(os::Descriptor socket, int memory, const shm::Layout& layout, bool creator)
      : Link({.transport = "shm", .lossless = true}),
        socket_(std::move(socket)),
        mapping_(memory, layout.bytes(), layout.few_ranks()),
        fenced_(!layout.few_ranks()) {
    const std::size_t self = creator ? 0 : 1, peer = 1 - self;
    auto* control = reinterpret_cast<shm::Control*>(mapping_.data());
    wake_me_ = &control->wake_for[self].value;
    wake_peer_ = &control->wake_for[peer].value;
    for (std::size_t i = 0; i < lanes_.size(); ++i) {
      lanes_[i].writer = shm::RingWriter(layout.ring(mapping_.data(), 2 * self + i));
      lanes_[i].reader = shm::RingReader(layout.ring(mapping_.data(), 2 * peer + i));
    }
  }

  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) override {
    if (failed()) return false;
    LaneState& out = state(lane);
    do {
      const std::uint32_t bytes = std::min(header.length - out.sent, out.writer.max_fragment());
      const auto result = out.writer.write(header, payload + out.sent, bytes);
      out.refused = result != shm::RingWriter::Result::Written;
      if (out.refused) {
        if (result == shm::RingWriter::Result::Corrupt) fail_corrupt();
        return false;
      }
      wake_peer_for(kWakeOnArrival);
      out.sent += bytes;
    } while (out.sent < header.length);
    out.sent = 0;
    return true;
  }

  bool poll(Lane lane, LinkSink& sink) override {
    if (state(lane).reader.ready()) return receive(lane, sink);
    if (++empty_polls_ % kShmPollsPerCheck == 0) read_socket();
    // Whatever the peer wrote before it left is delivered first.
    if (peer_gone_ && !has_arrivals()) fail("the peer closed its shared-memory link");
    return false;
  }

  void revoke() override {
    LaneState& bulk = state(Lane::Bulk);
    if (bulk.target != bulk.buffer.data()) bulk.target = nullptr;
  }

  int descriptor(Lane /*lane*/) const override { return socket_.get(); }

  bool arm() override {
    std::uint64_t events = kWakeOnArrival;
    for (const Lane lane : kLanes) {
      if (state(lane).refused) events |= wake_on_room(lane);
    }
    if (wake_me_->exchange(events) == 0 && armed_) ++wakeups_due_;
    armed_ = true;
    if (!fenced_) {
      const auto settled = std::chrono::steady_clock::now() + kShmStoreSettling;
      while (std::chrono::steady_clock::now() < settled) {
      }
    }
    bool room = false;
    for (LaneState& lane : lanes_) {
      // Room is reported once: the caller may have nothing to send any more.
      if (lane.refused && lane.writer.reader_moved()) {
        lane.refused = false;
        room = true;
      }
    }
    return !room && !has_arrivals() && !peer_gone_;
  }

  void disarm() override {
    if (std::exchange(armed_, false) && wake_me_->exchange(0) == 0) ++wakeups_due_;
    const auto now = std::chrono::steady_clock::now();
    if (wakeups_due_ > 0 || now - last_check_ >= kShmCheckInterval) {
      last_check_ = now;
      read_socket();
    }
  }

 private:
  struct LaneState {
    shm::RingWriter writer;
    std::uint32_t sent = 0;  ///< Of the payload being sent.
    bool refused = false;

    shm::RingReader reader;
    /// The frame that is being put together from fragments, while `filled` is not 0.
    std::uint32_t filled = 0, length = 0;
    std::byte* target = nullptr;  ///< In the sink's memory or in `buffer`; null once revoked.
    FrameBuffer buffer;
  };

  LaneState& state(Lane lane) { return lanes_[lane_index(lane)]; }
  bool has_arrivals() const { return lanes_[0].reader.ready() || lanes_[1].reader.ready(); }

  void fail_corrupt() {
    fail("the shared memory of the link is corrupt; look for a stray write in either process");
  }

  bool receive(Lane lane, LinkSink& sink) {
    if (failed()) return false;
    LaneState& in = state(lane);
    std::size_t bytes = 0;
    int slots = 0;
    do {
      const shm::RingReader::Fragment fragment = in.reader.take();
      const FrameHeader& header = in.reader.header();
      if (in.filled == 0) in.length = header.length;
      if (fragment.data == nullptr || header.length != in.length || in.length > kMaxPayloadBytes ||
          fragment.bytes > in.length - in.filled || (fragment.bytes == 0 && in.length != 0)) {
        fail_corrupt();
        break;
      }
      if (fragment.bytes == in.length) {
        sink.deliver(lane, header, fragment.data);
      } else {
        assemble(lane, fragment, sink);
      }
      in.reader.release();
      wake_peer_for(wake_on_room(lane));
      bytes += fragment.bytes;
    } while (++slots < kShmSlotsPerPoll && bytes < kShmBytesPerPoll && !failed() &&
             in.reader.ready());
    return true;
  }

  void assemble(Lane lane, shm::RingReader::Fragment fragment, LinkSink& sink) {
    LaneState& in = state(lane);
    if (in.filled == 0) {
      in.target = lane == Lane::Bulk ? sink.place(in.reader.header()) : nullptr;
      if (in.target == nullptr) in.target = in.buffer.acquire();
      if (in.target == nullptr) return fail("no memory is left for a receive buffer");
    }
    if (in.target != nullptr)
      os::copy_payload(in.target + in.filled, fragment.data, fragment.bytes);
    in.filled += fragment.bytes;
    if (in.filled < in.length) return;
    in.filled = 0;
    if (in.target != nullptr) sink.deliver(lane, in.reader.header(), in.target);
    in.buffer.release();
  }

  /// Whoever clears the peer's events owes it one byte.
  void wake_peer_for(std::uint64_t event) {
    if ((wake_peer_->load() & event) == 0 || wake_peer_->exchange(0) == 0) return;
    // A full socket is already readable, and a closed one is found by read_socket().
    while (::send(socket_.get(), "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno == EINTR) {
    }
  }

  void read_socket() {
    char wakeups[64];
    const auto got = ::recv(socket_.get(), wakeups, sizeof wakeups, MSG_DONTWAIT);
    if (got > 0) {
      wakeups_due_ -= got;
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
      peer_gone_ = true;
    }
  }

  os::Descriptor socket_;
  os::SharedMapping mapping_;
  bool fenced_;
  std::atomic<std::uint64_t>*wake_me_, *wake_peer_;
  std::array<LaneState, 2> lanes_;
  std::uint32_t empty_polls_ = 0;
  std::int64_t wakeups_due_ = 0;  ///< Bytes that the peer has sent, or is about to.
  std::chrono::steady_clock::time_point last_check_;
  bool armed_ = false, peer_gone_ = false;
};

}  // namespace

std::unique_ptr<Link> make_shm_link(os::Descriptor socket, bool creator, int local_ranks,
                                    std::chrono::milliseconds limit) {
  const shm::Layout layout(local_ranks);
  const os::Descriptor memory = creator ? os::make_shared_memory(layout.bytes())
                                        : os::receive_descriptor(socket.get(), limit);
  if (creator) os::send_descriptor(socket.get(), memory.get());
  return std::make_unique<ShmLink>(std::move(socket), memory.get(), layout, creator);
}

}  // namespace meshccl::transport
