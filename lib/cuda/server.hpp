// The thread that answers one communicator's kernels. It never calls CUDA: another thread may hold
// a lock of the driver while it waits for one of those kernels.
#pragma once

#include "lib/cuda/pipeline.hpp"
#include "lib/cuda/watcher.hpp"
#include "lib/os/log.hpp"

namespace meshccl::cuda {

/// Any thread may call.
class Server final : Watched {
 public:
  /// `job` is equal for communicators that share links.
  /// `hold` is how long a failed call holds its stream before the kernel traps.
  Server(Communicator& parent, const void* job, Station& station, Pool& pool, os::Log log,
         Clock::duration hold);
  Server(const Server&) = delete;
  ~Server();

  /// Call between writing a ticket and launching its kernel. The ticket's address reaches the
  /// thread by way of the GPU, which C++ does not count as ordering those writes.
  void publish_tickets() { published_.fetch_add(1, std::memory_order_release); }
  /// Call after a launch, so that the thread is awake for it.
  void expect_call(bool eager);
  /// How many tickets outside graphs the thread has finished with. It takes them in order.
  std::uint64_t eager_served() const { return eager_served_.load(std::memory_order_acquire); }

  /// Throws an error that is already known, at the cost of one load if there is none.
  void throw_if_ended() const;
  /// Also asks the engine.
  void check() const;
  void set_timeout(std::chrono::milliseconds timeout) { host_.set_timeout(timeout); }
  /// Fails this communicator and its parent on every rank, then abandons.
  void abort(const std::string& reason);
  /// Frees every kernel, now and later. Other ranks fail at once only if a call was in flight.
  void abandon();
  /// Logs that calls were lost to this error, unless the program knows or has been told.
  void report(const std::string& line);

 private:
  bool look() override;
  void look_closely() override;
  void wake();

  void run();
  Word await_call();
  void park();
  bool serve(const Ticket& ticket);
  void serve_small(const Ticket& ticket);
  void fail(const Step& step, const Error& thrown);
  Error explain(const Step& step, const Error& error);
  /// What the rank whose call was to be sliced says of `error`, or `error` if it stays silent.
  Error await_explanation(const Error& error) const;
  void hold();
  /// Keeps the first error only, and gives that.
  Error record(const Error& error);

  Communicator& parent_;
  /// The same ranks as `parent_`, with an order of calls of its own.
  Communicator host_;
  Station& station_;
  Pool& pool_;
  const os::Log log_;
  const Clock::duration hold_;
  std::vector<std::shared_ptr<void>> registrations_;

  std::atomic<std::uint64_t> published_ = 0, eager_issued_ = 0, eager_served_ = 0;
  /// Raised when a call begins and when it succeeds, so it is odd while one is in flight.
  std::atomic<std::uint64_t> edges_ = 0;
  std::uint64_t edges_seen_ = 0;  ///< The watcher's.
  std::atomic<bool> parked_ = false, stopping_ = false, ended_ = false, reported_ = false;
  mutable std::atomic<bool> waited_in_vain_ = false;  ///< For an explanation, so no more will wait.
  bool pool_ran_out_ = false;                         ///< The serving thread's.

  mutable std::mutex mutex_;  ///< Guards `error_`, and the thread's sleep.
  std::condition_variable woken_;
  mutable std::condition_variable recorded_;
  std::optional<Error> error_;

  std::mutex join_mutex_;
  std::thread thread_;
};

}  // namespace meshccl::cuda
