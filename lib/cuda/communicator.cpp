// CudaCommunicator: its parts, and groups that span streams and communicators.
#include <algorithm>

#include "lib/control/settings.hpp"
#include "lib/cuda/launcher.hpp"

namespace meshccl {

struct CudaCommunicator::Parts {
  Parts(Communicator& host, const control::Settings& settings, os::Log log)
      : gpu(cuda::Gpu::current(std::size_t(settings.cuda_pool) << 20)),
        station(gpu.lease_station()),
        server(host, host.context_.get(), *station, gpu.pool(), std::move(log), settings.cuda_hold),
        launcher(gpu, *station, server, host.rank(), host.size()) {}
  /// The thread must not be reading a ticket when the launcher frees them.
  ~Parts() { server.abandon(); }

  void wait_for_calls() const {
    const cuda::ContextScope scope(gpu.context());
    const cuda::RelaxedCapture relaxed;
    const auto& query = cuda::driver().query_event;
    // A blocking wait could not be ended by an error, which holds the stream.
    for (const auto since = cuda::Clock::now();;) {
      const int result = query.unchecked(station->chain);
      if (result == 0) return;
      const cuda::Clock::duration waited = cuda::Clock::now() - since;
      if (waited > cuda::kYieldFor || result != cuda::kNotReady) server.check();
      if (result != cuda::kNotReady) cuda::throw_driver_error(query.name, result);
      cuda::back_off(waited);
    }
  }

  cuda::Gpu& gpu;
  const cuda::Gpu::Lease station;
  cuda::Server server;
  cuda::Launcher launcher;
};

CudaCommunicator::CudaCommunicator(Communicator& host,
                                   std::function<void(LogLevel, const std::string&)> log) {
  const control::Settings settings = control::read_settings();
  parts_ =
      std::make_unique<Parts>(host, settings, os::Log{settings.log, host.rank(), std::move(log)});
}

CudaCommunicator::~CudaCommunicator() {
  try {
    parts_->wait_for_calls();
  } catch (const Error& error) {
    // CUDA's own errors, such as that it has shut down, are the program's to see.
    if (error.code() == ErrorCode::System) return;
    parts_->server.report(std::string("calls on CUDA streams were left undone: ") + error.what());
  }
}

void CudaCommunicator::enqueue(std::span<const CudaCall> group) {
  if (group.empty()) return;
  const auto refuse = [](const char* cause) { throw Error(ErrorCode::InvalidArgument, cause); };
  CudaCommunicator* const first = group.front().communicator;
  const cuda::Stream hub = group.front().stream;
  std::vector<CudaCommunicator*> others;
  std::vector<cuda::Stream> spokes;
  const auto note = [](auto& list, auto item) {
    if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
  };
  for (const CudaCall& member : group) {
    if (member.communicator == nullptr) refuse("a call of the group has no communicator");
    if (&member.communicator->parts_->gpu != &first->parts_->gpu) {
      refuse("the communicators of a group are in different CUDA contexts; make a group for each");
    }
    if (member.communicator != first) note(others, member.communicator);
    if (member.stream != hub) note(spokes, member.stream);
  }

  const cuda::ContextScope scope(first->parts_->gpu.context());
  const auto capture = cuda::CaptureState::of(hub);
  for (const cuda::Stream spoke : spokes) {
    if (cuda::CaptureState::of(spoke).graph == capture.graph) continue;
    refuse("the streams of a group must all be in one capture, or in none");
  }

  // Threads that hold several launchers take turns, so they may lock them in any order.
  static std::mutex several;
  std::unique_lock turn(several, std::defer_lock);
  if (!others.empty()) turn.lock();
  cuda::Launcher& launcher = first->parts_->launcher;
  const std::lock_guard lock(launcher.mutex);
  std::vector<std::unique_lock<std::mutex>> locks;
  locks.reserve(others.size());
  for (CudaCommunicator* other : others) locks.emplace_back(other->parts_->launcher.mutex);
  if (turn) turn.unlock();

  launcher.prepare(group, first);
  for (CudaCommunicator* other : others) other->parts_->launcher.prepare(group, other);

  // Each communicator has a kernel of its own, and they must be able to run at the same time.
  for (const cuda::Stream spoke : spokes) launcher.follow(hub, spoke);
  for (CudaCommunicator* other : others) {
    const cuda::Stream side = other->parts_->launcher.side_stream(capture);
    launcher.follow(side, hub);
    other->parts_->launcher.launch(side, capture);
  }
  launcher.launch(hub, capture);
  for (CudaCommunicator* other : others) {
    launcher.follow(hub, other->parts_->launcher.side_stream(capture));
  }
  for (const cuda::Stream spoke : spokes) launcher.follow(spoke, hub);
}

void CudaCommunicator::synchronize() {
  parts_->wait_for_calls();
  // An abandoned kernel ends too.
  parts_->server.throw_if_ended();
}

void CudaCommunicator::abort(const std::string& reason) { parts_->server.abort(reason); }

void CudaCommunicator::abandon() { parts_->server.abandon(); }

void CudaCommunicator::check() const { parts_->server.check(); }

void CudaCommunicator::set_timeout(std::chrono::milliseconds timeout) {
  parts_->server.set_timeout(timeout);
}

}  // namespace meshccl
