#include "lib/cuda/server.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "lib/cuda/messages.hpp"
#include "lib/runtime/device_memory.hpp"

namespace meshccl::cuda {
namespace {

using namespace std::chrono_literals;

// Until then the thread's own sleeps are shorter than the watcher's.
constexpr Clock::duration kParkAfter = 50ms;
constexpr Clock::duration kLongestExplanation = 2s;

// The server that had a call last. It alone drives the links while it waits for the next, so that
// idle ones do not take the engine's lock from a busy one.
std::atomic<const Server*> latest_server = nullptr;

Communicator same_ranks_as(Communicator& parent) {
  std::vector<int> ranks(parent.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return parent.subgroup(ranks, "\n cuda");
}

std::optional<Error> error_of(const Communicator& communicator) {
  try {
    communicator.check();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

bool names_opening_call(const Error& error) {
  return std::string_view(error.what()).find(kOpeningCall) != std::string_view::npos;
}

}  // namespace

Server::Server(Communicator& parent, const void* job, Station& station, Pool& pool, os::Log log,
               Clock::duration hold)
    : parent_(parent),
      host_(same_ranks_as(parent)),
      station_(station),
      pool_(pool),
      log_(std::move(log)),
      hold_(hold) {
  try {
    registrations_.push_back(host_.register_memory(station.lanes.memory().host, Lanes::kBytes));
    registrations_.push_back(pool.register_with(host_, job));
  } catch (const Error& error) {
    log_(LogLevel::Warn,
         fmt::format("calls on CUDA streams will take one more copy: {}", error.what()));
  }
  Watcher::instance().add(*this);
  try {
    thread_ = std::thread([this] { run(); });
  } catch (...) {
    Watcher::instance().remove(*this);
    throw;
  }
}

Server::~Server() {
  abandon();
  Watcher::instance().remove(*this);
}

void Server::expect_call(bool eager) {
  if (eager) ++eager_issued_;
  if (parked_) wake();
}

void Server::throw_if_ended() const {
  if (!ended_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(mutex_);
  throw Error(*error_);
}

void Server::check() const {
  throw_if_ended();
  const std::optional<Error> error = error_of(host_);
  if (!error) return parent_.check();
  if (edges_ % 2 == 0 && names_opening_call(*error)) throw await_explanation(*error);
  // If a call is in flight, the serving thread is about to explain the error better.
  std::unique_lock lock(mutex_);
  if (edges_ % 2 == 1)
    recorded_.wait_for(lock, 2 * kLongestExplanation, [this] { return error_.has_value(); });
  throw Error(error_.value_or(*error));
}

void Server::abort(const std::string& reason) {
  reported_ = true;
  host_.abort(reason);
  parent_.abort(reason);
  record(*error_of(host_));
  abandon();
}

void Server::abandon() {
  reported_ = true;
  record(Error(ErrorCode::InvalidUsage, "this rank has abandoned the communicator"));
  // The thread raises `edges_` and then reads `stopping_`, so one of the two sees the other.
  stopping_ = true;
  if (edges_ % 2 == 1) host_.abort("it gave up a call on a CUDA stream");
  wake();
  const std::lock_guard lock(join_mutex_);
  if (thread_.joinable()) thread_.join();
}

void Server::report(const std::string& line) {
  if (!reported_.exchange(true)) log_(LogLevel::Error, line);
}

Error Server::record(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = error;
  ended_ = true;
  recorded_.notify_all();
  return *error_;
}

bool Server::look() {
  if (!parked_) return false;
  if (station_.lanes.arrived() != 0) wake();
  return station_.graphs > 0 || eager_issued_ != eager_served_;
}

// A rank that aborts the parent may have no CudaCommunicator that could tell this one.
void Server::look_closely() {
  const std::uint64_t edges = edges_;
  if (std::exchange(edges_seen_, edges) != edges || edges % 2 == 0 || ended_) return;
  const std::optional<Error> error = error_of(parent_);
  if (!error || error_of(host_)) return;
  record(*error);
  host_.abort(error->what());
}

void Server::wake() {
  const std::lock_guard lock(mutex_);
  parked_ = false;
  woken_.notify_one();
}

void Server::run() {
  runtime::trusts_buffers = true;
  while (const Word call = await_call()) {
    if (serve(*reinterpret_cast<const Ticket*>(call))) continue;
    hold();
    break;
  }
  station_.lanes.end(kAbandon);
}

// Gives 0 when it is time to stop.
Word Server::await_call() {
  constexpr int kLooksPerRound = 256;
  for (Clock::time_point since;;) {
    for (int looks = 0; looks < kLooksPerRound; ++looks) {
      if (const Word call = station_.lanes.arrived()) return call;
    }
    if (stopping_) return 0;
    const Clock::time_point now = Clock::now();
    if (since == Clock::time_point{}) since = now;
    if (now - since >= kParkAfter) {
      park();
      since = {};
      continue;
    }
    // Other ranks' frames may pass through this one.
    if (now - since < kYieldFor && latest_server.load(std::memory_order_relaxed) == this) {
      host_.poll();
    }
    back_off(now - since);
  }
}

void Server::park() {
  parked_ = true;
  Watcher::instance().wake();
  std::unique_lock lock(mutex_);
  woken_.wait(lock, [this] { return !parked_ || stopping_; });
}

// False if the call has failed, or been given up.
bool Server::serve(const Ticket& ticket) {
  ++edges_;
  if (stopping_) {
    host_.abort("it gave up a call on a CUDA stream");
    return false;
  }
  static_cast<void>(published_.load(std::memory_order_acquire));
  latest_server.store(this, std::memory_order_relaxed);
  // If the context dies, the driver may drop the graph with its kernel unfinished.
  const std::shared_ptr<void> graph = ticket.graph.lock();
  const unsigned lanes = ticket.lanes;
  std::unique_ptr<Pipeline> pipeline;
  try {
    for (unsigned lane = 0; lane < lanes; ++lane) {
      for (Clock::time_point since; station_.lanes.arrived(lane) == 0;) {
        if (since == Clock::time_point{}) since = Clock::now();
        if (stopping_) host_.check();
        back_off(Clock::now() - since);
      }
      station_.lanes.forget_arrival(lane);
    }
    if (ticket.is_small) {
      serve_small(ticket);
    } else {
      const bool had_run_out = pool_ran_out_;
      pipeline = std::make_unique<Pipeline>(ticket, host_, station_.lanes, pool_, pool_ran_out_);
      pipeline->run();
      pipeline.reset();
      if (pool_ran_out_ && !had_run_out && !pool_.memory().empty()) {
        log_(LogLevel::Warn,
             "the staging pool was full, so a call on a CUDA stream took extra copies; raise "
             "MESHCCL_CUDA_POOL");
      }
    }
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    fail(pipeline ? pipeline->current() : ticket.steps.front(),
         error != nullptr ? *error : Error(ErrorCode::System, thrown.what()));
    return false;
  }
  // The counts go first, so that whoever sees the kernel end also sees that no call is in flight.
  edges_.store(edges_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (!graph) eager_served_.store(eager_served() + 1, std::memory_order_release);
  station_.lanes.leave(lanes);
  return true;
}

void Server::serve_small(const Ticket& ticket) {
  const Step& step = ticket.steps.front();
  if (!step.arguments.is_transfer()) return host_.run(ticket.call);
  if (step.arguments.collective == Collective::Send) {
    return host_.run(seal(step, station_.lanes.in_slot().host));
  }
  std::byte* data = station_.lanes.out_slot().host;
  host_.run(first_receive(step, step.arguments.peer, data));
  unseal(step, step.arguments.peer, host_.rank(), data);
}

void Server::fail(const Step& step, const Error& thrown) {
  // The engine may not know: meshccl itself checks envelopes, and can run out of memory.
  host_.abort(thrown.what());
  if (stopping_) return;
  const Error error = explain(step, thrown);
  // A death reaches the parent by itself, with the rank's name for failed_ranks().
  if (error.code() != ErrorCode::Remote) parent_.abort(error.what());
  const bool is_news = !reported_.exchange(true);
  const Error first = record(error);
  if (!is_news) return;
  log_(LogLevel::Error, fmt::format("{} failed, and holds its CUDA stream: {}",
                                    step.envelope().describe(), first.what()));
}

Error Server::explain(const Step& step, const Error& error) {
  if (error.code() == ErrorCode::Timeout && step.arguments.peer == CudaCall::kAnySource) {
    return {error.code(),
            fmt::format("rank {} timed out: no rank sent it a message with tag {}. If that is only "
                        "slow, raise the timeout (MESHCCL_TIMEOUT)",
                        host_.rank(), step.arguments.tag)};
  }
  if (!names_opening_call(error)) return error;

  // One rank's call travelled whole while another's was to be sliced. The engine saw only the
  // opening of the second, so a rank that knows the real call tells the others by the parent.
  if (step.is_whole(host_.size()) || step.arguments.is_transfer()) return await_explanation(error);
  if (step.arguments.variable && step.arguments.type == DataType::Uint16 &&
      step.arguments.collective == Collective::AllGather) {
    return error;
  }
  std::string message = error.what();
  message.replace(message.find(kOpeningCall), kOpeningCall.size(), "a call that runs in slices");
  return {error.code(), fmt::format("{}. The one on rank {} is {}", message, host_.rank(),
                                    step.envelope().describe())};
}

Error Server::await_explanation(const Error& error) const {
  for (const auto since = Clock::now(); !stopping_; std::this_thread::sleep_for(1ms)) {
    if (const std::optional<Error> told = error_of(parent_)) return *told;
    if (waited_in_vain_ || Clock::now() - since >= kLongestExplanation) break;
  }
  waited_in_vain_ = true;
  return error;
}

void Server::hold() {
  const auto is_stopping = [this] { return stopping_.load(); };
  std::unique_lock lock(mutex_);
  if (woken_.wait_for(lock, hold_, is_stopping)) return;
  lock.unlock();
  log_(LogLevel::Error,
       fmt::format("the program has not aborted the failed communicator in {:g} s, so its kernel "
                   "traps, and every later CUDA call of this process fails",
                   std::chrono::duration<double>(hold_).count()));
  station_.lanes.end(kTrap);
  lock.lock();
  woken_.wait(lock, is_stopping);
}

}  // namespace meshccl::cuda
