// Input and output for a loop that must never block: the launcher's, and each agent's.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/os/socket.hpp"

namespace meshccl::launch {

/// Neither end is inherited.
struct Pipe {
  Pipe();
  os::Descriptor reading, writing;
};

/// What can be read at once, which may be nothing. No value at the end of the input.
std::optional<std::string> read_available(int fd);

/// Bytes on their way to a descriptor. It leaves the descriptor's flags alone, since a terminal
/// shares them with other programs.
class Outlet {
 public:
  explicit Outlet(int fd) : fd_(fd) {}

  void add(std::string_view bytes);
  /// Writes what the reader has room for, in whole lines where it can.
  void flush();
  void watch(os::Waiter& waiter) const;

  bool empty() const { return pending_.empty(); }
  /// The producer should pause.
  bool full() const;
  /// The reader has gone, and all bytes are dropped.
  bool broken() const { return broken_; }

 private:
  int fd_;
  std::string pending_;
  bool broken_ = false;
};

/// Makes the end of a child, and each signal that asks this process to stop, wake `waiter`.
/// A write to a closed pipe then fails, and no longer ends the process.
void watch_signals(os::Waiter& waiter);
/// The signal that has asked this process to stop since the last call, or 0. The first call starts
/// catching them.
int take_stop_signal();

}  // namespace meshccl::launch
