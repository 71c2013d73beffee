// Destroys the queues of closed links, each on a thread of its own.
//
// A rank that waited for that would be taken for dead: Soft-RoCE takes 50 s over a queue pair while
// its port holds one of its packets.
#pragma once

#include <future>
#include <mutex>
#include <vector>

#include "lib/transport/verbs/device.hpp"

namespace meshccl::transport {

/// What is left of a link whose queue pairs have been reset. It is destroyed from last to first.
struct SpentQueues {
  std::shared_ptr<VerbsDevice> device;
  VerbsHandle<ibv_comp_channel> channel;
  VerbsHandle<ibv_cq> cq;
  std::array<VerbsHandle<ibv_qp>, 2> qps;
};

/// Thread-safe. Destroying it waits for all its threads.
class Discards {
 public:
  void add(SpentQueues queues) {
    const std::lock_guard lock(mutex_);
    std::erase_if(threads_, [](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
    });
    threads_.push_back(std::async([](SpentQueues /*destroyed*/) {}, std::move(queues)));
  }

 private:
  std::mutex mutex_;
  std::vector<std::future<void>> threads_;
};

}  // namespace meshccl::transport
