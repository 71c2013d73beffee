// Serves a large call or a group: it runs the flows of all the steps side by side.
#pragma once

#include "lib/cuda/backoff.hpp"
#include "lib/cuda/flows.hpp"

namespace meshccl::cuda {

class Pipeline {
 public:
  /// The kernel has arrived in every lane.
  Pipeline(const Ticket& ticket, Communicator& host, Lanes& lanes, Pool& pool, bool& pool_ran_out);
  /// If run() threw, `host` must have failed by now, or this waits for the calls in flight.
  ~Pipeline();

  void run();
  /// The step that run() was working on when it threw.
  const Step& current() const { return steps_[current_]; }

 private:
  void begin_ready_steps();
  bool advance_flows();
  std::size_t store_limit(const Step& step) const;
  void pause(Clock::duration idle_for);

  const std::vector<Step>& steps_;
  Workspace workspace_;
  std::vector<std::unique_ptr<Flow>> flows_;  ///< By step; null before it begins and once done.
  std::vector<bool> done_;
  std::vector<std::size_t> waiting_, running_;
  std::size_t current_ = 0;
};

}  // namespace meshccl::cuda
