// Starting calls in order, and handing frames to them.
#include "lib/engine/group.hpp"

#include <algorithm>

#include "lib/engine/engine.hpp"

namespace meshccl::engine {
namespace {

// Two large calls overlap the tail of one with the head of the next; more would only take scratch.
// A group's oldest one always runs, or groups could wait for each other's.
constexpr int kMaxRunningBulk = 2;

}  // namespace

Group::Group(Engine& engine, std::uint64_t id, std::vector<Rank> members,
             channel::Millis call_timeout)
    : timeout(call_timeout),
      engine_(engine),
      id_(id),
      members_(std::move(members)),
      member_of_(engine.network()->ranks(), -1),
      progress_(members_.size()) {
  for (int member = 0; member < size(); ++member) member_of_[members_[member]] = member;
  self_ = member_of_[engine.rank()];
  plans_.emplace_back(0, make_plans({}));
}

const std::shared_ptr<PlanCache>& Group::plans(const Arguments& arguments) {
  static const std::shared_ptr<PlanCache> kNone;
  // Only its sender routes a transfer, so that needs no agreement.
  if (arguments.is_transfer()) return plans_.back().second;
  if (replanning_) return kNone;
  while (plans_.size() > 1 && plans_[1].first <= calls_) plans_.erase(plans_.begin());
  return plans_.front().second;
}

Operation* Group::submit(const Call& call, const Arguments& arguments) {
  if (exchanger_ != nullptr) hand_over(*exchanger_);
  if (error_) throw Error(*error_);
  if (const auto* recipe = exchange_recipe(arguments)) return &submit_exchange(*recipe, arguments);
  PlanCache* cache = plans(arguments).get();
  if (cache == nullptr) return nullptr;

  Operation* operation = nullptr;
  if (arguments.is_transfer()) {
    const bool large =
        std::max(arguments.input_bytes, arguments.output_bytes) > Transfer::kMaxMessageBytes;
    const bool striped =
        large && arguments.collective == Collective::Send && arguments.peer != self_;
    const std::vector<Stripe>* stripes = striped ? cache->stripes(arguments.peer) : nullptr;
    if (striped && stripes == nullptr) return nullptr;
    Transfer& transfer = engine_.new_transfer(*this, arguments);
    if (striped) transfer.stripes = *stripes;
    transfer.bulk = large;
    operation = &transfer;
  } else {
    const std::shared_ptr<const Recipe>* recipe = cache->recipe(arguments);
    if (recipe == nullptr) return nullptr;
    CollectiveOperation& collective = engine_.new_collective(*this, arguments);
    collective.prepare(call, *recipe, calls_);
    count_call(collective.signature);
    operation = &collective;
  }
  engine_.note_submitted(*operation);
  enlist(*operation);
  return operation;
}

void Group::enlist(Operation& operation) {
  operation.earlier = std::exchange(last_, &operation);
  (first_ == nullptr ? first_ : operation.earlier->later) = &operation;
  ++waiting_;
  admit();
}

// Starts what can start. Collectives start in order, so the oldest runs on every member.
void Group::admit() {
  bool collective_waits = false;
  int unseen = waiting_;
  Operation* operation = last_;
  while (unseen > 0 && (operation->started || --unseen > 0)) operation = operation->earlier;
  // Starting an operation finishes none, but it can fail them all.
  for (; waiting_ > 0 && operation != nullptr; operation = operation->later) {
    if (operation->started) continue;
    if (!operation->arguments.is_transfer()) {
      collective_waits = collective_waits || !admit(static_cast<CollectiveOperation&>(*operation));
    } else if (!is_blocked(*operation)) {
      mark_started(*operation);
      static_cast<Transfer*>(operation)->start();
    }
  }
}

bool Group::admit(CollectiveOperation& operation) {
  if (running_.size() >= kEagerWindow || is_blocked(operation)) return false;
  if (operation.bulk) {
    const auto is_bulk = [](const Operation* other) { return other->bulk; };
    const auto own = std::count_if(running_.begin(), running_.end(), is_bulk);
    if (own >= kMaxRunningBulk || (own > 0 && engine_.scratch().in_use() >= kMaxRunningBulk))
      return false;
  } else {
    for (const int member : operation.recipe().senders) {
      if (operation.number + 1 < progress_[member].told + kEagerWindow / 2) continue;
      transport::FrameHeader credit = header(FrameKind::Credit);
      credit.operation = static_cast<std::uint32_t>(operation.number);
      note_told(member, operation.number);
      send(member, credit);
    }
    for (const int member : operation.recipe().receivers) {
      if (!has_credit(member, operation.number)) return false;
    }
  }
  mark_started(operation);
  running_.push_back(&operation);
  ++started_calls_;
  operation.start();

  for (std::size_t i = 0; i < early_.size();) {
    if (early_[i].header.operation != static_cast<std::uint32_t>(operation.number)) {
      ++i;
      continue;
    }
    const EarlyFrame early = std::move(early_[i]);
    early_.erase(early_.begin() + static_cast<std::ptrdiff_t>(i));
    deliver_to_call(early.header, member_of_[early.header.source], early.payload.get());
  }
  return true;
}

MemberSet Group::members_without_credit(const CollectiveOperation& operation) const {
  MemberSet members;
  if (operation.bulk || operation.number != started_calls_) return members;
  for (const int member : operation.recipe().receivers) {
    members.set(member, !has_credit(member, operation.number));
  }
  return members;
}

bool Group::is_blocked(const Operation& operation) const {
  const Arguments& mine = operation.arguments;
  for (const Operation* other = first_; other != &operation; other = other->later) {
    const Arguments& theirs = other->arguments;
    const bool same_queue = !other->started && mine.is_transfer() &&
                            mine.collective == theirs.collective && mine.peer == theirs.peer &&
                            mine.tag == theirs.tag;
    if (same_queue || mine.conflicts_with(theirs)) return true;
  }
  return false;
}

void Group::mark_started(Operation& operation) {
  operation.started = true;
  operation.moved();
  --waiting_;
}

void Group::finish(Operation& operation) {
  retire(operation);
  if (waiting_ > 0) admit();
}

void Group::retire(Operation& operation) {
  (operation.earlier == nullptr ? first_ : operation.earlier->later) = operation.later;
  (operation.later == nullptr ? last_ : operation.later->earlier) = operation.earlier;
  operation.earlier = operation.later = nullptr;
  if (!operation.started) --waiting_;
  std::erase(running_, &operation);
  engine_.note_done(operation);
  operation.clear();
  operation.group = nullptr;
}

int Group::probe(std::uint32_t tag) const {
  for (int member = 0; member < size(); ++member) {
    if (progress_[member].mailbox && progress_[member].mailbox->holds(tag)) return member;
  }
  return -1;
}

std::uint64_t Group::child_id(std::uint64_t key) {
  return mix_hash(mix_hash(id_, key), children_[key]++);
}

void Group::send(int member, transport::FrameHeader& header, const std::byte* payload) {
  if (member == self_) {
    header.source = static_cast<std::uint8_t>(members_[self_]);
    return deliver(header, payload);
  }
  channel::Channel*& channel = progress_[member].channel;
  if (channel == nullptr)
    channel = &engine_.mesh().channel(members_[member], transport::Lane::Small);
  engine_.mesh().send(*channel, header, payload);
}

EarlyFrame Group::keep(const transport::FrameHeader& header, const std::byte* payload) {
  return {header, engine_.mesh().pool().copy(payload, header.length)};
}

Mailbox& Group::mailbox(int member) {
  std::unique_ptr<Mailbox>& mailbox = progress_[member].mailbox;
  if (!mailbox) mailbox = std::make_unique<Mailbox>();
  return *mailbox;
}

CollectiveOperation* Group::find_call(std::uint64_t number) const {
  for (CollectiveOperation* operation : running_) {
    if (operation->number == number) return operation;
  }
  return nullptr;
}

std::byte* Group::place(const transport::FrameHeader& header) {
  const int member = member_of_[header.source];
  if (member < 0 || error_) return nullptr;
  if (kind_of(header) == FrameKind::Piece) return Transfer::place(*this, member, header);
  CollectiveOperation* operation = find_call(call_number(header));
  if (kind_of(header) != FrameKind::Data || operation == nullptr ||
      !operation->signature.agrees_with({header.signature, header.count})) {
    return nullptr;
  }
  return operation->place(header, member);
}

void Group::deliver(const transport::FrameHeader& header, const std::byte* payload) {
  const int member = member_of_[header.source];
  if (member < 0 || error_) return;
  switch (kind_of(header)) {
    case FrameKind::Data:
    case FrameKind::Grant:
    case FrameKind::Credit: {
      std::uint64_t& reached = progress_[member].reached;
      const bool advanced = call_number(header) >= reached;
      if (advanced) reached = call_number(header) + 1;
      if (kind_of(header) != FrameKind::Credit) deliver_to_call(header, member, payload);
      if (waiting_ > 0 && advanced) admit();
      break;
    }
    case FrameKind::Query:
      return answer_query(header, member);
    case FrameKind::Answer:
      return take_answer(header, member);
    case FrameKind::Failure:
      return take_failure(header, payload);
    case FrameKind::Prepare:
    case FrameKind::Ready:
    case FrameKind::Commit:
      return deliver_replanning(header, member, payload);
    case FrameKind::Message:
    case FrameKind::Offer:
    case FrameKind::Accept:
    case FrameKind::Piece:
    case FrameKind::Consumed:
      return Transfer::deliver(*this, member, header, payload);
    default:
      return fail_on_frame(member);
  }
}

void Group::deliver_to_call(const transport::FrameHeader& header, int member,
                            const std::byte* payload) {
  const std::uint64_t number = call_number(header);
  if (number >= started_calls_) return deliver_early(header, member, payload);
  CollectiveOperation* operation = find_call(number);
  if (operation == nullptr || !operation->signature.agrees_with({header.signature, header.count})) {
    // A grant may outlive its call, but data cannot.
    if (check_signature(header, member) && kind_of(header) == FrameKind::Data)
      fail_on_frame(member);
  } else if (kind_of(header) == FrameKind::Data) {
    operation->receive(header, member, payload);
  } else {
    operation->grant(member, header.tile);
  }
}

}  // namespace meshccl::engine
