// Each lane is a byte stream of headers and payloads. A read takes whatever has arrived, and whole
// frames are delivered from where they landed. On the bulk lane a read looks only a little past the
// current frame, so that the next header is known before its payload is read, into place.
#include "lib/transport/tcp/tcp_link.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "lib/os/copy.hpp"
#include "lib/os/platform.hpp"
#include "lib/os/socket.hpp"
#include "lib/transport/frame_buffer.hpp"

namespace meshccl::transport {
namespace {

/// Up to here, joining header and payload on the stack costs less than a gathering send.
constexpr std::size_t kTcpJoinBytes = 1024;
/// How far a read goes past the current frame: copying this much is cheaper than a system call.
constexpr std::size_t kTcpLookahead = 2048;
/// What the small lane takes in one read: a few frames of the sizes that decide latency.
constexpr std::size_t kTcpSmallWindow = 192 << 10;
/// Reads per poll, so that one busy link cannot starve the others.
constexpr int kTcpReadsPerPoll = 4;
/// Reads after the peer has closed; enough to empty the largest socket buffer.
constexpr int kTcpFinalReads = 1 << 15;
static_assert(kTcpSmallWindow + sizeof(FrameHeader) + kMaxPayloadBytes + kTcpLookahead <=
              FrameBuffer::kBytes);

/// Bytes that the kernel may hold unsent. Frames in the kernel can no longer be reordered or
/// rerouted, so hold just enough to cover a scheduler's time slice.
int unsent_limit(std::uint64_t speed) {
  constexpr std::uint64_t kSlicesPerSecond = 250, kLeast = 128 << 10, kMost = 2 << 20;
  return static_cast<int>(speed == 0 ? kMost
                                     : std::clamp(speed / 8 / kSlicesPerSecond, kLeast, kMost));
}

/// Cables need no pacing, and BBR's costs 8% of a rate-limited link and a quarter of the speed of a
/// 1 MiB exchange. Any other choice of the system's stands. Reno is the one that needs no
/// privilege.
void replace_bbr([[maybe_unused]] int socket) {
#ifdef TCP_CONGESTION
  char name[16] = {};
  socklen_t size = sizeof name - 1;
  ::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name, &size);
  if (!std::string_view(name).starts_with("bbr")) return;
  for (const std::string_view other : {"cubic", "reno"}) {
    const auto length = static_cast<socklen_t>(other.size());
    if (::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, other.data(), length) == 0) return;
  }
#endif
}

void limit_unsent([[maybe_unused]] int socket, [[maybe_unused]] int bytes) {
#ifdef TCP_NOTSENT_LOWAT
  os::set_socket_option(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, bytes);
#endif
}

/// A refused option costs only speed, so none is checked.
void tune_tcp_socket(int socket, int unsent) {
  ::fcntl(socket, F_SETFL, ::fcntl(socket, F_GETFL) | O_NONBLOCK);
  replace_bbr(socket);
  os::set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  limit_unsent(socket, unsent);
#ifdef SO_NOSIGPIPE
  os::set_socket_option(socket, SOL_SOCKET, SO_NOSIGPIPE, 1);
#endif
}

bool socket_would_block(int error) { return error == EAGAIN || error == EINTR || error == ENOBUFS; }

std::string describe_tcp_error(int error) {
  return "the TCP connection broke: " + std::generic_category().message(error);
}

class TcpLink final : public Link {
 public:
  TcpLink(os::Descriptor small, os::Descriptor bulk, std::uint64_t speed)
      : Link({.transport = "tcp", .sockets = true}), unsent_(unsent_limit(speed)) {
    stream(Lane::Small).socket = std::move(small);
    stream(Lane::Bulk).socket = std::move(bulk);
    for (const Stream& each : streams_) tune_tcp_socket(each.socket.get(), unsent_);
  }

  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) override {
    if (failed()) return false;
    Stream& out = stream(lane);
    const ssize_t written = write_rest(out, header, payload);
    if (written < 0) {
      note_send_error(errno);
      return false;
    }
    out.sent += static_cast<std::size_t>(written);
    if (out.sent < sizeof header + header.length) return false;
    out.sent = 0;
    return true;
  }

  bool poll(Lane lane, LinkSink& sink) override {
    if (failed()) return false;
    bool moved = receive(lane, sink, kTcpReadsPerPoll);
    if (stream(lane).ended) {
      // The peer's last words may be waiting on the other lane.
      moved |= receive(lane == Lane::Small ? Lane::Bulk : Lane::Small, sink, kTcpFinalReads);
      fail(ending_);
    }
    return moved;
  }

  void revoke() override {
    if (placed_.active) placed_.target = nullptr;
  }

  void set_deep(bool deep) override {
    limit_unsent(descriptor(Lane::Bulk), deep ? unsent_limit(0) : unsent_);
  }

  os::PacketCounts packet_counts() const override {
    return os::tcp_packet_counts(descriptor(Lane::Bulk));
  }

  int descriptor(Lane lane) const override { return streams_[lane_index(lane)].socket.get(); }

 private:
  struct Stream {
    os::Descriptor socket;
    std::size_t sent = 0;  ///< Of the frame being sent, header included.
    FrameBuffer buffer;
    std::size_t begin = 0, end = 0;  ///< The undelivered bytes in `buffer`.
    std::size_t frame_bytes = 0;     ///< Of the frame at `begin`; 0 until its header has been seen.
    bool ended = false;
  };

  /// The bulk frame that is being read into the sink's memory.
  struct Placement {
    bool active = false;
    FrameHeader header;
    std::byte* target = nullptr;  ///< Null once revoked: the rest is read and dropped.
    std::size_t filled = 0;
  };

  struct Read {
    std::size_t got = 0, wanted = 0;
  };

  Stream& stream(Lane lane) { return streams_[lane_index(lane)]; }

  static ssize_t write_rest(const Stream& out, const FrameHeader& header,
                            const std::byte* payload) {
    if (header.length <= kTcpJoinBytes) {
      std::byte frame[sizeof header + kTcpJoinBytes];
      std::memcpy(frame, &header, sizeof header);
      os::copy_payload(frame + sizeof header, payload, header.length);
      return ::send(out.socket.get(), frame + out.sent, sizeof header + header.length - out.sent,
                    MSG_NOSIGNAL);
    }
    const std::size_t of_header = std::min(out.sent, sizeof header);
    const std::size_t of_payload = out.sent - of_header;
    iovec parts[] = {
        {const_cast<char*>(reinterpret_cast<const char*>(&header)) + of_header,
         sizeof header - of_header},
        {const_cast<std::byte*>(payload) + of_payload, header.length - of_payload},
    };
    msghdr message{};
    message.msg_iov = parts;
    message.msg_iovlen = 2;
    return ::sendmsg(out.socket.get(), &message, MSG_NOSIGNAL);
  }

  /// A peer that closed may have sent frames first. Its socket is readable, so poll() will deliver
  /// them and then fail.
  void note_send_error(int error) {
    if (socket_would_block(error) || error == EPIPE || error == ECONNRESET) return;
    fail(describe_tcp_error(error));
  }

  /// A short read means that the socket is empty, which saves the call that would say so.
  bool receive(Lane lane, LinkSink& sink, int reads) {
    Stream& in = stream(lane);
    bool moved = false;
    for (; reads > 0 && !failed() && !in.ended; --reads) {
      if (in.buffer.acquire() == nullptr) {
        fail("no memory is left for a receive buffer");
        break;
      }
      const bool placing = lane == Lane::Bulk && placed_.active;
      const Read read = placing ? read_placed(in, sink) : read_buffered(lane, in);
      if (read.got == 0) break;
      moved = true;
      deliver_buffered(lane, in, sink);
      if (read.got < read.wanted) break;
    }
    if (in.end == 0) in.buffer.release();
    return moved;
  }

  std::size_t bytes_read(Stream& in, ssize_t result) {
    if (result > 0) return static_cast<std::size_t>(result);
    if (result == 0 || !socket_would_block(errno)) {
      in.ended = true;
      if (ending_.empty()) {
        ending_ = result == 0 ? "the peer closed the TCP connection" : describe_tcp_error(errno);
      }
    }
    return 0;
  }

  Read read_buffered(Lane lane, Stream& in) {
    const std::size_t limit = std::max(in.begin + in.frame_bytes + kTcpLookahead,
                                       lane == Lane::Small ? kTcpSmallWindow : 0);
    const std::size_t wanted = limit - in.end;
    const std::size_t got =
        bytes_read(in, ::recv(in.socket.get(), in.buffer.data() + in.end, wanted, 0));
    in.end += got;
    return {got, wanted};
  }

  /// The buffer is empty during a placement, and takes what follows the payload.
  Read read_placed(Stream& in, LinkSink& sink) {
    const std::size_t rest = placed_.header.length - placed_.filled;
    std::byte* const discard = in.buffer.data() + kTcpLookahead;
    iovec parts[] = {
        {placed_.target != nullptr ? placed_.target + placed_.filled : discard, rest},
        {in.buffer.data(), kTcpLookahead},
    };
    msghdr message{};
    message.msg_iov = parts;
    message.msg_iovlen = 2;
    const std::size_t got = bytes_read(in, ::recvmsg(in.socket.get(), &message, 0));
    if (got < rest) {
      placed_.filled += got;
    } else {
      in.end = got - rest;
      placed_.active = false;
      if (placed_.target != nullptr) sink.deliver(Lane::Bulk, placed_.header, placed_.target);
    }
    return {got, rest + kTcpLookahead};
  }

  void deliver_buffered(Lane lane, Stream& in, LinkSink& sink) {
    std::byte* const data = in.buffer.data();
    FrameHeader header;
    while (in.end - in.begin >= sizeof header && !failed()) {
      std::memcpy(&header, data + in.begin, sizeof header);
      if (header.length > kMaxPayloadBytes) {
        return fail("the peer sent a frame of " + std::to_string(header.length) +
                    " bytes, past the limit; run the same version of meshccl on every rank");
      }
      const bool first_sight = in.frame_bytes == 0;
      in.frame_bytes = sizeof header + header.length;
      if (in.end - in.begin < in.frame_bytes) {
        if (first_sight && lane == Lane::Bulk) start_placement(in, header, sink);
        break;
      }
      const std::byte* payload = data + in.begin + sizeof header;
      in.begin += std::exchange(in.frame_bytes, 0);
      sink.deliver(lane, header, payload);
    }
    // A longer remainder stays where it is, and the next read goes little past its frame.
    const std::size_t left = in.end - in.begin;
    if (in.begin != 0 && left <= kTcpLookahead) {
      if (left != 0) std::memmove(data, data + in.begin, left);
      in.begin = 0;
      in.end = left;
    }
  }

  void start_placement(Stream& in, const FrameHeader& header, LinkSink& sink) {
    std::byte* const target = sink.place(header);
    if (target == nullptr) return;
    const std::size_t arrived = in.end - in.begin - sizeof header;
    std::memcpy(target, in.buffer.data() + in.begin + sizeof header, arrived);
    placed_ = {true, header, target, arrived};
    in.begin = in.end = in.frame_bytes = 0;
  }

  const int unsent_;
  std::array<Stream, 2> streams_;
  Placement placed_;
  std::string ending_;  ///< Why the first stream ended.
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(os::Descriptor small, os::Descriptor bulk,
                                    std::uint64_t speed) {
  return std::make_unique<TcpLink>(std::move(small), std::move(bulk), speed);
}

}  // namespace meshccl::transport
