// A communicator and its requests, made safe for Python. Every method is called with the GIL, which
// guards the members, and releases it around whatever may block.
#pragma once

#include <nanobind/nanobind.h>
#include <sys/types.h>

#include <deque>
#include <exception>
#include <memory>
#include <meshccl/meshccl.hpp>
#include <optional>
#include <span>

#include "streams.hpp"

namespace meshccl::python {

namespace nb = nanobind;

/// An operation that was started, and the Python objects whose memory it uses.
class Flight {
 public:
  Flight(Request request, std::weak_ptr<Communicator> communicator, nb::object buffers);

  /// False if it is still in flight after `seconds`. Throws the operation's error, every time.
  bool wait(std::optional<double> seconds);
  /// Whether it has ended, well or badly. Never blocks.
  bool ended();
  std::size_t count() const { return count_; }

 private:
  void settle(std::optional<double> seconds);

  nb::object buffers_;  ///< Declared first, so that it outlives the request.
  /// Null once ended, so that a request which Python keeps does not keep the job's links open.
  std::shared_ptr<Request> request_;
  std::weak_ptr<Communicator> communicator_;
  std::exception_ptr error_;
  std::size_t count_ = 0;
};

class Handle {
 public:
  explicit Handle(Communicator communicator);

  /// Each call holds its own reference, so another thread may close the handle meanwhile.
  std::shared_ptr<Communicator> get() const;
  void run(const Call& call) const;
  std::shared_ptr<Flight> start(const Call& call, nb::object buffers);
  /// Fills in each call's communicator. `device` is as in Streams::open.
  void enqueue(int device, std::span<CudaCall> group) const;
  /// Waits for the calls on CUDA streams.
  void synchronize() const;
  /// Throws the error that has ended those calls, also once the handle is closed.
  void check_streams() const;
  void abort(const std::string& reason) const;
  void set_timeout(std::chrono::milliseconds timeout) const;
  /// With no list, it waits for the living ranks to agree on who they are.
  Communicator shrink(std::optional<std::span<const int>> excluded) const;
  /// Gives the calls in flight `grace` seconds, or else for ever, and then aborts them.
  void close(std::optional<double> grace);

 private:
  /// Calls `function` with the CudaCommunicator, if there is one, and without the GIL.
  template <class Function>
  void with_streams(const Function& function) const;

  std::shared_ptr<Communicator> communicator_;
  std::shared_ptr<Streams> streams_;
  std::exception_ptr error_at_close_;
  /// A C++ Request blocks when it is dropped, but Python code drops a send that it will never wait
  /// for. So each flight also stays here until it has ended.
  std::deque<std::shared_ptr<Flight>> flights_;
  std::size_t sweep_at_ = 0;
  pid_t owner_;
};

}  // namespace meshccl::python
