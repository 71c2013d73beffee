#include "lib/control/root.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "lib/control/gate.hpp"
#include "lib/control/messages.hpp"
#include "lib/control/reminder.hpp"
#include "lib/os/host.hpp"
#include "topology/topology.hpp"

namespace meshccl::control {
namespace {

// A unique id that nobody uses must not keep its thread for ever.
constexpr std::chrono::hours kFirstArrivalLimit{1};
// After a failure, ranks that are still starting get the reason instead of a timeout.
constexpr std::chrono::seconds kFailureLinger{3};
constexpr std::size_t kNamesInAnError = 16;

std::string name_ranks(const std::vector<int>& ranks) {
  const std::span shown(ranks.data(), std::min(ranks.size(), kNamesInAnError));
  const std::size_t more = ranks.size() - shown.size();
  return fmt::format("{} {}{}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(shown, ", "),
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

class RootServer {
 public:
  explicit RootServer(RootSetup setup)
      : log_(std::move(setup.log)), gate_(setup.key, kMaxRanks, [this](const std::string& line) {
          if (turned_away_.empty()) log_(LogLevel::Warn, line);
          turned_away_ = line;
        }) {
    listening_at_ = os::local_address(setup.listener.get()).ip;
    gate_.listen_on(std::move(setup.listener));
    if (setup.own_rank) gate_.add(std::move(setup.own_rank));
  }

  void serve() {
    try {
      gather_ranks();
      welcome();
      while (pass_round()) {
      }
    } catch (const Error& error) {
      spread(error);
    }
  }

 private:
  struct Member {
    MessageStream stream;
    Arrival arrival;
    std::optional<Note> note = {};

    std::string name() const {
      if (arrival.rank == kAnyRank) return "a process on " + arrival.host;
      return fmt::format("rank {} on {}", arrival.rank, arrival.host);
    }
  };

  void sleep(os::Deadline deadline) {
    os::Waiter waiter;
    gate_.watch(waiter);
    for (const Member& member : members_) member.stream.watch(waiter);
    waiter.until(deadline);
    waiter.wait();
  }

  static void listen_to(Member& member) {
    if (const std::optional<std::string> message = member.stream.receive()) {
      Decoder::require(!member.note);
      member.note = decode<Note>(*message);
      if (member.note->kind == Note::Kind::Failure) throw error_in(*member.note);
      Decoder::require(member.note->texts.size() == 1);
    } else if (member.stream.broken()) {
      throw Error(ErrorCode::Remote,
                  member.name() + " died or left while the job was joining; see its own output");
    }
  }

  void check_arrival(std::size_t index) const {
    const Member& newcomer = members_[index];
    const Arrival& arrival = newcomer.arrival;
    Decoder::require(arrival.size >= 1 && arrival.size <= kMaxRanks && arrival.rank >= kAnyRank &&
                     arrival.rank < arrival.size);
    const Member& first = members_.front();
    if (arrival.size != first.arrival.size) {
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("ranks disagree on the job's size: {} says {} and {} says {}",
                              first.name(), first.arrival.size, newcomer.name(), arrival.size));
    }
    for (std::size_t i = 0; i < index; ++i) {
      if (arrival.rank != kAnyRank && members_[i].arrival.rank == arrival.rank) {
        throw Error(ErrorCode::InvalidUsage,
                    fmt::format("duplicate rank {}: claimed on {} and again on {}; give each "
                                "process its own rank, and each job its own port",
                                arrival.rank, members_[i].arrival.host, arrival.host));
      }
    }
    if (index >= static_cast<std::size_t>(arrival.size)) {
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("more than {} processes tried to join a job of that size; the last "
                              "is on {}",
                              arrival.size, arrival.host));
    }
  }

  bool is_claimed(int rank) const {
    return std::any_of(members_.begin(), members_.end(),
                       [&](const Member& member) { return member.arrival.rank == rank; });
  }

  std::string name_absentees() const {
    const int size = members_.front().arrival.size;
    std::vector<int> missing;
    for (int rank = 0; rank < size; ++rank) {
      if (!is_claimed(rank)) missing.push_back(rank);
    }
    return is_claimed(kAnyRank) ? fmt::format("{} of {} processes", size - members_.size(), size)
                                : fmt::format("{} of {}", name_ranks(missing), size);
  }

  std::string loopback_hint() const {
    if (!listening_at_.is_loopback()) return "";
    return fmt::format(
        ". The root listens only on loopback ({}), since rank 0 was given that or localhost as its "
        "address; if ranks run on other hosts, give rank 0 the address that they use",
        listening_at_.text());
  }

  const char* restart_hint() const { return members_.size() == 1 ? kIfRestarted : ""; }

  void tell_who_is_awaited(long seconds) {
    std::set<std::string> hosts;
    for (const Member& member : members_) hosts.insert(member.arrival.host);
    const std::string line =
        fmt::format("has waited {} s for {} to join; those here are on {}{}{}", seconds,
                    name_absentees(), fmt::join(hosts, ", "), loopback_hint(), restart_hint());
    for (Member& member : members_)
      member.stream.send(encode(Note{Note::Kind::Waiting, 0, {line}}));
  }

  Error absence() const {
    if (members_.empty()) return {ErrorCode::Timeout, "no rank arrived"};
    const std::string who = name_absentees();
    return {ErrorCode::Timeout,
            fmt::format("{} never joined{}; check that every process started and can reach the "
                        "root on {}, or raise MESHCCL_TIMEOUT{}{}",
                        who, turned_away_.empty() ? "" : " (the root " + turned_away_ + ")",
                        os::host_name(), loopback_hint(), restart_hint())};
  }

  bool is_complete() const {
    return !members_.empty() &&
           members_.size() >= static_cast<std::size_t>(members_.front().arrival.size);
  }

  void gather_ranks() {
    os::Deadline deadline = os::deadline_in(kFirstArrivalLimit);
    Reminder reminder;
    while (!is_complete()) {
      if (os::has_passed(deadline)) throw absence();
      if (!members_.empty()) {
        if (const auto seconds = reminder.take()) tell_who_is_awaited(*seconds);
      }
      sleep(members_.empty() ? deadline : std::min(deadline, reminder.next()));
      const std::size_t known = members_.size();
      for (Admission& admission : gate_.advance()) {
        admission.stream.allow_messages_of(kMaxPartBytes);
        members_.push_back({std::move(admission.stream), decode<Arrival>(admission.claim)});
      }
      for (std::size_t i = known; i < members_.size(); ++i) {
        check_arrival(i);
        if (i == 0) {
          deadline = os::Deadline::max();
          reminder = {};
        }
        const std::chrono::milliseconds wait(members_[i].arrival.wait_ms);
        if (wait.count() == 0) continue;
        deadline = std::min(deadline, os::deadline_in(wait));
        round_limit_ =
            std::min(round_limit_, std::max<std::chrono::milliseconds>(wait, kLeastRoundLimit));
      }
      for (Member& member : members_) listen_to(member);
    }
    gate_.close();  // The next job in these processes may want the same port.
  }

  // Processes with no rank get the free ones, the root's first and then by host name, so that the
  // same hosts get the same ranks in every run.
  void welcome() {
    std::stable_sort(members_.begin(), members_.end(), [](const Member& a, const Member& b) {
      if (a.arrival.hosts_root != b.arrival.hosts_root) return a.arrival.hosts_root;
      return a.arrival.host < b.arrival.host;
    });
    for (Member& member : members_) {
      for (int rank = 0; member.arrival.rank == kAnyRank; ++rank) {
        if (!is_claimed(rank)) member.arrival.rank = rank;
      }
    }
    std::sort(members_.begin(), members_.end(),
              [](const Member& a, const Member& b) { return a.arrival.rank < b.arrival.rank; });
    const std::string nonce = encode(random_secret());
    for (Member& member : members_) {
      const std::string seen_as = encode(os::remote_address(member.stream.descriptor()).ip);
      member.stream.send(encode(Note{Note::Kind::Welcome, member.arrival.rank, {nonce, seen_as}}));
    }
  }

  void collect_notes() {
    const os::Deadline deadline = os::deadline_in(round_limit_);
    for (;;) {
      std::vector<int> late;
      for (Member& member : members_) {
        listen_to(member);
        if (!member.note) late.push_back(member.arrival.rank);
      }
      if (late.empty()) return;
      if (os::has_passed(deadline)) {
        throw Error(ErrorCode::Timeout,
                    name_ranks(late) + " stopped answering while the job was joining");
      }
      sleep(deadline);
    }
  }

  // False after the last round.
  bool pass_round() {
    collect_notes();
    Note round{Note::Kind::Round};
    bool last = false;
    for (Member& member : members_) {
      Note note = std::exchange(member.note, std::nullopt).value_or(Note{});
      last = note.kind == Note::Kind::Last;
      round.texts.push_back(std::move(note.texts.front()));
    }
    const std::string message = encode(round);
    for (Member& member : members_) member.stream.send(message);
    return !last;
  }

  void spread(const Error& error) {
    const std::string message = encode(failure_note(error.code(), error.what()));
    for (Member& member : members_) member.stream.send(message);
    const os::Deadline deadline = os::deadline_in(kFailureLinger);
    const bool expect_more = error.code() != ErrorCode::Timeout;
    // Closing with unread data would reset the connection, and could lose the message.
    const auto has_hung_up = [](Member& member) {
      while (member.stream.receive()) {
      }
      return member.stream.broken();
    };
    while (!os::has_passed(deadline)) {
      for (Admission& admission : gate_.advance()) {
        admission.stream.send(message);
        members_.push_back({std::move(admission.stream), {}});
      }
      const auto gone = std::count_if(members_.begin(), members_.end(), has_hung_up);
      const bool all_told = !expect_more || is_complete();
      if (all_told && static_cast<std::size_t>(gone) == members_.size()) return;
      sleep(deadline);
    }
  }

  os::Log log_;
  os::IpAddress listening_at_;
  std::string turned_away_;
  Gate gate_;
  std::vector<Member> members_;
  std::chrono::milliseconds round_limit_ = std::chrono::hours(24 * 365);
};

}  // namespace

void serve_as_root(RootSetup setup) {
  const os::Log log = setup.log;
  try {
    RootServer(std::move(setup)).serve();
  } catch (const std::exception& error) {
    log(LogLevel::Error, fmt::format("the root failed: {}", error.what()));
  }
}

}  // namespace meshccl::control
