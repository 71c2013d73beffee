#include "tools/launch/pipes.hpp"

#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>

#include "lib/os/waker.hpp"
#include "tools/launch/process.hpp"

namespace meshccl::launch {
namespace {

constexpr std::size_t kOutletLimit = 256 << 10;

bool is_ready(int fd, short events) {
  pollfd state{fd, events, 0};
  return ::poll(&state, 1, 0) > 0;
}

std::atomic<int> stop_signal;
const os::Waker* signal_waker = nullptr;

void on_signal(int number) {
  const int saved = errno;
  if (number != SIGCHLD && number != SIGPIPE) stop_signal = number;
  signal_waker->wake();
  errno = saved;
}

const os::Waker& catch_signals() {
  if (signal_waker != nullptr) return *signal_waker;
  signal_waker = new os::Waker;  // Never freed, since a signal may come while the process exits.
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigset_t caught;
  sigemptyset(&caught);
  for (const int number : {SIGCHLD, SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction before {};
    ::sigaction(number, nullptr, &before);
    if (number == SIGHUP && before.sa_handler == SIG_IGN) continue;  // Started under nohup.
    ::sigaction(number, &action, nullptr);
    sigaddset(&caught, number);
  }
  ::sigprocmask(SIG_UNBLOCK, &caught, nullptr);
  return *signal_waker;
}

}  // namespace

Pipe::Pipe() {
  int ends[2];
  if (::pipe(ends) != 0) throw_errno("cannot make a pipe");
  reading.reset(ends[0]);
  writing.reset(ends[1]);
  for (const int fd : ends) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
}

std::optional<std::string> read_available(int fd) {
  if (!is_ready(fd, POLLIN)) return "";
  char block[64 << 10];
  const ssize_t got = ::read(fd, block, sizeof block);
  if (got > 0) return std::string(block, got);
  if (got < 0 && (errno == EINTR || errno == EAGAIN)) return "";
  return std::nullopt;
}

void Outlet::add(std::string_view bytes) {
  if (!broken_) pending_ += bytes;
}

void Outlet::flush() {
  std::string_view rest = pending_;
  while (!rest.empty() && !broken_ && is_ready(fd_, POLLOUT)) {
    // A pipe that has any room takes this much without blocking.
    std::string_view piece = rest.substr(0, PIPE_BUF);
    const std::size_t last = piece.rfind('\n');
    if (piece.size() < rest.size() && last != std::string::npos) piece = piece.substr(0, last + 1);
    const ssize_t written = ::write(fd_, piece.data(), piece.size());
    if (written < 0) {
      broken_ = errno != EINTR && errno != EAGAIN;
      break;
    }
    rest.remove_prefix(written);
  }
  pending_.erase(0, broken_ ? pending_.size() : pending_.size() - rest.size());
}

void Outlet::watch(os::Waiter& waiter) const {
  if (!empty()) waiter.watch(fd_, POLLOUT);
}

bool Outlet::full() const { return pending_.size() >= kOutletLimit; }

void watch_signals(os::Waiter& waiter) { waiter.watch(catch_signals().descriptor()); }

int take_stop_signal() {
  catch_signals().clear();
  return stop_signal.exchange(0);
}

}  // namespace meshccl::launch
