// Whole messages over a non-blocking stream socket.
#pragma once

#include <optional>
#include <string>

#include "lib/os/socket.hpp"

namespace meshccl::control {

/// Never reads past the end of a message, so the socket can be handed on to a link.
class MessageStream {
 public:
  /// What a peer may send before it has proved itself.
  static constexpr std::size_t kSmallMessageBytes = 2048;

  MessageStream() = default;
  explicit MessageStream(os::Descriptor socket) : socket_(std::move(socket)) {}

  void allow_messages_of(std::size_t bytes) { limit_ = bytes; }
  /// Queues what the socket does not take at once; receive() sends the rest.
  void send(const std::string& message);
  /// Nothing until a whole message is here, or ever after broken().
  std::optional<std::string> receive();
  /// Nothing if the stream broke or the deadline passed.
  std::optional<std::string> receive_by(os::Deadline deadline);
  void watch(os::Waiter& waiter) const;

  bool broken() const { return !failure_.empty(); }
  const std::string& failure() const { return failure_; }
  bool flushed() const { return outgoing_.empty(); }
  int descriptor() const { return socket_.get(); }
  os::Descriptor release() { return std::move(socket_); }

 private:
  void flush();
  bool fill_to(std::size_t bytes);

  os::Descriptor socket_;
  std::size_t limit_ = kSmallMessageBytes;
  std::string incoming_, outgoing_, failure_;
};

}  // namespace meshccl::control
