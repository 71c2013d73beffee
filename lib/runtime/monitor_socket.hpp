// How `meshccl top` reaches a rank: by a Unix socket, which each rank opens in the first free slot
// of its host. The caller sends one byte, and reads a report until the rank hangs up.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <string>

namespace meshccl::runtime {

/// Raised with every change to the report, which status.hpp describes.
inline constexpr int kStatusFormat = 1;
inline constexpr int kMonitorSlots = 1024;
/// A rank waits this long for the others' part of a report.
inline constexpr std::chrono::milliseconds kGatherLimit{800};

inline std::string monitor_tag(int slot) { return "top-" + std::to_string(slot); }

/// Whether the process at the other end of a Unix socket has this process's user.
inline bool is_own_user(int socket) {
#ifdef __linux__
  ucred peer{};
  socklen_t length = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == ::geteuid();
#else
  uid_t user = 0;
  gid_t group = 0;
  return ::getpeereid(socket, &user, &group) == 0 && user == ::geteuid();
#endif
}

}  // namespace meshccl::runtime
