#include "lib/control/gate.hpp"

#include <fmt/format.h>

#include <cerrno>

namespace meshccl::control {
namespace {

// Room beyond the job's own needs. A rank that silent callers push out calls again.
constexpr std::size_t kSpareVisitors = 128;
// A newcomer waits in the kernel's queue until the oldest visitor has had this long to answer.
constexpr std::chrono::milliseconds kVisitorGrace{200};
constexpr std::chrono::seconds kVisitorLimit{60};

}  // namespace

void Gate::add(os::Descriptor connected) {
  Visitor& visitor =
      visitors_.emplace_back(Visitor{MessageStream(std::move(connected)), ListenerHandshake(key_),
                                     os::deadline_in(kVisitorLimit)});
  visitor.stream.send(visitor.handshake.challenge());
}

void Gate::close() {
  listeners_.clear();
  visitors_.clear();
}

void Gate::watch(os::Waiter& waiter) const {
  if (os::has_passed(paused_until_)) {
    for (const os::Descriptor& listener : listeners_) waiter.watch(listener.get());
  } else {
    waiter.until(paused_until_);
  }
  for (const Visitor& visitor : visitors_) visitor.stream.watch(waiter);
  if (!visitors_.empty()) waiter.until(visitors_.front().deadline);
}

bool Gate::examine(Visitor& visitor, std::vector<Admission>& admitted) {
  const std::optional<std::string> response = visitor.stream.receive();
  if (!response) return visitor.stream.broken() || os::has_passed(visitor.deadline);
  const HandshakeResult result = visitor.handshake.check(*response);
  const std::string origin = os::remote_address(visitor.stream.descriptor()).ip.text();
  visitor.stream.send(visitor.handshake.verdict());
  if (result == HandshakeResult::Accepted) {
    admitted.push_back({std::move(visitor.stream), visitor.handshake.claim()});
  } else if (result == HandshakeResult::WrongKey) {
    turned_away_(fmt::format(
        "turned away a process at {}: it is of another job, or has another MESHCCL_TOKEN", origin));
  } else if (result == HandshakeResult::WrongVersion) {
    turned_away_(fmt::format("turned away a process at {}: it has wire version {}, not {}", origin,
                             visitor.handshake.peer_version(), transport::kWireVersion));
  }
  return true;
}

bool Gate::evict_oldest() {
  if (visitors_.empty() ||
      !os::has_passed(visitors_.front().deadline - kVisitorLimit + kVisitorGrace)) {
    paused_until_ = os::deadline_in(kVisitorGrace / 10);
    return false;
  }
  visitors_.pop_front();
  return true;
}

std::vector<Admission> Gate::advance() {
  std::vector<Admission> admitted;
  for (auto visitor = visitors_.begin(); visitor != visitors_.end();) {
    visitor = examine(*visitor, admitted) ? visitors_.erase(visitor) : visitor + 1;
  }
  for (const os::Descriptor& listener : listeners_) {
    for (std::size_t batch = 0; batch < kSpareVisitors; ++batch) {
      if (visitors_.size() >= expected_ + kSpareVisitors && !evict_oldest()) break;
      os::Descriptor connected = os::accept_socket(listener.get());
      if (connected) {
        add(std::move(connected));
      } else if ((errno != EMFILE && errno != ENFILE) || !evict_oldest()) {
        break;
      }
    }
  }
  return admitted;
}

Caller::Caller(os::Descriptor socket, const Secret& key, const std::string& claim)
    : connect_error_(socket ? 0 : errno), stream_(std::move(socket)), handshake_(key, claim) {
  if (stream_.descriptor() < 0) fail_to_connect(connect_error_);
}

void Caller::watch(os::Waiter& waiter) const {
  if (state_ == State::Connecting) {
    waiter.watch(stream_.descriptor(), POLLOUT);
  } else if (state_ == State::Challenged || state_ == State::Responded) {
    stream_.watch(waiter);
  }
}

void Caller::fail_to_connect(int error) {
  connect_error_ = error;
  failure_ = os::describe_errno(error);
  state_ = State::Failed;
}

void Caller::reject(HandshakeResult result) {
  rejection_ = result;
  state_ = State::Failed;
  if (result == HandshakeResult::WrongVersion) {
    failure_ = fmt::format(
        "it has wire version {} and this rank has version {}; install the same meshccl on every "
        "host",
        handshake_.peer_version(), transport::kWireVersion);
  } else if (result == HandshakeResult::WrongKey) {
    failure_ = "it is of another job, or its MESHCCL_TOKEN differs; give every rank the same token";
  } else {
    failure_ = "the other end is not meshccl";
  }
}

void Caller::check_connected() {
  const int fd = stream_.descriptor();
  pollfd query{fd, POLLOUT, 0};
  if (::poll(&query, 1, 0) <= 0) return;
  if (const int error = os::pending_error(fd); error != 0) return fail_to_connect(error);
  // With nobody listening, TCP can pick the same port for this end and connect it to itself.
  const os::SocketAddress local = os::local_address(fd);
  if (local.ip && local == os::remote_address(fd)) return fail_to_connect(ECONNREFUSED);
  state_ = State::Challenged;
}

Caller::State Caller::advance() {
  if (state_ == State::Connecting) check_connected();
  while (state_ == State::Challenged || state_ == State::Responded) {
    const std::optional<std::string> message = stream_.receive();
    if (!message) {
      failure_ = stream_.failure();
      if (stream_.broken()) state_ = State::Failed;
      break;
    }
    if (state_ == State::Responded) {
      state_ = State::Accepted;
      const HandshakeResult result = handshake_.check(*message);
      if (result != HandshakeResult::Accepted) reject(result);
    } else if (const std::string response = handshake_.respond(*message); response.empty()) {
      reject(HandshakeResult::NotMeshccl);
    } else {
      stream_.send(response);
      state_ = State::Responded;
    }
  }
  return state_;
}

}  // namespace meshccl::control
