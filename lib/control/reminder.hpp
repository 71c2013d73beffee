#pragma once

#include <optional>

#include "lib/os/socket.hpp"

namespace meshccl::control {

/// The root is gone once a job has joined, so a restarted rank looks to itself like an early one.
inline constexpr const char* kIfRestarted =
    ". If this process was restarted, the job may be running already, and takes no new rank: "
    "restart all its ranks together";

/// Says when a long wait deserves a line in the log: after 10 s, 20 s, 40 s and so on.
class Reminder {
 public:
  os::Deadline next() const { return began_ + wait_; }

  /// The seconds waited, if a line is due.
  std::optional<long> take() {
    if (!os::has_passed(next())) return {};
    wait_ *= 2;
    return std::chrono::duration_cast<std::chrono::seconds>(os::deadline_in({}) - began_).count();
  }

 private:
  os::Deadline began_ = os::deadline_in({});
  std::chrono::seconds wait_{10};
};

}  // namespace meshccl::control
