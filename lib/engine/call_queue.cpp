#include "lib/engine/call_queue.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace meshccl::engine {
namespace {

// Two large calls overlap the tail of one with the head of the next; more would only take scratch.
// A group's oldest one always runs, or groups could wait for each other's.
constexpr int kMaxRunningBulk = 2;

}  // namespace

CallQueue::CallQueue(Members& members, PlanAgreement& plans, Outstanding& outstanding,
                     Activity& activity, ScratchPool& scratch)
    : members_(members),
      plans_(plans),
      outstanding_(outstanding),
      activity_(activity),
      scratch_(scratch),
      window_(members.size()) {}

void CallQueue::submit(Operation& operation) {
  operation.number = submitted_++;
  if (operation.number != started_ || !plan(operation)) return unplanned_.push_back(&operation);
  start_next();
}

// Gives the call its program and an executor. False if the program is not there yet.
[[gnu::always_inline]] inline bool CallQueue::plan(Operation& operation) {
  PlanCache* cache = plans_.plans_for(operation.number);
  if (cache == nullptr) return false;
  const std::shared_ptr<const ResolvedProgram>& program = cache->program(operation.arguments);
  if (!program) return false;
  if (active_ == executors_.size()) {
    executors_.push_back(std::make_unique<Executor>(members_, window_, activity_, scratch_));
  }
  next_ = executors_[active_++].get();
  next_->prepare(operation, program);
  history_[operation.number % history_.size()] = {operation.number, operation.signature};
  return true;
}

void CallQueue::start_in_order() {
  while (started_ < submitted_) {
    if (next_ == nullptr) {
      if (!plan(*unplanned_.front())) return;
      unplanned_.pop_front();
    }
    if (!start_next()) return;
  }
}

[[gnu::always_inline]] inline bool CallQueue::start_next() {
  if (!may_start(*next_)) return false;
  Executor& executor = *std::exchange(next_, nullptr);
  ++started_;
  executor.start();
  finish_if_complete(executor);
  if (!early_.empty()) deliver_early(started_ - 1);
  return true;
}

void CallQueue::keep_early(std::uint64_t call, const FrameHeader& header,
                           const std::byte* payload) {
  early_.emplace_back(call,
                      EarlyFrame{header, members_.endpoint().pool().copy(payload, header.length)});
}

void CallQueue::deliver_early(std::uint64_t call) {
  for (const auto& [number, frame] : early_) {
    if (number != call) continue;
    deliver(frame.header, members_.member_of(frame.header.source), frame.payload.get());
  }
  std::erase_if(early_, [&](const auto& early) { return early.first == call; });
}

[[gnu::always_inline]] inline bool CallQueue::may_start(const Executor& executor) {
  if (executor.operation().blockers > 0 || active_ > EagerWindow::kCalls) return false;
  if (executor.is_bulk()) {
    const auto others = std::count_if(executors_.data(), executors_.data() + active_,
                                      [](const auto& other) { return other->is_bulk(); }) -
                        1;
    return others == 0 || (others < kMaxRunningBulk && scratch_.in_use() < kMaxRunningBulk);
  }
  for (const int member : executor.program().senders) {
    if (!window_.owes_credit(member, started_)) continue;
    window_.note_told(member, started_);
    members_.send(member, Credit{members_.id(), started_});
  }
  for (const int member : executor.program().receivers) {
    if (window_.may_send(member, started_)) continue;
    executor.operation().stage = Operation::Stage::Waiting;
    return false;
  }
  return true;
}

[[gnu::always_inline]] inline void CallQueue::finish_if_complete(Executor& executor) {
  if (!executor.is_complete()) return;
  executor.stop();
  std::unique_ptr<Executor>* slot = executors_.data();
  while (slot->get() != &executor) ++slot;
  slot->swap(executors_[--active_]);
  outstanding_.finish(executor.operation());
}

void CallQueue::advance() {
  for (std::size_t i = 0; i < active_; ++i) executors_[i]->advance();
  // This goes backwards, because finishing a call moves the last executor into its place.
  for (std::size_t i = active_; i > 0; --i) finish_if_complete(*executors_[i - 1]);
}

void CallQueue::trim() {
  if (active_ == 0 && executors_.size() > kMaxRunningBulk) executors_.resize(kMaxRunningBulk);
}

void CallQueue::stop() {
  for (; active_ > 0; --active_) executors_[active_ - 1]->stop();
  next_ = nullptr;
  unplanned_.clear();
  early_.clear();
}

Executor* CallQueue::find(std::uint64_t call) const {
  for (std::size_t i = 0; i < active_; ++i) {
    if (executors_[i]->operation().number == call) return executors_[i].get();
  }
  return nullptr;
}

std::byte* CallQueue::place(const Data& data, std::uint32_t bytes, int member) {
  Executor* executor = find(widen(data.call));
  const bool agrees = executor != nullptr &&
                      executor->operation().signature.agrees_with({data.signature, data.count});
  return agrees ? executor->place(data, bytes, member) : nullptr;
}

// Finds the running call that a Data or Grant frame is for, or keeps the frame until that starts.
template <class Fields>
[[gnu::always_inline]] inline Executor* CallQueue::addressee(const FrameHeader& header, int member,
                                                             const std::byte* payload) {
  const auto fields = fields_of<Fields>(header);
  const std::uint64_t call = widen(fields.call);
  window_.note_heard(member, call);
  if (call >= started_) {
    keep_early(call, header, payload);
    return nullptr;
  }
  Executor* executor = find(call);
  if (executor != nullptr &&
      executor->operation().signature.agrees_with({fields.signature, fields.count})) {
    return executor;
  }
  compare(call, {fields.signature, fields.count}, member);
  // A grant may outlive its call, but data cannot.
  if (Fields::kKind == Data::kKind) members_.refuse_frame(member);
  return nullptr;
}

void CallQueue::deliver(const FrameHeader& header, int member, const std::byte* payload) {
  if (header.kind == Data::kKind) {
    Executor* executor = addressee<Data>(header, member, payload);
    if (executor == nullptr) return;
    executor->receive(header, member, payload);
    finish_if_complete(*executor);
  } else if (header.kind == Credit::kKind) {
    window_.note_heard(member, fields_of<Credit>(header).call);
  } else if (Executor* executor = addressee<Grant>(header, member, payload)) {
    executor->grant(member, fields_of<Grant>(header).tiles);
  }
}

void CallQueue::compare(std::uint64_t call, const Signature& theirs, int member) const {
  const Executor* executor = find(call);
  const PastCall& past = history_[call % history_.size()];
  if (call == kNoCall || (executor == nullptr && past.number != call)) return;
  const Signature mine = executor != nullptr ? executor->operation().signature : past.signature;
  if (mine.agrees_with(theirs)) return;

  const std::string here = mine.describe(), there = theirs.describe();
  throw Error(
      ErrorCode::InvalidUsage,
      here == there
          ? fmt::format("ranks {} and {} disagree on call {} ({}): their counts or plans differ; "
                        "give every rank the same counts",
                        members_.self(), member, call + 1, here)
          : fmt::format("ranks disagree on call {}: rank {} called {}, but rank {} called {}; "
                        "make every rank call the same collectives in the same order",
                        call + 1, members_.self(), here, member, there));
}

MemberSet CallQueue::awaited(const Operation& operation) const {
  const Executor& executor = *find(operation.number);
  if (&executor != next_) return executor.awaited();
  MemberSet members;
  for (const int member : executor.program().receivers) {
    members.set(member, !window_.may_send(member, started_));
  }
  return members;
}

}  // namespace meshccl::engine
