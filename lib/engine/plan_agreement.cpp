#include "lib/engine/plan_agreement.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace meshccl::engine {

PlanAgreement::PlanAgreement(Members& members, MakePlans make_plans, const os::Log& log)
    : members_(members), make_plans_(std::move(make_plans)), log_(log), current_(make_plans_({})) {}

void PlanAgreement::tick(Millis elapsed, std::uint64_t next_call) {
  if (members_.self() == 0) return lead(elapsed, next_call);
  // A leader that has gone will never decide.
  if (round_ && members_.endpoint().routes().is_dead(members_.ranks()[0])) round_.reset();
}

void PlanAgreement::lead(Millis elapsed, std::uint64_t next_call) {
  const channel::Endpoint& endpoint = members_.endpoint();
  const std::span others = std::span(members_.ranks()).subspan(1);
  const auto is_away = [&](Rank rank) { return endpoint.routes().is_away(rank); };
  if (round_) {
    if (std::any_of(others.begin(), others.end(), is_away)) cancel();
    return;
  }
  std::vector<LinkId> down = endpoint.routes().down();
  // Failed links past what one frame can list are gone round without being planned round.
  down.resize(std::min(down.size(), transport::kMaxPayloadBytes / sizeof(LinkId)));
  const std::size_t version = endpoint.network().version();
  if (others.empty() || (down == newest()->down() && version == newest()->network_version())) {
    // One event may change several links, so a proposal waits for the reports to settle.
    until_proposal_ = 2 * endpoint.timers().tick;
    return;
  }
  if ((until_proposal_ -= elapsed) > Millis{0}) return;
  until_proposal_ = 2 * endpoint.timers().heartbeat;
  for (const Rank rank : others) {
    if (is_away(rank) || endpoint.routes().next_rank(rank) == channel::Routes::kNoRank) return;
  }
  round_ = Round{{std::move(down), endpoint.later_network()}, next_call};
  members_.send_to_others(Proposal{members_.id(), version},
                          std::as_bytes(std::span(round_->wiring.down)));
}

void PlanAgreement::deliver(const FrameHeader& header, int member, const std::byte* payload,
                            std::uint64_t next_call) {
  if (header.kind == Vote::kKind) {
    if (members_.self() != 0 || !round_) return;
    // kNoCall is the highest number, so one member that declines cancels the proposal.
    round_->from_call = std::max(round_->from_call, fields_of<Vote>(header).next_call);
    if (++round_->votes == members_.size() - 1) decide(round_->from_call);
    return;
  }
  if (member != 0) members_.refuse_frame(member);
  if (header.kind == Decision::kKind) return conclude(fields_of<Decision>(header).from_call);

  const channel::Endpoint& endpoint = members_.endpoint();
  if (fields_of<Proposal>(header).version != endpoint.network().version()) {
    return members_.send(0, Vote{members_.id(), kNoCall});
  }
  std::vector<LinkId> down;
  channel::for_each_in<LinkId>(header, payload, [&](LinkId id) {
    if (id >= endpoint.network().links.size()) members_.refuse_frame(member);
    down.push_back(id);
  });
  round_ = Round{{std::move(down), endpoint.later_network()}};
  members_.send(0, Vote{members_.id(), next_call});
}

void PlanAgreement::cancel() {
  if (members_.self() == 0 && round_) decide(kNoCall);
}

void PlanAgreement::decide(std::uint64_t from_call) {
  members_.send_to_others(Decision{members_.id(), from_call});
  conclude(from_call);
}

void PlanAgreement::conclude(std::uint64_t from_call) {
  if (round_ && from_call != kNoCall) {
    log_(members_.self() == 0 ? LogLevel::Info : LogLevel::Debug,
         fmt::format("a communicator of {} ranks plans round {} failed links from call {}",
                     members_.size(), round_->wiring.down.size(), from_call + 1));
    upcoming_[from_call] = make_plans_(std::move(round_->wiring));
  }
  round_.reset();
}

}  // namespace meshccl::engine
