#include "lib/control/meeting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <list>

#include "lib/control/gate.hpp"
#include "lib/control/reminder.hpp"
#include "lib/control/root.hpp"
#include "lib/os/host.hpp"

namespace meshccl::control {
namespace {

// The root keeps the time, since it knows who is missing. A rank's own clock runs this much longer.
constexpr std::chrono::seconds kRootGrace{5};
// The head start that each of the root's addresses has over the next.
constexpr std::chrono::milliseconds kAddressStagger{300};
// How long to look for a root where there should be none.
constexpr std::chrono::seconds kRivalRootLimit{2};

// Calls the root at all its addresses until one answers.
class RootSearch {
 public:
  RootSearch(const Invitation& invitation, os::Deadline arrival_deadline)
      : invitation_(invitation), arrival_deadline_(arrival_deadline) {}

  std::string claim(bool hosts_root) const {
    std::int64_t wait_ms = 0;
    if (arrival_deadline_ != os::Deadline::max()) {
      const auto left = arrival_deadline_ - std::chrono::steady_clock::now();
      wait_ms = std::clamp<std::int64_t>(std::chrono::ceil<std::chrono::milliseconds>(left).count(),
                                         1, 0xffffffff);
    }
    return encode(Arrival{invitation_.rank, invitation_.size, static_cast<std::uint32_t>(wait_ms),
                          os::host_name(), hosts_root});
  }

  // One attempt at each address.
  std::optional<MessageStream> try_once(const std::vector<os::SocketAddress>& addresses,
                                        os::Deadline deadline) {
    std::list<Caller> callers;
    std::size_t next = 0;
    os::Deadline next_start{};
    refusals_ = 0;
    for (;;) {
      // A root that got two whole handshakes from one rank would call it a duplicate.
      const auto talking = std::find_if(callers.begin(), callers.end(), [](const Caller& caller) {
        return caller.state() == Caller::State::Responded;
      });
      if (talking != callers.end()) {
        callers.splice(callers.begin(), callers, talking);
        callers.erase(std::next(callers.begin()), callers.end());
      } else if (next < addresses.size() && (callers.empty() || os::has_passed(next_start))) {
        const std::string arrival = claim(false);
        callers.emplace_back(os::connect_tcp({addresses[next++]}), invitation_.key, arrival);
        next_start = os::deadline_in(kAddressStagger);
      }
      if (callers.empty()) return {};
      if (os::has_passed(deadline)) {
        // An attempt that the deadline cut short says less than an earlier one that failed.
        const Caller& caller = callers.front();
        if (caller.state() == Caller::State::Challenged) {
          failure_ = "something listens there, but does not answer as meshccl does";
        } else if (failure_.empty()) {
          failure_ = caller.failure().empty() ? "no answer" : caller.failure();
        }
        return {};
      }
      os::Waiter waiter;
      for (const Caller& caller : callers) {
        caller.watch(waiter);
        if (caller.state() == Caller::State::Failed) waiter.until({});
      }
      waiter.until(deadline);
      if (next < addresses.size() && talking == callers.end()) waiter.until(next_start);
      waiter.wait();
      if (std::optional<MessageStream> stream = advance(callers)) return stream;
    }
  }

  MessageStream keep_trying(const os::Log& log) {
    Reminder reminder;
    std::chrono::milliseconds pause(5);
    for (;; pause = std::min(pause * 3 / 2, std::chrono::milliseconds(200))) {
      const std::vector<os::SocketAddress> list = addresses();
      if (std::optional<MessageStream> stream = try_once(list, arrival_deadline_)) {
        return std::move(*stream);
      }
      if (rejected_) throw failure(ErrorCode::InvalidUsage, "cannot join the root at {}: {}");
      if (!invitation_.addresses.empty() && refusals_ == list.size()) {
        throw failure(
            ErrorCode::Remote,
            "the root at {} is gone or out of reach ({}). If its process has exited, or the id "
            "was used before, make a new id; if it is in a container, give that --network host");
      }
      if (os::has_passed(arrival_deadline_)) {
        throw Error(ErrorCode::Timeout,
                    fmt::format("rank 0 never joined: no root at {} ({}); {}, or raise "
                                "MESHCCL_TIMEOUT{}",
                                where(), failure_, advice_on(list), restart_hint()));
      }
      if (const auto seconds = reminder.take()) {
        log(LogLevel::Warn,
            fmt::format("has waited {} s for rank 0, the root at {} ({}); {}{}", *seconds, where(),
                        failure_, advice_on(list), restart_hint()));
      }
      std::this_thread::sleep_for(pause);
    }
  }

  // A name may come into being with its host, so it is looked up at each attempt.
  std::vector<os::SocketAddress> addresses() {
    if (!invitation_.addresses.empty()) return invitation_.addresses;
    return os::resolve(invitation_.host, invitation_.port, failure_);
  }

 private:
  std::optional<MessageStream> advance(std::list<Caller>& callers) {
    for (auto caller = callers.begin(); caller != callers.end();) {
      const Caller::State state = caller->advance();
      if (state == Caller::State::Accepted) return caller->take_stream();
      if (state == Caller::State::Responded) break;
      if (state != Caller::State::Failed) {
        ++caller;
        continue;
      }
      if (!rejected_) failure_ = caller->failure();
      rejected_ = rejected_ || caller->rejection().has_value();
      connect_error_ = caller->connect_error();
      if (connect_error_ == ECONNREFUSED) ++refusals_;
      caller = callers.erase(caller);
    }
    return {};
  }

  // Each points only at what would explain the last failure.
  const char* advice_on(const std::vector<os::SocketAddress>& addresses) const {
    const auto is_loopback = [](const os::SocketAddress& each) { return each.ip.is_loopback(); };
    if (addresses.empty()) return "give this rank an address of rank 0's host in place of the name";
    if (std::all_of(addresses.begin(), addresses.end(), is_loopback)) {
      return "that is this host's own loopback, so if rank 0 runs on another, give that host's "
             "address";
    }
    if (connect_error_ == ECONNREFUSED) {
      return "check that rank 0 runs on that host, and was given this address and not localhost";
    }
    if (connect_error_ == ENETUNREACH) {
      return "give this host a route there (see `meshccl cables --routes`)";
    }
    return "check that rank 0 runs on that host and that no firewall blocks the port";
  }

  const char* restart_hint() const { return connect_error_ == ECONNREFUSED ? kIfRestarted : ""; }

  std::string where() const {
    return invitation_.addresses.empty() ? fmt::format("{}:{}", invitation_.host, invitation_.port)
                                         : invitation_.addresses.front().text();
  }

  Error failure(ErrorCode code, const char* pattern) const {
    return {code, fmt::format(fmt::runtime(pattern), where(), failure_)};
  }

  const Invitation& invitation_;
  os::Deadline arrival_deadline_;
  std::string failure_;
  int connect_error_ = 0;
  bool rejected_ = false;
  std::size_t refusals_ = 0;
};

bool names_this_host(const std::vector<os::SocketAddress>& addresses) {
  const std::vector<os::Interface> interfaces = os::list_interfaces();
  return std::any_of(addresses.begin(), addresses.end(), [&](const os::SocketAddress& address) {
    return address.ip.is_loopback() || os::find_owner(interfaces, address) != nullptr;
  });
}

// A host's own name often resolves to 127.0.1.1 there and to a real address elsewhere, so only a
// root that was plainly given as loopback stays off the network.
os::Descriptor listen_as_root(const Invitation& invitation) {
  os::IpAddress ip =
      os::IpAddress::parse(invitation.host == "localhost" ? "127.0.0.1" : invitation.host);
  if (!ip.is_loopback()) ip = {};
  return os::listen_tcp({ip, invitation.port});
}

MessageStream call_own_root(os::Descriptor socket, const Secret& key, const std::string& claim) {
  Caller caller(std::move(socket), key, claim);
  while (caller.advance() != Caller::State::Accepted) {
    if (caller.state() == Caller::State::Failed) {
      throw Error(ErrorCode::System, "the root did not start: " + caller.failure());
    }
    os::Waiter waiter;
    caller.watch(waiter);
    waiter.wait();
  }
  return caller.take_stream();
}

}  // namespace

Meeting::Meeting(const Invitation& invitation, std::chrono::milliseconds limit, const os::Log& log)
    : log_(log),
      rank_(invitation.rank),
      size_(invitation.size),
      limit_(limit),
      arrival_deadline_(limit.count() == 0 ? os::Deadline::max() : os::deadline_in(limit)) {
  if (size_ == 1 && invitation.addresses.empty()) {
    rank_ = 0;
    job_key_ = random_secret();
    return;
  }
  reach_root(invitation);
  stream_.allow_messages_of(kMaxRoundBytes);
  own_address_ = os::local_address(stream_.descriptor());
  root_address_ = os::remote_address(stream_.descriptor());
  const Note welcome =
      await(Note::Kind::Welcome,
            limit.count() == 0 ? arrival_deadline_ : arrival_deadline_ + kRootGrace, nullptr);
  Decoder::require(welcome.number >= 0 && welcome.number < size_ && welcome.texts.size() == 2);
  seen_as_ = decode<os::IpAddress>(welcome.texts.back());
  rank_ = welcome.number;
  job_key_ = derive_secret(invitation.key, "job " + welcome.texts.front());
}

void Meeting::reach_root(const Invitation& invitation) {
  RootSearch search(invitation, arrival_deadline_);
  const bool may_host = invitation.addresses.empty() && invitation.rank <= 0;
  const std::vector<os::SocketAddress> addresses =
      may_host ? search.addresses() : std::vector<os::SocketAddress>{};
  const bool is_here = may_host && names_this_host(addresses);
  if (!may_host || (invitation.rank == kAnyRank && !is_here)) {
    stream_ = search.keep_trying(log_);
    return;
  }
  // A root that answers at an address not ours, or on our port, has a rank 0 already, and names the
  // duplicate. If none does, the address may be one that is translated to ours.
  os::Descriptor listener = is_here ? listen_as_root(invitation) : os::Descriptor();
  if (!listener) {
    if (auto stream = search.try_once(addresses, os::deadline_in(kRivalRootLimit))) {
      stream_ = std::move(*stream);
      return;
    }
    listener = listen_as_root(invitation);
  }
  if (!listener) {
    throw Error(ErrorCode::System,
                fmt::format("cannot listen on port {} as the root: {}; choose a free port with "
                            "MESHCCL_ROOT={}:PORT",
                            invitation.port, os::describe_errno(errno), invitation.host));
  }
  if (!is_here) {
    log_(LogLevel::Warn,
         fmt::format("the root's address, {}, is not one of rank 0's; the others can "
                     "join only if it is forwarded here",
                     invitation.host));
  }
  std::array<os::Descriptor, 2> ends = os::socket_pair();
  root_.thread = std::thread(
      serve_as_root, RootSetup{std::move(listener), std::move(ends[0]), invitation.key, log_});
  stream_ = call_own_root(std::move(ends[1]), invitation.key, search.claim(true));
}

Note Meeting::await(Note::Kind kind, os::Deadline deadline, Chore* chore) {
  for (;;) {
    if (chore != nullptr) chore->serve();
    if (const std::optional<std::string> message = stream_.receive()) {
      Note note = decode<Note>(*message);
      if (note.kind == Note::Kind::Failure) throw error_in(note);
      if (note.kind == Note::Kind::Waiting && note.texts.size() == 1) {
        log_(LogLevel::Warn, note.texts.front());
        continue;
      }
      Decoder::require(note.kind == kind);
      return note;
    }
    if (stream_.broken() || os::has_passed(deadline)) {
      throw Error(stream_.broken() ? ErrorCode::Remote : ErrorCode::Timeout,
                  fmt::format("the root at {} (rank 0, or the maker of the unique id) {} while the "
                              "job was joining; see its own output",
                              root_address_.text(),
                              stream_.broken() ? "hung up or died" : "stopped answering"));
    }
    os::Waiter waiter;
    stream_.watch(waiter);
    if (chore != nullptr) chore->watch(waiter);
    waiter.until(deadline);
    waiter.wait();
  }
}

std::vector<std::string> Meeting::exchange(Note::Kind kind, const std::string& part, Chore* chore) {
  if (stream_.descriptor() < 0) return {part};
  stream_.send(encode(Note{kind, 0, {part}}));
  const auto limit = std::max<std::chrono::milliseconds>(limit_, kLeastRoundLimit) + kRootGrace;
  Note round = await(Note::Kind::Round,
                     limit_.count() == 0 ? os::Deadline::max() : os::deadline_in(limit), chore);
  Decoder::require(round.texts.size() == static_cast<std::size_t>(size_));
  return std::move(round.texts);
}

void Meeting::finish() {
  exchange(Note::Kind::Last, {}, nullptr);
  // The root hangs up after it has answered everyone; only then may its process exit.
  if (stream_.descriptor() >= 0) stream_.receive_by(os::deadline_in(kRootGrace));
}

void Meeting::report_failure(ErrorCode code, const std::string& text) {
  if (stream_.descriptor() < 0) return;
  stream_.send(
      encode(failure_note(code, fmt::format("rank {} on {}: {}", rank_, os::host_name(), text))));
}

}  // namespace meshccl::control
