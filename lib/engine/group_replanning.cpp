// How the members of a group change to new plans at the same call.
//
// Member 0 leads. When the set of failed links changes, it proposes that set. Each member answers
// with the number of its next call, and holds that call back. The leader then announces the
// highest such number, from which the new plans hold. Progress threads do all of this, so it takes
// one round trip whatever the callers are doing. Until then the old plans run on rerouted channels.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "lib/engine/engine.hpp"

namespace meshccl::engine {

std::shared_ptr<PlanCache> Group::make_plans(std::vector<LinkId> down) const {
  PlannerOptions options = engine_.planner_options();
  options.down = std::move(down);
  options.only_member = self_;
  return std::make_shared<PlanCache>(engine_.network(), members_, self_, std::move(options));
}

void Group::propose_plans(channel::Millis elapsed) {
  channel::Endpoint& mesh = engine_.mesh();
  const auto is_away = [&](Rank rank) {
    return rank != members_[0] && (mesh.is_lost(rank) || mesh.routes().has_left(rank));
  };
  if (replanning_) {
    if (std::any_of(members_.begin(), members_.end(), is_away)) close();
    return;
  }
  const std::vector<LinkId>& down = mesh.routes().down();
  if (size() == 1 || down == plans_.back().second->down()) {
    // One event may change several links, so let the reports settle.
    until_proposal_ = 2 * mesh.timers().tick;
    return;
  }
  if ((until_proposal_ -= elapsed) > channel::Millis{0}) return;
  until_proposal_ = 2 * mesh.timers().heartbeat;
  for (int member = 1; member < size(); ++member) {
    const Rank rank = members_[member];
    if (is_away(rank) || mesh.routes().next_rank(rank) == channel::Routes::kNoRank) return;
  }

  replanning_ = Replanning{down, 0, calls_};
  // Past what one frame holds, the rest are gone round without being planned round.
  replanning_->down.resize(std::min(down.size(), transport::kMaxPayloadBytes / sizeof(LinkId)));
  for (int member = 1; member < size(); ++member) {
    transport::FrameHeader prepare = header(FrameKind::Prepare);
    prepare.length = static_cast<std::uint32_t>(replanning_->down.size() * sizeof(LinkId));
    send(member, prepare, reinterpret_cast<const std::byte*>(replanning_->down.data()));
  }
}

void Group::decide_plans() {
  for (int member = size() - 1; member >= 0; --member) {
    transport::FrameHeader commit = header(FrameKind::Commit);
    commit.tile = replanning_->accepted ? 1 : 0;
    commit.count = replanning_->from_call;
    send(member, commit);
  }
}

void Group::deliver_replanning(const transport::FrameHeader& frame, int member,
                               const std::byte* payload) {
  if (kind_of(frame) == FrameKind::Ready) {
    if (self_ != 0 || !replanning_) return;
    replanning_->accepted &= frame.tile != 0;
    replanning_->from_call = std::max(replanning_->from_call, frame.count);
    if (++replanning_->answers == size() - 1) decide_plans();
    return;
  }
  if (member != 0) return fail_on_frame(member);

  if (kind_of(frame) == FrameKind::Prepare) {
    std::vector<LinkId> down(frame.length / sizeof(LinkId));
    if (!down.empty()) std::memcpy(down.data(), payload, down.size() * sizeof(LinkId));
    const auto is_unknown = [&](LinkId id) { return id >= engine_.network()->links.size(); };
    if (std::any_of(down.begin(), down.end(), is_unknown)) return fail_on_frame(member);
    replanning_ = Replanning{std::move(down)};
    transport::FrameHeader ready = header(FrameKind::Ready);
    ready.tile = 1;
    ready.count = calls_;
    return send(0, ready);
  }

  if (replanning_ && frame.tile != 0) {
    engine_.log()(self_ == 0 ? LogLevel::Info : LogLevel::Debug,
                  fmt::format("a communicator of {} ranks plans round {} failed links from call {}",
                              size(), replanning_->down.size(), frame.count + 1));
    if (plans_.back().first == frame.count) plans_.pop_back();
    plans_.emplace_back(frame.count, make_plans(std::move(replanning_->down)));
  }
  replanning_.reset();
  engine_.note_change();
}

}  // namespace meshccl::engine
