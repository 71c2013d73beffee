#include "lib/engine/shrink.hpp"

#include <fmt/format.h>

namespace meshccl::engine {
namespace {

Losses losses_of(const Group& group) {
  const channel::Endpoint& endpoint = group.members().endpoint();
  Losses losses;
  for (int member = 0; member < group.size(); ++member) {
    if (member == group.rank()) continue;
    const Rank rank = group.members().ranks()[member];
    losses.gone[member] =
        endpoint.routes().has_left(rank) || endpoint.fate_of(rank) == channel::Fate::Ended;
    losses.dead[member] = losses.gone[member] || endpoint.routes().is_dead(rank);
  }
  return losses;
}

void refuse_if_evicted(const Group& parent) {
  const Members& members = parent.members();
  for (int member = 0; member < members.size(); ++member) {
    if (members.endpoint().fate_of(members.ranks()[member]) != channel::Fate::EvictedUs) continue;
    throw Error(ErrorCode::Remote,
                fmt::format("rank {} was evicted: {} took it for dead and may have gone on without "
                            "it, so it cannot go on too. End this process",
                            members.self(), members.name(member)));
  }
}

std::vector<Rank> ranks_of(const Group& parent, const MemberSet& kept) {
  std::vector<Rank> ranks;
  for (int member = 0; member < parent.size(); ++member) {
    if (kept[member]) ranks.push_back(parent.members().ranks()[member]);
  }
  return ranks;
}

}  // namespace

Group& shrink(Engine& engine, Group& parent, const MemberSet& kept) {
  if (!losses_of(parent).is_majority(kept.count(), parent.size())) refuse_if_evicted(parent);
  const GroupId id = parent.lineage.shrunk(kept);
  Group& child = engine.create_group(id, ranks_of(parent, kept), parent.timeout);
  Members members = parent.members();
  for (int member = 0; member < members.size(); ++member) {
    // A sound group may be shrunk in several ways. After a failure, who is left out stays out.
    if (member == members.self() || !(kept[member] || parent.error())) continue;
    const GroupId frames = parent.lineage.shrunk_frames(members.self(), member);
    members.send(member, Shrunk{frames, id});
    if (kept[member]) engine.expect_shrunk(frames, id);
  }
  return child;
}

AgreedShrink::AgreedShrink(Engine& engine, Group& parent)
    : engine_(engine),
      parent_(parent),
      agreement_(Members(parent.lineage.survivor_agreement(), parent.members().ranks(),
                         parent.members().ranks()[parent.rank()], parent.members().network(),
                         engine.endpoint())) {}

AgreedShrink::~AgreedShrink() {
  // This drops the views that have come since the decision, and those still to come.
  engine_.absent_groups().claim(agreement_.members().id());
  engine_.absent_groups().note_destroyed(agreement_.members().id(), 0);
}

bool AgreedShrink::advance() {
  if (decided_) return true;
  // No group has the agreement's id, so its frames collect where those of unmade groups do.
  for (const EarlyFrame& frame : engine_.absent_groups().claim(agreement_.members().id())) {
    agreement_.deliver(frame.header, frame.payload.get());
  }
  return decided_ = agreement_.advance(losses_of(parent_));
}

Group& AgreedShrink::result() {
  if (!decided_) {
    throw Error(ErrorCode::Timeout,
                fmt::format("rank {} gave up waiting in shrink: not arrived: {}. Make every living "
                            "rank call it, or raise the timeout (MESHCCL_TIMEOUT)",
                            parent_.rank(), agreement_.name_silent()));
  }
  const Losses& losses = agreement_.losses();
  parent_.note_dead(losses.dead);
  std::vector<Rank> ranks = ranks_of(parent_, ~losses.dead);
  if (!losses.is_majority(ranks.size(), parent_.size())) {
    refuse_if_evicted(parent_);
    throw Error(
        ErrorCode::Remote,
        fmt::format("rank {} cannot shrink: it reaches {} of the {} ranks that may still be "
                    "running, which is no majority. Mend the cables and restart the job or, "
                    "if the others are surely gone, give shrink their list",
                    parent_.rank(), ranks.size(), parent_.size() - losses.gone.count()));
  }
  return engine_.create_group(mix_hash(agreement_.members().id(), 1), std::move(ranks),
                              parent_.timeout);
}

}  // namespace meshccl::engine
