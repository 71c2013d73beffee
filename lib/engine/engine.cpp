#include "lib/engine/engine.hpp"

#include <fmt/format.h>

namespace meshccl::engine {

Engine::Engine(EngineSetup setup, transport::Connector& connector)
    : setup_(std::move(setup)),
      activity_(setup_.on_done),
      scratch_(connector, setup_.log),
      endpoint_(*setup_.network, setup_.rank, connector, *this, setup_.timers, setup_.log),
      absent_(endpoint_, setup_.rank) {}

Group& Engine::create_group(GroupId id, std::vector<Rank> ranks, Millis timeout) {
  auto made = std::make_unique<Group>(
      Members(id, std::move(ranks), setup_.rank, *setup_.network, endpoint_), timeout, setup_,
      activity_, scratch_, plan_requests_);
  Group& group = *(groups_[id] = std::move(made));
  for (const auto& [rank, cause] : deaths_) group.on_death(rank, cause);
  if (const auto error = absent_.loss_of(id)) group.fail(error->code(), error->what());
  for (const EarlyFrame& early : absent_.claim(id))
    group.deliver(early.header, early.payload.get());
  return group;
}

void Engine::destroy_group(Group& group) {
  const GroupId id = group.members().id();
  group.before_destruction();
  absent_.note_destroyed(id, group.calls());
  std::erase_if(plan_requests_, [&](const auto& request) { return request->group == id; });
  recent_group_ = nullptr;
  groups_.erase(id);
}

Group* Engine::find_group(GroupId id) {
  if (recent_group_ != nullptr && recent_group_->members().id() == id) return recent_group_;
  const auto found = groups_.find(id);
  return found == groups_.end() ? nullptr : recent_group_ = found->second.get();
}

bool Engine::advance() {
  activity_.take_scheduled(advancing_);
  for (const GroupId id : advancing_) {
    if (Group* group = find_group(id)) group->advance();
  }
  return !advancing_.empty();
}

void Engine::tick(Millis elapsed) {
  endpoint_.tick(elapsed);
  // After this process was stopped, its peers get a moment to be heard before any call times out.
  elapsed = std::min(elapsed, 5 * endpoint_.timers().heartbeat);
  for (const auto& entry : groups_) entry.second->tick(elapsed);
  std::erase_if(expected_shrunk_,
                [this](const auto& entry) { return check_shrunk(entry.first, entry.second); });
}

// Returns whether there is nothing more to wait for.
bool Engine::check_shrunk(GroupId frames, GroupId result) {
  Group* group = find_group(result);
  if (group == nullptr || group->error()) return true;
  const std::vector<EarlyFrame> arrived = absent_.claim(frames);
  if (arrived.empty()) return false;
  if (fields_of<Shrunk>(arrived[0].header).result == result) return true;
  group->fail(
      ErrorCode::InvalidUsage,
      fmt::format("ranks {} and {} of the job shrank a communicator to different ranks; give "
                  "shrink the same list on every rank, or no list",
                  setup_.rank, int{arrived[0].header.source}));
  return true;
}

void Engine::fail_all(const std::string& message) {
  for (const auto& entry : groups_) entry.second->fail(ErrorCode::Internal, message);
}

std::unique_ptr<PlanRequest> Engine::take_plan_request() {
  if (plan_requests_.empty()) return nullptr;
  std::unique_ptr<PlanRequest> request = std::move(plan_requests_.front());
  plan_requests_.pop_front();
  return request;
}

void Engine::take_plan(const PlanRequest& solved) {
  if (Group* group = find_group(solved.group)) group->take_plan(solved);
}

channel::Place Engine::place(const FrameHeader& header) {
  const auto id = fields_of<GroupId>(header);
  Group* group = find_group(id);
  return {group == nullptr ? nullptr : group->place(header), id};
}

void Engine::deliver(const FrameHeader& header, const std::byte* payload) {
  Group* group = find_group(fields_of<GroupId>(header));
  if (group != nullptr) return group->deliver(header, payload);
  if (header.kind < kFirstRuntimeKind) return absent_.deliver(header, payload);
  if (setup_.on_runtime_frame) setup_.on_runtime_frame(header, payload);
}

void Engine::on_death(Rank rank, const std::string& cause) {
  deaths_.emplace(rank, cause);
  for (const auto& entry : groups_) entry.second->on_death(rank, cause);
}

}  // namespace meshccl::engine
