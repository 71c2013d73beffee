// The C++ API. Every failure is a meshccl::Error.
#pragma once

#include <chrono>
#include <memory>
#include <meshccl/call.hpp>
#include <meshccl/error.hpp>
#include <meshccl/join.hpp>
#include <span>
#include <string>
#include <vector>

namespace meshccl {

class Context;
class Group;
class Operation;

/// The library's version, as "major.minor.patch".
MESHCCL_API const char* version() noexcept;

/// An operation in flight. It advances in the background; its buffers belong to meshccl until it
/// is done. Destroying a Request waits for it and drops its error. Several threads may wait on one.
class MESHCCL_API Request {
 public:
  Request() = default;
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  void wait();
  /// False if the operation is still in flight after `limit`; it carries on.
  bool wait_for(std::chrono::nanoseconds limit);
  /// Advances the operation without blocking; true once it is done.
  bool test();
  /// The number of elements that a finished receive took.
  std::size_t count() const;

 private:
  friend class Communicator;
  std::shared_ptr<Context> context_;
  Operation* operation_ = nullptr;
};

/// How a call would run. Rates are in Gbit/s, with sizes counted as nccl-tests counts them.
struct Explanation {
  std::string algorithm;
  int steps = 0;
  double algbw_gbps = 0;  ///< Simulated.
  double bound_gbps = 0;  ///< The best that the wiring allows.
};

/// One link of this rank. Byte counts include headers and relayed frames.
struct LinkCounters {
  int peer = 0;  ///< A rank of the whole job.
  std::string port, peer_port, transport;
  double gbps = 0;
  bool up = false;       ///< False once it has failed; a link not yet needed counts as up.
  bool standby = false;  ///< Carries data only when the other links cannot.
  std::uint64_t bytes_sent = 0, bytes_received = 0, frames_sent = 0, frames_received = 0;
  std::uint64_t frames_relayed = 0, frames_resent = 0, failures = 0;
};

/// A group of ranks. Every rank must make the same collective calls in the same order. Any thread
/// may call; communicators of one job share its links and run at once. After an error other than
/// InvalidArgument, no buffer is touched again and every later call fails: use shrink().
class MESHCCL_API Communicator {
 public:
  /// Joins from the launcher's environment variables.
  static Communicator from_env(const Options& options = {});
  static Communicator from_id(const UniqueId& id, int rank, int size, const Options& options = {});
  static Communicator from_store(Store& store, int rank, int size, const Options& options = {});

  Communicator() = default;
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  /// Finishes the calls in flight. The last communicator of a job then goes on relaying until the
  /// ranks that need it have left.
  ~Communicator();
  explicit operator bool() const noexcept { return group_ != nullptr; }

  int rank() const;
  int size() const;

  void run(const Call& call);
  /// Calls whose buffers overlap take effect in the order started; others run at once.
  [[nodiscard]] Request start(const Call& call);
  /// Starts all the calls, then waits for all, so that sends and receives cannot deadlock.
  void run(std::span<const Call> calls);

  void all_reduce(ConstBuffer in, Buffer out, Reduction op = {}) {
    run(Call::all_reduce(in, out, op));
  }
  void all_gather(ConstBuffer in, Buffer out) { run(Call::all_gather(in, out)); }
  void broadcast(ConstBuffer in, Buffer out, int root) { run(Call::broadcast(in, out, root)); }
  void reduce(ConstBuffer in, Buffer out, Reduction op, int root) {
    run(Call::reduce(in, out, op, root));
  }
  void reduce_scatter(ConstBuffer in, Buffer out, Reduction op = {}) {
    run(Call::reduce_scatter(in, out, op));
  }
  void gather(ConstBuffer in, Buffer out, int root) { run(Call::gather(in, out, root)); }
  void scatter(ConstBuffer in, Buffer out, int root) { run(Call::scatter(in, out, root)); }
  void all_to_all(ConstBuffer in, Buffer out) { run(Call::all_to_all(in, out)); }
  void barrier() { run(Call::barrier()); }
  void send(ConstBuffer in, int peer, std::uint32_t tag = 0) { run(Call::send(in, peer, tag)); }
  void receive(Buffer out, int peer, std::uint32_t tag = 0) { run(Call::receive(out, peer, tag)); }
  /// A rank whose send with this tag has arrived and matches no receive yet, or -1. Never blocks.
  int probe(std::uint32_t tag = 0);
  /// Serves the job's links once, and never waits. Nothing needs this; a thread that spins on
  /// something else anyway can call it, and so spare the background thread a core.
  void poll();

  static constexpr int kNoColor = -1;
  /// Collective. Ranks with one color form a communicator, ordered by key, then by rank.
  /// kNoColor gives an empty Communicator.
  Communicator split(int color, int key);
  /// The communicator of these ranks, in this order. Only they call, with the same list and name,
  /// and nobody waits. The same list and name may be used again, by all of them.
  Communicator subgroup(std::span<const int> ranks, const std::string& name = {});
  /// The communicator of all ranks but `excluded`; it works after a failure. Every remaining rank
  /// must give the same list, or the new communicator fails. Nobody waits.
  Communicator shrink(std::span<const int> excluded);
  /// The communicator of the living ranks, which all call this and agree on who they are. Throws
  /// unless they are more than half of the ranks whose processes are not known to have ended.
  Communicator shrink();
  /// The ranks of this communicator that this rank knows to be dead.
  std::vector<int> failed_ranks() const;
  /// Fails the calls in flight and all later ones, on every rank of this communicator.
  void abort(const std::string& reason = {});
  /// Throws the error that has ended this communicator, if there is one.
  void check() const;
  /// Options::timeout for later calls, and for communicators later made from this; 0 is no limit.
  void set_timeout(std::chrono::milliseconds timeout);

  /// Lets RDMA links move this memory with no copy, until the last copy of the handle is dropped.
  /// Drop it before the memory is freed.
  [[nodiscard]] std::shared_ptr<void> register_memory(void* data, std::size_t bytes);
  /// Page-aligned, registered memory.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);

  /// `bytes` is the size as nccl-tests counts it; `peer` is the root or the other rank.
  Explanation explain(Collective collective, std::size_t bytes, DataType type = DataType::Float32,
                      int peer = 0);
  /// The job's wiring, as the text of a topology file.
  std::string topology() const;
  std::vector<LinkCounters> links() const;
  /// What this rank's host can send over all its cables at once, in Gbit/s, within the limits that
  /// its ports share. For a host with no cable, what a rank exchanges with the host's others.
  double host_gbps() const;

 private:
  friend class CudaCommunicator;
  friend class JobPool;
  Communicator(std::shared_ptr<Context> context, Group* group);
  Group& group() const;

  std::shared_ptr<Context> context_;
  Group* group_ = nullptr;
};

}  // namespace meshccl
