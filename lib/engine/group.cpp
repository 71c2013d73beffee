#include "lib/engine/group.hpp"

#include <fmt/format.h>

namespace meshccl::engine {

Group::Group(Members members, Millis call_timeout, const EngineSetup& setup, Activity& activity,
             ScratchPool& scratch, PlanRequests& plan_requests)
    : timeout(call_timeout),
      lineage(members.id()),
      members_(std::move(members)),
      log_(setup.log),
      outstanding_(activity),
      agreement_(
          members_,
          [this, &setup, &plan_requests](PlanAgreement::Wiring wiring) {
            PlannerOptions options = setup.planning;
            options.down = std::move(wiring.down);
            options.only_member = rank();
            return std::make_shared<PlanCache>(
                members_, wiring.network ? wiring.network : setup.network, options, plan_requests);
          },
          log_),
      calls_(members_, agreement_, outstanding_, activity, scratch),
      mailboxes_(members_, outstanding_, activity),
      stalls_(
          members_,
          [this](const Operation& call) {
            if (!call.arguments.is_transfer()) return calls_.awaited(call);
            // Once it is matched, the peer cannot leave without finishing its part or failing the
            // group.
            return MemberSet().set(call.arguments.peer, call.stage == Operation::Stage::Waiting);
          },
          log_) {}

// Runs one event, and then starts the calls that it has made ready.
template <class Event>
[[gnu::always_inline]] inline void Group::handle(Event event) {
  if (error_) return;
  try {
    event();
    if (error_) return;
    calls_.admit();
    if (outstanding_.has_unblocked()) start_unblocked();
  } catch (const Error& error) {
    fail(error.code(), error.what());
  } catch (const std::exception& error) {
    fail(ErrorCode::Internal, fmt::format("rank {} could not go on: {}", rank(), error.what()));
  }
}

void Group::start_unblocked() {
  while (outstanding_.has_unblocked()) {
    for (const Operation* operation : outstanding_.take_unblocked()) {
      if (operation->arguments.is_transfer()) mailboxes_.resume(*operation);
    }
    calls_.admit();
  }
}

void Group::check_room(std::size_t calls) const {
  if (outstanding_.all().size() + calls <= Outstanding::kLimit) return;
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("rank {} would pass the limit of {} calls in flight on one communicator; "
                          "wait for some of them before starting more",
                          rank(), Outstanding::kLimit));
}

void Group::submit(Operation& operation) {
  if (error_) throw Error(*error_);
  if (outstanding_.all().size() == Outstanding::kLimit) check_room(1);
  operation.timeout = timeout;
  handle([&] {
    outstanding_.add(operation);
    operation.arguments.is_transfer() ? mailboxes_.submit(operation) : calls_.submit(operation);
  });
  // Memory can run out before the call is recorded, and failing the group then misses it.
  if (error_ && !operation.done()) throw Error(*error_);
}

std::byte* Group::place(const FrameHeader& header) {
  const int member = members_.member_of(header.source);
  if (member < 0 || error_) return nullptr;
  if (header.kind == Piece::kKind) return mailboxes_.place(header, member);
  if (header.kind != Data::kKind) return nullptr;
  return calls_.place(fields_of<Data>(header), header.length, member);
}

void Group::deliver(const FrameHeader& header, const std::byte* payload) {
  const int member = members_.member_of(header.source);
  if (member < 0) return;
  handle([&] {
    const bool for_call = header.kind <= Credit::kKind;
    for_call ? calls_.deliver(header, member, payload) : deliver_control(header, member, payload);
  });
}

[[gnu::noinline]] void Group::deliver_control(const FrameHeader& header, int member,
                                              const std::byte* payload) {
  switch (header.kind) {
    case Query::kKind: {
      const auto query = fields_of<Query>(header);
      calls_.compare(query.call, query.signature, member);
      return members_.send(member, Answer{members_.id(), calls_.submitted(), 0});
    }
    case Answer::kKind:
      mailboxes_.note_has_group(member);
      return stalls_.take_answer(fields_of<Answer>(header), member);
    case Failure::kKind: {
      const auto failure = fields_of<Failure>(header);
      if (failure.dead >= 0 && failure.dead < size()) dead_.set(failure.dead);
      const auto code = static_cast<ErrorCode>(failure.code);
      const bool shared_blame = code == ErrorCode::InvalidUsage || code == ErrorCode::Timeout;
      const std::string message(reinterpret_cast<const char*>(payload), header.length);
      if (failure.dead == Failure::kPassOn) return fail(ErrorCode::InvalidUsage, message);
      return end(shared_blame ? code : ErrorCode::Remote, message);
    }
    case Proposal::kKind:
    case Vote::kKind:
    case Decision::kKind:
      return agreement_.deliver(header, member, payload, calls_.planned());
    case Message::kKind:
    case Offer::kKind:
    case Accept::kKind:
    case Piece::kKind:
    case Consumed::kKind:
      return mailboxes_.deliver(header, member, payload);
    default:
      members_.refuse_frame(member);
  }
}

void Group::advance() {
  handle([&] {
    calls_.advance();
    mailboxes_.advance(*plans());
  });
}

void Group::take_plan(const PlanRequest& solved) {
  if (solved.failure) {
    return fail(ErrorCode::Internal,
                fmt::format("rank {} could not start a call: {}", rank(), *solved.failure));
  }
  handle([&] {
    solved.cache->add(solved);
    mailboxes_.advance(*plans());
  });
}

void Group::tick(Millis elapsed) {
  handle([&] {
    agreement_.tick(elapsed, calls_.planned());
    stalls_.note_flowing(mailboxes_.take_flowing());
    stalls_.tick(elapsed, outstanding_.all());
    calls_.trim();
  });
}

void Group::on_death(Rank rank, const std::string& cause) {
  const int member = members_.member_of(rank);
  if (member < 0) return;
  dead_.set(member);
  if (members_.endpoint().fate_of(rank) == channel::Fate::EvictedUs) {
    // The other members have a verdict of their own, which this rank's must not replace.
    if (error_) return;
    return end(
        ErrorCode::Remote,
        fmt::format("rank {} was evicted: it was stopped or cut off for so long that {} took "
                    "it for dead (MESHCCL_PEER_TIMEOUT sets this limit)",
                    members_.self(), members_.name(member)));
  }
  fail(
      ErrorCode::Remote,
      fmt::format("{} is dead: {}. Restart the job, or shrink the communicator to go on without it",
                  members_.name(member), cause),
      member);
}

void Group::fail(ErrorCode code, const std::string& message, int dead) {
  if (error_) return;
  end(code, message);
  const auto text = std::as_bytes(std::span(message))
                        .first(std::min(message.size(), transport::kMaxPayloadBytes));
  members_.send_to_others(Failure{members_.id(), int(code), dead}, text);
}

void Group::end(ErrorCode code, const std::string& message) {
  error_ = std::make_shared<const Error>(code, message);
  log_(LogLevel::Info, "a communicator has failed: " + message);
  members_.endpoint().revoke(members_.id());
  calls_.stop();
  mailboxes_.stop();
  outstanding_.fail_all(error_);
}

}  // namespace meshccl::engine
