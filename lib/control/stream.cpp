#include "lib/control/stream.hpp"

#include <cerrno>
#include <cstring>

namespace meshccl::control {

void MessageStream::send(const std::string& message) {
  const auto length = static_cast<std::uint32_t>(message.size());
  outgoing_.append(reinterpret_cast<const char*>(&length), sizeof length);
  outgoing_ += message;
  flush();
}

void MessageStream::flush() {
  while (!outgoing_.empty()) {
    const ssize_t sent = ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      outgoing_.erase(0, static_cast<std::size_t>(sent));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != EINTR) {
      outgoing_.clear();  // Reading finds the break, after the peer's last words.
    }
  }
}

bool MessageStream::fill_to(std::size_t bytes) {
  while (incoming_.size() < bytes && !broken()) {
    char buffer[4096];
    const ssize_t got =
        ::recv(socket_.get(), buffer, std::min(sizeof buffer, bytes - incoming_.size()), 0);
    if (got > 0) {
      incoming_.append(buffer, static_cast<std::size_t>(got));
    } else if (got == 0) {
      failure_ = "the other end closed the connection";
    } else if (errno == EAGAIN) {
      return false;
    } else if (errno != EINTR) {
      failure_ = os::describe_errno(errno);
    }
  }
  return !broken();
}

std::optional<std::string> MessageStream::receive() {
  flush();
  std::uint32_t length = 0;
  if (!fill_to(sizeof length)) return {};
  std::memcpy(&length, incoming_.data(), sizeof length);
  if (length > limit_) failure_ = "the other end is not meshccl";
  if (!fill_to(sizeof length + length)) return {};
  return std::exchange(incoming_, {}).substr(sizeof length);
}

std::optional<std::string> MessageStream::receive_by(os::Deadline deadline) {
  for (;;) {
    std::optional<std::string> message = receive();
    if (message || broken() || os::has_passed(deadline)) return message;
    os::Waiter waiter;
    watch(waiter);
    waiter.until(deadline);
    waiter.wait();
  }
}

void MessageStream::watch(os::Waiter& waiter) const {
  if (socket_ && !broken()) waiter.watch(socket_.get(), flushed() ? POLLIN : POLLIN | POLLOUT);
}

}  // namespace meshccl::control
