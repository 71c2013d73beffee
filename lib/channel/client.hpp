// What the layers above implement for the channel layer.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "lib/channel/frames.hpp"
#include "topology/topology.hpp"

namespace meshccl::channel {

/// Memory into which a link may write a payload, until Endpoint::revoke(owner) takes it back.
struct Place {
  std::byte* data = nullptr;
  std::uint64_t owner = 0;
};

/// Takes the frames that arrive. It may call the Endpoint back, but not poll() or tick().
class FrameHandler {
 public:
  /// Says where the payload of a bulk frame that is sure to be delivered belongs, if anywhere.
  virtual Place place(const FrameHeader& header) = 0;
  virtual void deliver(const FrameHeader& header, const std::byte* payload) = 0;
  /// This is called before the payloads lent for that rank are returned.
  virtual void on_death(Rank rank, const std::string& cause) = 0;

 protected:
  ~FrameHandler() = default;
};

/// Owns payloads that a channel sends without copying them.
class Lender {
 public:
  /// The payload that was lent with `token` is no longer read. This may be called from within
  /// Endpoint::lend, and must not call the Endpoint.
  virtual void on_returned(std::uint32_t token) = 0;

 protected:
  ~Lender() = default;
};

/// Threads that the runtime lends while one core cannot keep up with the links.
class Workers {
 public:
  class Job {
   public:
    virtual void run() noexcept = 0;
    std::atomic<bool> done = false;

   protected:
    ~Job() = default;
  };

  /// Returns at once. Some thread will run the job and then set `done`; it must live until then.
  virtual void post(Job& job) = 0;
  /// Runs the oldest posted job on this thread. Returns false if none is waiting.
  virtual bool run_posted() = 0;
  /// Calls task(0) to task(count - 1), on any threads, and returns when all have returned.
  virtual void run(std::size_t count, const std::function<void(std::size_t)>& task) = 0;

 protected:
  ~Workers() = default;
};

}  // namespace meshccl::channel
