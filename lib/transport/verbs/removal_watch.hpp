// Hears of the system's devices coming and going.
//
// A card's driver reports its removal as a fatal event. Soft-RoCE reports nothing: it waits until
// every process has closed the device, and until then no device of that name can return.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <functional>
#include <thread>

#include "lib/os/platform.hpp"
#include "lib/os/waker.hpp"

namespace meshccl::transport {

class RemovalWatch {
 public:
  /// `on_change` runs on this watch's thread, whenever any device may have gone.
  explicit RemovalWatch(std::function<void()> on_change)
      : on_change_(std::move(on_change)), thread_([this] { run(); }) {}
  ~RemovalWatch() {
    stop_.wake();
    thread_.join();
  }

 private:
  void run() {
    std::array<pollfd, 2> sources{{{stop_.descriptor(), POLLIN, 0}, {events_.get(), POLLIN, 0}}};
    while (sources[0].revents == 0) {
      if (::poll(sources.data(), sources.size(), -1) <= 0 || sources[1].revents == 0) continue;
      for (char unread = 0; ::recv(events_.get(), &unread, 1, 0) >= 0;) continue;
      on_change_();
    }
  }

  const std::function<void()> on_change_;
  const os::Descriptor events_ = os::open_device_events();
  os::Waker stop_;
  std::thread thread_;
};

}  // namespace meshccl::transport
