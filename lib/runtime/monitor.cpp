#include "lib/runtime/monitor.hpp"

#include <cerrno>

#include "lib/os/platform.hpp"
#include "lib/runtime/monitor_socket.hpp"
#include "lib/runtime/status.hpp"
#include "topology/file.hpp"

namespace meshccl::runtime {
namespace {

// A caller that is slower than this to ask, or to read, gives way to the next.
constexpr std::chrono::seconds kClientLimit{1};

struct StatusQuery {
  static constexpr std::uint8_t kKind = engine::kFirstRuntimeKind;
  engine::GroupId no_group;
  std::uint64_t round;
};
/// The payload is the sender's rank_status().
struct StatusAnswer {
  static constexpr std::uint8_t kKind = engine::kFirstRuntimeKind + 1;
  engine::GroupId no_group;
  std::uint64_t round;
};

}  // namespace

Monitor::Monitor(const Setup& setup, engine::Engine& engine, Driver& driver)
    : setup_(setup),
      engine_(engine),
      driver_(driver),
      host_(std::hash<std::string>()(os::host_identity())) {
  listen();
  if (socket_) thread_ = std::thread([this] { serve(); });
}

void Monitor::listen() {
  std::string failure;
  for (int slot = 0; slot < kMonitorSlots; ++slot) {
    // Where the socket is a file, a rank that was killed has left it behind.
    const std::string path = os::local_socket_path(monitor_tag(slot));
    if (path.front() != '\0' && ::access(path.c_str(), F_OK) == 0 &&
        !os::connect_local(monitor_tag(slot)) && errno == ECONNREFUSED) {
      ::unlink(path.c_str());
    }
    try {
      socket_ = listener_.emplace(monitor_tag(slot)).take_socket();
      slot_ = slot;
      return;
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  setup_.log(LogLevel::Warn, "`meshccl top` cannot reach this rank: " + failure);
}

void Monitor::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  answered_.notify_all();
  stop_waker_.wake();
  if (thread_.joinable()) thread_.join();
  listener_.reset();
  socket_.reset();
}

bool Monitor::await(int socket, short events, os::Deadline deadline) const {
  for (pollfd state{socket, events, 0}; !stopping_ && !os::has_passed(deadline);) {
    if (::poll(&state, 1, 0) > 0) return true;
    os::Waiter waiter;
    waiter.watch(socket, events);
    waiter.watch(stop_waker_.descriptor());
    waiter.until(deadline);
    waiter.wait();
  }
  return false;
}

void Monitor::serve() {
  while (await(socket_.get(), POLLIN, os::Deadline::max())) {
    try {
      const os::Descriptor client = os::accept_socket(socket_.get());
      // With no descriptor to spare, the caller stays in the queue, and this loop would spin.
      if (!client) await(-1, 0, os::deadline_in(kClientLimit));
      if (client && is_own_user(client.get())) answer(client.get());
    } catch (const std::exception& error) {
      setup_.log(LogLevel::Warn, std::string("cannot answer `meshccl top`: ") + error.what());
    }
  }
}

void Monitor::answer(int client) {
  char request = 0;
  if (!await(client, POLLIN, os::deadline_in(kClientLimit)) || ::read(client, &request, 1) != 1) {
    return;
  }
  const std::string report = gather();
  const os::Deadline deadline = os::deadline_in(kClientLimit);
  for (std::string_view rest = report; !rest.empty() && await(client, POLLOUT, deadline);) {
    const ssize_t sent = ::send(client, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::string Monitor::gather() {
  {
    const Driver::Visit visit(driver_);
    const std::lock_guard lock(mutex_);
    answers_ = rank_status(engine_, setup_, host_, slot_);
    awaited_ = 0;
    ++round_;
    for (Rank rank = 0; rank < setup_.network->ranks(); ++rank) {
      if (rank == setup_.rank || engine_.endpoint().routes().is_away(rank)) continue;
      engine_.endpoint().send_to(rank, StatusQuery{0, round_});
      ++awaited_;
    }
  }
  std::unique_lock lock(mutex_);
  answered_.wait_for(lock, kGatherLimit, [this] { return awaited_ == 0 || stopping_; });
  awaited_ = 0;
  const std::string answers = std::exchange(answers_, {});
  lock.unlock();
  // The links' states are read last, since a cable may have failed during the wait.
  const auto [status, topology] = [this] {
    const Driver::Visit visit(driver_);
    return std::pair(job_status(engine_, setup_), setup_.topology);
  }();
  return status + answers + "topology\n" + format_topology(topology);
}

void Monitor::deliver(const transport::FrameHeader& header, const std::byte* payload) {
  const std::uint64_t round = channel::fields_of<StatusQuery>(header).round;
  if (header.kind == StatusQuery::kKind && !stopping_) {
    if (engine_.endpoint().routes().is_away(header.source)) return;
    engine_.endpoint().send_to(header.source, StatusAnswer{0, round},
                               rank_status(engine_, setup_, host_, slot_));
  } else if (header.kind == StatusAnswer::kKind) {
    const std::lock_guard lock(mutex_);
    if (round != round_ || awaited_ == 0) return;
    answers_.append(reinterpret_cast<const char*>(payload), header.length);
    if (--awaited_ == 0) answered_.notify_one();
  }
}

}  // namespace meshccl::runtime
