#include "handle.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <tuple>
#include <utility>

namespace meshccl::python {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// How often a wait looks for signals: too short for a person to notice, too long to cost CPU.
constexpr std::chrono::milliseconds kSignalPeriod{50};

double seconds_since(Clock::time_point start) { return Seconds(Clock::now() - start).count(); }

/// Runs Python's signal handlers. If one raises, the caller is about to lose its buffers and the
/// other ranks their partner, so the communicator is aborted first.
void check_signals(const std::weak_ptr<Communicator>& communicator) {
  if (PyErr_CheckSignals() == 0) return;
  if (const auto alive = communicator.lock()) alive->abort("a wait was interrupted by a signal");
  throw nb::python_error();
}

bool wait_interruptibly(Request& request, const std::weak_ptr<Communicator>& communicator,
                        std::optional<double> seconds) {
  const auto start = Clock::now();
  for (;;) {
    Seconds slice = kSignalPeriod;
    if (seconds) slice = std::clamp(Seconds(*seconds - seconds_since(start)), Seconds(0), slice);
    {
      const nb::gil_scoped_release unlocked;
      if (request.wait_for(std::chrono::duration_cast<std::chrono::nanoseconds>(slice)))
        return true;
    }
    check_signals(communicator);
    if (seconds && seconds_since(start) >= *seconds) return false;
  }
}

/// As CudaCommunicator::synchronize, but a signal aborts it, and so does the end of `grace`.
void synchronize_interruptibly(CudaCommunicator& cuda, std::optional<double> grace) {
  const auto start = Clock::now();
  auto done = std::async(std::launch::async, [&] { cuda.synchronize(); });
  for (;;) {
    {
      const nb::gil_scoped_release unlocked;
      if (done.wait_for(kSignalPeriod) == std::future_status::ready) return done.get();
      if (grace && seconds_since(start) >= *grace)
        cuda.abort("it was closed with a call still in flight");
    }
    if (PyErr_CheckSignals() == 0) continue;
    {
      const nb::gil_scoped_release unlocked;
      cuda.abort("a wait was interrupted by a signal");
      done.wait();
    }
    throw nb::python_error();
  }
}

}  // namespace

Flight::Flight(Request request, std::weak_ptr<Communicator> communicator, nb::object buffers)
    : buffers_(std::move(buffers)),
      request_(std::make_shared<Request>(std::move(request))),
      communicator_(std::move(communicator)) {}

void Flight::settle(std::optional<double> seconds) {
  const auto request = request_;  // Another waiter may reset the member while this one waits.
  if (!request) return;
  try {
    const bool polling = seconds && *seconds <= 0;
    if (!(polling ? request->test() : wait_interruptibly(*request, communicator_, seconds))) return;
    count_ = request->count();
  } catch (const Error&) {
    error_ = std::current_exception();
  }
  request_.reset();
  const nb::object released = std::move(buffers_);
}

bool Flight::wait(std::optional<double> seconds) {
  settle(seconds);
  if (error_) std::rethrow_exception(error_);
  return !request_;
}

bool Flight::ended() {
  settle(0);
  return !request_;
}

Handle::Handle(Communicator communicator)
    : communicator_(std::make_shared<Communicator>(std::move(communicator))),
      streams_(std::make_shared<Streams>(communicator_)),
      owner_(getpid()) {}

std::shared_ptr<Communicator> Handle::get() const {
  if (!communicator_) throw Error(ErrorCode::InvalidUsage, "this communicator has been closed");
  return communicator_;
}

void Handle::run(const Call& call) const {
  const auto communicator = get();
  Request request;
  {
    // Nearly every call ends within the first period, and releases the GIL only this once.
    const nb::gil_scoped_release unlocked;
    request = communicator->start(call);
    if (request.wait_for(kSignalPeriod)) return;
  }
  wait_interruptibly(request, communicator, std::nullopt);
}

std::shared_ptr<Flight> Handle::start(const Call& call, nb::object buffers) {
  const auto communicator = get();
  if (flights_.size() >= sweep_at_) {
    // Freeing buffers can run Python code that starts a call, so sweep a private copy.
    for (auto& flight : std::exchange(flights_, {})) {
      if (!flight->ended()) flights_.push_back(std::move(flight));
    }
    sweep_at_ = 2 * flights_.size();  // Keeps the cost per call constant.
  }
  Request request;
  {
    const nb::gil_scoped_release unlocked;
    request = communicator->start(call);
  }
  return flights_.emplace_back(
      std::make_shared<Flight>(std::move(request), communicator, std::move(buffers)));
}

template <class Function>
void Handle::with_streams(const Function& function) const {
  if (!streams_ || streams_->if_open() == nullptr) return;
  auto shared = streams_;
  const nb::gil_scoped_release unlocked;
  const auto streams =
      std::move(shared);  // If this is the last reference, it goes without the GIL.
  function(*streams->if_open());
}

void Handle::enqueue(int device, std::span<CudaCall> group) const {
  get();
  auto shared = streams_;
  const nb::gil_scoped_release unlocked;
  const auto streams = std::move(shared);
  for (CudaCall& member : group) member.communicator = &streams->open(device);
  CudaCommunicator::enqueue(group);
}

void Handle::synchronize() const {
  get();
  const auto streams = streams_;
  if (CudaCommunicator* cuda = streams->if_open()) synchronize_interruptibly(*cuda, std::nullopt);
}

void Handle::check_streams() const {
  if (error_at_close_) std::rethrow_exception(error_at_close_);
  if (!streams_) return;
  if (const CudaCommunicator* cuda = streams_->if_open()) cuda->check();
  if (communicator_) communicator_->check();
}

void Handle::abort(const std::string& reason) const {
  const auto communicator = get();
  with_streams([&](CudaCommunicator& cuda) { cuda.abort(reason); });
  communicator->abort(reason);
}

void Handle::set_timeout(std::chrono::milliseconds timeout) const {
  get()->set_timeout(timeout);
  with_streams([&](CudaCommunicator& cuda) { cuda.set_timeout(timeout); });
}

Communicator Handle::shrink(std::optional<std::span<const int>> excluded) const {
  const auto communicator = get();
  // A program that shrinks has seen the failure, so the streams that it holds may go on.
  with_streams([](CudaCommunicator& cuda) {
    try {
      cuda.check();
    } catch (const Error&) {
      cuda.abandon();
    }
  });
  const nb::gil_scoped_release unlocked;
  return excluded ? communicator->shrink(*excluded) : communicator->shrink();
}

void Handle::close(std::optional<double> grace) {
  auto communicator = std::move(communicator_);
  auto streams = std::move(streams_);
  if (!communicator) return;
  if (getpid() != owner_) {
    // A forked child has no progress thread, and must not say goodbye in its parent's name.
    static_cast<void>(
        new std::tuple(std::move(communicator), std::move(streams), std::move(flights_)));
    return;
  }
  const auto start = Clock::now();
  try {
    if (CudaCommunicator* cuda = streams->if_open()) synchronize_interruptibly(*cuda, grace);
  } catch (const Error&) {
    error_at_close_ = std::current_exception();
  }
  for (const auto& flight : std::exchange(flights_, {})) {
    try {
      if (flight->wait(grace ? std::optional(*grace - seconds_since(start)) : grace)) continue;
      communicator->abort("it was closed with a call still in flight");
      flight->wait(std::nullopt);
    } catch (const Error&) {
      // The error stays in the flight, for whoever still waits on it.
    }
  }
  const nb::gil_scoped_release unlocked;
  streams.reset();
  communicator.reset();
}

}  // namespace meshccl::python
