// One process's part in one job: an Engine, and the threads that run it. Any thread may call.
#pragma once

#include "lib/runtime/channel_mail.hpp"
#include "lib/runtime/device_memory.hpp"
#include "lib/runtime/driver.hpp"
#include "lib/runtime/helper_threads.hpp"
#include "lib/runtime/monitor.hpp"
#include "lib/runtime/on_demand_thread.hpp"
#include "lib/runtime/setup.hpp"
#include "lib/runtime/trace.hpp"

namespace meshccl::runtime {

class Context {
 public:
  /// Returns once the first links are connected.
  explicit Context(Setup setup);
  /// Flushes, and goes on relaying for the other ranks, unless the last group was aborted.
  ~Context();

  /// Its topology may be read only under the engine's lock. Its network is the first version.
  const Setup& setup() const { return setup_; }
  Mail& mail() { return mail_; }
  /// Changes to a later version of the wiring. Every rank must get the same versions.
  void rewire(Topology topology, std::shared_ptr<const Network> network);

  /// Runs `work` on the engine, under its lock.
  template <class Work>
  auto with_engine(Work&& work) {
    const Driver::Visit visit(driver_);
    return work(engine_);
  }

  /// Throws InvalidArgument for what run() and start() would refuse.
  engine::Arguments check(const engine::Group& group, const Call& call);
  void run(engine::Group& group, const Call& call);
  /// Never waits for a plan. The operation must be given to release().
  engine::Operation& start(engine::Group& group, const Call& call);
  /// False if the deadline passes first. Throws the error of an operation that has failed.
  bool wait(engine::Operation& operation, Clock::time_point deadline);
  /// Waits until the living members agree on who they are, the timeout passes, or an abort.
  engine::Group& shrink(engine::Group& parent);
  void poll() { driver_.try_step(); }
  /// Each of these first waits for the calls concerned.
  void release(engine::Operation& operation) noexcept;
  void destroy(engine::Group& group) noexcept;

 private:
  engine::EngineSetup engine_setup();
  void prepare(engine::Operation& operation);
  void solve(engine::PlanRequest& request);

  Setup setup_;
  const std::unique_ptr<Trace> trace_;
  DeviceMemory device_memory_;
  HelperThreads helpers_;
  engine::Engine engine_;
  Handover handover_;
  Driver driver_;
  Monitor monitor_{setup_, engine_, driver_};
  ChannelMail mail_{engine_, driver_};
  bool last_group_aborted_ = false;
  OnDemandThread planning_thread_;
  std::thread progress_thread_;
};

}  // namespace meshccl::runtime
