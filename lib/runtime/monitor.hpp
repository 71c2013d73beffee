// Answers `meshccl top`. A thread sleeps on a Unix socket. When it is called, it asks every rank of
// the job for its status, over the job's own links. Until then nothing is counted or sent for it.
#pragma once

#include <condition_variable>
#include <thread>

#include "lib/os/socket.hpp"
#include "lib/runtime/driver.hpp"
#include "lib/runtime/setup.hpp"

namespace meshccl::runtime {

class Monitor {
 public:
  /// A rank that cannot open a socket logs that, and still answers the other ranks.
  Monitor(const Setup& setup, engine::Engine& engine, Driver& driver);
  ~Monitor() { stop(); }

  /// Takes a frame from another rank's Monitor. The caller holds the engine's lock.
  void deliver(const transport::FrameHeader& header, const std::byte* payload);
  /// After this it sends nothing.
  void stop();

 private:
  void listen();
  void serve();
  void answer(int client);
  /// False if the deadline passes, or the monitor stops, before the socket is ready.
  bool await(int socket, short events, os::Deadline deadline) const;
  std::string gather();

  const Setup& setup_;
  engine::Engine& engine_;
  Driver& driver_;
  const std::uint64_t host_;  ///< It tells `top` which of the other slots here are of this job.
  std::optional<os::LocalListener> listener_;
  os::Descriptor socket_;
  int slot_ = -1;
  os::Waker stop_waker_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  ///< It guards the members below, and is taken after the engine's lock.
  std::condition_variable answered_;
  std::uint64_t round_ = 0;
  int awaited_ = 0;
  std::string answers_;

  std::thread thread_;
};

}  // namespace meshccl::runtime
