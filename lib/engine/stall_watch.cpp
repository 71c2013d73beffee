#include "lib/engine/stall_watch.hpp"

#include <fmt/format.h>

namespace meshccl::engine {
namespace {

// With more calls than this they are checked in turn, so that a backlog cannot delay heartbeats.
constexpr std::size_t kChecksPerTick = 4096;
constexpr Millis kFirstWarning{10'000};

}  // namespace

void StallWatch::tick(Millis elapsed, std::span<Operation* const> operations) {
  now_ += elapsed;
  if (operations.size() <= kChecksPerTick) cursor_ = 0;
  for (std::size_t left = std::min(operations.size(), kChecksPerTick); left > 0; --left) {
    Operation& operation = *operations[cursor_++ % operations.size()];
    // A call that waits its turn is not stalled: the one before it is.
    if (operation.stage != Operation::Stage::Queued) check(operation, elapsed);
  }
  newly_destroyed_ = false;
  for (int member = 0; to_ask_.any(); to_ask_.reset(member++)) {
    if (to_ask_[member]) members_.send(member, Query{members_.id(), kNoCall});
  }
}

void StallWatch::check(Operation& operation, Millis elapsed) {
  const Millis patience = 2 * members_.endpoint().timers().heartbeat;
  const Millis limit = operation.timeout > Millis{0} ? operation.timeout : Millis::max();
  // Shortly before a timeout every member is asked, so that the error can say who is missing.
  const Millis ask_all_after = limit - std::min(limit / 2, 2 * patience);
  auto& stall = operation.stall;
  stall.moved |= operation.arguments.is_transfer() && operation.stage == Operation::Stage::Moving &&
                 flowed_at_[operation.arguments.peer] > stall.since;
  if (stall.moved) stall = {false, now_ - elapsed, std::min(patience, ask_all_after)};
  const Millis stalled = now_ - stall.since;
  if (stalled >= limit) throw timeout_of(operation);
  const Millis next_warning = warn_if_due(operation, stalled);
  if (stalled < stall.query_after && !newly_destroyed_) return;

  stall.query_after = stalled + std::min(stalled, 4 * patience) + patience;
  if (stalled < ask_all_after) stall.query_after = std::min(stall.query_after, ask_all_after);
  // Queries are at most five patiences apart, so one to every member precedes each warning.
  ask(operation, stalled >= std::min(ask_all_after, next_warning - 7 * patience));
}

Millis StallWatch::warn_if_due(const Operation& operation, Millis stalled) {
  if (operation.timeout == Millis{0}) return Millis::max();
  Millis next = kFirstWarning;
  while (next <= stalled) next *= 2;
  // One line speaks for all the calls that wait at about the same time.
  if (next > kFirstWarning && warned_at_ + kFirstWarning / 2 <= operation.stall.since + next / 2) {
    warned_at_ = now_;
    log_(LogLevel::Warn,
         fmt::format("rank {} has waited {} s in {}: {}", members_.self(), stalled.count() / 1000,
                     operation.describe(), name_absentees(operation)));
  }
  return next;
}

void StallWatch::ask(const Operation& operation, bool everyone) {
  const bool transfer = operation.arguments.is_transfer();
  const MemberSet awaited = awaited_(operation);
  const auto gone = [&](int member, const char* how, const char* remedy) {
    return Error(ErrorCode::Remote,
                 fmt::format("{} {} while rank {} waited for it in {}{}", members_.name(member),
                             how, members_.self(), operation.describe(), remedy));
  };
  for (int member = 0; member < members_.size(); ++member) {
    if (member == members_.self() || !(awaited[member] || (everyone && !transfer))) continue;
    if (destroyed_[member] && (transfer || calls_made_[member] <= operation.number)) {
      throw gone(member, "destroyed its communicator", "");
    }
    if (awaited[member] && members_.endpoint().routes().has_left(members_.ranks()[member])) {
      throw gone(member, "left the job", "; see that rank's own output for why");
    }
    if (transfer) {
      to_ask_.set(member);
    } else {
      members_.send(member, Query{members_.id(), operation.number, operation.signature});
    }
  }
}

void StallWatch::note_flowing(const MemberSet& members) {
  if (members.none()) return;
  for (int member = 0; member < members_.size(); ++member) {
    if (members[member]) flowed_at_[member] = now_;
  }
}

void StallWatch::take_answer(const Answer& answer, int member) {
  calls_made_[member] = answer.calls;
  newly_destroyed_ |= answer.destroyed != 0 && !destroyed_[member];
  if (answer.destroyed != 0) destroyed_.set(member);
}

std::string StallWatch::name_absentees(const Operation& operation) const {
  std::string missing;
  for (int member = 0; member < members_.size(); ++member) {
    const bool late = operation.arguments.is_transfer()
                          ? awaited_(operation)[member]
                          : member != members_.self() && calls_made_[member] <= operation.number;
    if (late) missing += (missing.empty() ? "not arrived: " : ", ") + members_.name(member);
  }
  return missing.empty() ? "every rank has arrived, but no data moves" : missing;
}

Error StallWatch::timeout_of(const Operation& operation) const {
  return {ErrorCode::Timeout,
          fmt::format("rank {} timed out after {:.1f} s in {}: {}. If that is only slow, raise the "
                      "timeout (MESHCCL_TIMEOUT)",
                      members_.self(), std::chrono::duration<double>(operation.timeout).count(),
                      operation.describe(), name_absentees(operation))};
}

}  // namespace meshccl::engine
