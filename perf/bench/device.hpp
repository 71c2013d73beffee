// Where a benchmark's buffers lie and its calls run: on the host, or on a GPU's stream.
#pragma once

#include <memory>
#include <meshccl/meshccl.hpp>
#include <span>
#include <string>
#include <vector>

#include "perf/bench/options.hpp"

namespace meshccl::bench {

/// Data is always made and checked in host memory, of which a GPU holds a copy.
class Device {
 public:
  virtual ~Device() = default;

  /// The model of a GPU; empty for the host.
  virtual std::string name() const { return {}; }
  /// Sets one iteration's calls. Their buffers lie in the first `bytes` of the host's memory.
  virtual void set_calls(const std::vector<Call>& calls, std::size_t bytes) = 0;
  virtual void upload() {}
  virtual void download() {}
  /// From now on, start() replays a graph of this many iterations; with 0, it makes the calls.
  virtual void capture(int /*iterations*/) {}
  virtual void start() = 0;
  /// Waits for all that has been started.
  virtual void finish() {}
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(Communicator& group) : group_(group) {}

  void set_calls(const std::vector<Call>& calls, std::size_t) override { calls_ = calls; }
  void start() override { calls_.size() == 1 ? group_.run(calls_.front()) : group_.run(calls_); }

 private:
  Communicator& group_;
  std::vector<Call> calls_;
};

/// The ranks of a host take its GPUs in turn, and `local_rank` counts those before this one.
std::unique_ptr<Device> make_cuda_device(Communicator& group, std::span<std::byte> host_memory,
                                         int local_rank, const Flags& flags);

}  // namespace meshccl::bench
