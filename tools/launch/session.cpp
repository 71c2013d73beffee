#include "tools/launch/session.hpp"

#include <arpa/inet.h>

#include <cstring>

#include "lib/control/codec.hpp"

namespace meshccl::launch {
namespace {

constexpr std::chrono::seconds kHeartbeatPeriod{1};
// An Order holds the variables of up to 256 ranks.
constexpr std::uint32_t kMaxSessionMessage = 256 << 20;

}  // namespace

Session::Session(int in, int out, std::string received)
    : in_(in),
      outlet_(out),
      received_(std::move(received)),
      heard_(std::chrono::steady_clock::now()),
      next_heartbeat_(heard_ + kHeartbeatPeriod) {}

void Session::send(const Message& message) {
  const std::string bytes = control::encode(message);
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(bytes.size()));
  outlet_.add({reinterpret_cast<const char*>(&length), sizeof length});
  outlet_.add(bytes);
}

void Session::flush() {
  if (os::has_passed(next_heartbeat_)) {
    if (outlet_.empty()) send({});
    next_heartbeat_ = os::deadline_in(kHeartbeatPeriod);
  }
  outlet_.flush();
}

std::vector<Message> Session::receive() {
  const std::optional<std::string> bytes = read_available(in_);
  closed_ = !bytes;
  if (bytes && !bytes->empty()) {
    received_ += *bytes;
    heard_ = std::chrono::steady_clock::now();
  }
  std::vector<Message> messages;
  std::string_view rest = received_;
  for (std::uint32_t length = 0; rest.size() >= sizeof length;) {
    std::memcpy(&length, rest.data(), sizeof length);
    length = ntohl(length);
    control::Decoder::require(length <= kMaxSessionMessage);
    if (rest.size() - sizeof length < length) break;
    auto message = control::decode<Message>(rest.substr(sizeof length, length));
    if (message.kind != Message::Kind::Heartbeat) messages.push_back(std::move(message));
    rest.remove_prefix(sizeof length + length);
  }
  received_.erase(0, received_.size() - rest.size());
  return messages;
}

void Session::watch(os::Waiter& waiter, bool reads) const {
  if (reads && !closed_) waiter.watch(in_);
  outlet_.watch(waiter);
  waiter.until(next_heartbeat_);
}

}  // namespace meshccl::launch
