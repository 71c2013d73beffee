// How a group finds that its members disagree, are late or are gone, and how it then fails.
#include <fmt/core.h>

#include "lib/engine/engine.hpp"

namespace meshccl::engine {

std::string Group::name_member(int member) const {
  const Rank rank = members_[member];
  const std::string& host = engine_.network()->host_of[rank];
  if (rank == member) return fmt::format("rank {} on {}", member, host);
  return fmt::format("rank {} (rank {} of the job) on {}", member, rank, host);
}

bool Group::is_dead(int member) const {
  return reported_dead_[member] || engine_.is_dead(members_[member]);
}

void Group::fail(ErrorCode code, const std::string& message, int dead) {
  if (error_) return;
  end(code, message);
  const std::size_t length = std::min(message.size(), transport::kMaxPayloadBytes);
  for (int member = 0; member < size(); ++member) {
    transport::FrameHeader failure = header(FrameKind::Failure);
    failure.tile = static_cast<std::uint32_t>(code);
    failure.count = dead + 1;
    failure.length = static_cast<std::uint32_t>(length);
    if (member != self_) send(member, failure, reinterpret_cast<const std::byte*>(message.data()));
  }
}

void Group::take_failure(const transport::FrameHeader& header, const std::byte* payload) {
  if (header.count > 0 && header.count <= members_.size()) reported_dead_.set(header.count - 1);
  const auto code = static_cast<ErrorCode>(header.tile);
  end(code == ErrorCode::InvalidUsage || code == ErrorCode::Timeout ? code : ErrorCode::Remote,
      std::string(reinterpret_cast<const char*>(payload), header.length));
}

void Group::end(ErrorCode code, const std::string& message) {
  error_ = std::make_shared<const Error>(code, message);
  engine_.log()(LogLevel::Info, "a communicator has failed: " + message);
  engine_.mesh().revoke(id_);
  if (exchanger_ != nullptr) end_exchanger();
  while (first_ != nullptr) {
    if (first_->started) engine_.mesh().disown(*first_);
    first_->error = error_;
    retire(*first_);
  }
  early_.clear();
  for (Progress& progress : progress_) {
    if (progress.mailbox) progress.mailbox->unmatched.clear();
  }
  replanning_.reset();
}

void Group::fail_on_frame(int member) {
  fail(ErrorCode::InvalidUsage,
       fmt::format("{} sent data that fits no call on rank {}; make every rank call the same "
                   "collectives in the same order",
                   name_member(member), self_));
}

void Group::on_death(Rank rank, const std::string& cause) {
  if (member_of_[rank] < 0) return;
  fail(
      ErrorCode::Remote,
      fmt::format("{} is dead: {}. Restart the job, or shrink the communicator to go on without it",
                  name_member(member_of_[rank]), cause),
      member_of_[rank]);
}

// Compares a frame with this rank's call of that number, if it remembers one.
bool Group::check_signature(const transport::FrameHeader& header, int member) {
  const std::uint64_t number = call_number(header);
  const CollectiveOperation* operation = find_call(number);
  const PastCall& past = history_[number % history_.size()];
  if (operation == nullptr && past.number != number) return true;
  const Signature mine = operation != nullptr ? operation->signature : past.signature;
  const Signature theirs{header.signature, header.count};
  if (mine.agrees_with(theirs)) return true;

  const std::string here = mine.describe(), there = theirs.describe();
  fail(ErrorCode::InvalidUsage,
       here == there
           ? fmt::format("ranks {} and {} disagree on call {} ({}): their counts or plans differ; "
                         "give every rank the same counts",
                         self_, member, number + 1, here)
           : fmt::format("ranks disagree on call {}: rank {} called {}, but rank {} called {}; "
                         "make every rank call the same collectives in the same order",
                         number + 1, self_, here, member, there));
  return false;
}

void Group::answer_query(const transport::FrameHeader& query, int member) {
  if (!check_signature(query, member)) return;
  transport::FrameHeader answer = header(FrameKind::Answer);
  answer.operation = query.operation;
  answer.tile = static_cast<std::uint32_t>(call_number(query) < calls_ ? Presence::Arrived
                                                                       : Presence::NotYet);
  send(member, answer);
}

void Group::take_answer(const transport::FrameHeader& answer, int member) {
  const auto presence = static_cast<Presence>(answer.tile);
  for (Operation* operation = first_; operation != nullptr; operation = operation->later) {
    const bool asked =
        operation->arguments.is_transfer()
            ? operation->awaited()[member] && operation->next_query > channel::Millis{0}
            : static_cast<CollectiveOperation*>(operation)->number == call_number(answer);
    if (!asked) continue;
    if (presence == Presence::Never) {
      return fail(ErrorCode::Remote,
                  fmt::format("{} destroyed its communicator while rank {} waited for it in {}",
                              name_member(member), self_, operation->describe()));
    }
    operation->arrived.set(member, presence == Presence::Arrived);
  }
}

void Group::tick(channel::Millis elapsed) {
  if (exchanger_ != nullptr) hand_over(*exchanger_);
  if (error_) return;
  if (self_ == 0) propose_plans(elapsed);
  // A leader that has gone will never decide.
  if (replanning_ && self_ != 0 && engine_.mesh().is_lost(members_[0])) replanning_.reset();
  for (Operation* operation = first_; operation != nullptr; operation = operation->later) {
    // One that waits its turn is not stalled: the one before it is.
    if (operation->started || operation == first_ || operation->awaited().any()) {
      check_stall(*operation, elapsed);
    }
    if (error_) return;
  }
}

void Group::check_stall(Operation& operation, channel::Millis elapsed) {
  channel::Endpoint& mesh = engine_.mesh();
  const channel::Millis patience = 2 * mesh.timers().heartbeat;
  if (operation.stalled == channel::Millis{0}) operation.arrived.reset();
  operation.stalled += elapsed;
  const channel::Millis limit = operation.timeout;
  const bool limited = limit > channel::Millis{0};
  if (limited && operation.stalled >= limit) return time_out(operation);
  // Shortly before a timeout every member is asked, so that the error can say who is missing.
  const channel::Millis last_call = limit - std::min(limit / 2, 2 * patience);
  const bool ask_all =
      limited && operation.stalled >= last_call && operation.stalled - elapsed < last_call;
  if (!ask_all && operation.stalled < operation.next_query + patience) return;
  operation.next_query = operation.stalled + std::min(operation.stalled, 4 * patience);

  const bool transfer = operation.arguments.is_transfer();
  const MemberSet awaited = operation.awaited();
  for (int member = 0; member < size(); ++member) {
    if (member == self_ || !(awaited[member] || (ask_all && !transfer))) continue;
    if (awaited[member] && mesh.routes().has_left(members_[member])) {
      return fail(ErrorCode::Remote,
                  fmt::format("{} left the job while rank {} waited for it in {}; see that rank's "
                              "own output for why",
                              name_member(member), self_, operation.describe()));
    }
    transport::FrameHeader query = header(FrameKind::Query);
    if (transfer) {
      // No collective has this number yet, so only a destroyed group has anything to answer.
      query.operation = static_cast<std::uint32_t>(calls_ + (1U << 30));
    } else {
      const auto& collective = static_cast<const CollectiveOperation&>(operation);
      query.operation = static_cast<std::uint32_t>(collective.number);
      query.signature = collective.signature.bits;
      query.count = collective.signature.count;
    }
    send(member, query);
  }
}

void Group::time_out(const Operation& operation) {
  MemberSet missing = operation.awaited();
  if (!operation.arguments.is_transfer()) missing = (~operation.arrived).reset(self_);
  std::string names;
  for (int member = 0; member < size(); ++member) {
    if (missing[member]) names += (names.empty() ? "" : ", ") + name_member(member);
  }
  fail(ErrorCode::Timeout,
       fmt::format(
           "rank {} timed out after {:.1f} s in {}: {}. If that is only slow, raise the "
           "timeout (MESHCCL_TIMEOUT)",
           self_, std::chrono::duration<double>(operation.timeout).count(), operation.describe(),
           names.empty() ? "every rank has arrived, but no data moves" : "not arrived: " + names));
}

void Group::close() {
  if (self_ == 0 && replanning_) {
    replanning_->accepted = false;
    decide_plans();
  }
}

}  // namespace meshccl::engine
