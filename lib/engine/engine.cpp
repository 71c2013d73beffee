#include "lib/engine/engine.hpp"

#include <algorithm>

#include "algorithms/names.hpp"

namespace meshccl::engine {
namespace {

// Frames for a destroyed group stop coming within moments, so only the latest are remembered.
constexpr std::size_t kRememberedGroups = 4096;

}  // namespace

Engine::Engine(EngineSetup setup, transport::Connector& connector)
    : setup_(std::move(setup)),
      scratch_(connector, setup_.log),
      mesh_(*setup_.network, setup_.rank, connector, *this, setup_.timers, setup_.log) {}

Group& Engine::create_group(std::uint64_t id, std::vector<Rank> members, channel::Millis timeout) {
  Group& group = *(groups_[id] = std::make_unique<Group>(*this, id, std::move(members), timeout));
  for (const auto& [rank, cause] : deaths_) group.on_death(rank, cause);
  std::erase_if(orphans_, [&](const EarlyFrame& early) {
    if (early.header.stream != id) return false;
    group.deliver(early.header, early.payload.get());
    return true;
  });
  return group;
}

void Engine::destroy_group(Group& group) {
  group.close();
  if (destroyed_.size() == kRememberedGroups) destroyed_.pop_back();
  destroyed_.emplace_front(group.id(), group.calls());
  recent_group_ = nullptr;
  groups_.erase(destroyed_.front().first);
}

Group* Engine::find_group(std::uint64_t id) {
  if (recent_group_ != nullptr && recent_group_->id() == id) return recent_group_;
  const auto found = groups_.find(id);
  return found == groups_.end() ? nullptr : recent_group_ = found->second.get();
}

template <class Kind>
Kind& Engine::take(Pool<Kind>& pool, Group& group, const Arguments& arguments) {
  if (pool.spare.empty()) {
    pool.spare.push_back(pool.all.emplace_back(std::make_unique<Kind>(*this)).get());
  }
  Kind& operation = *pool.spare.back();
  pool.spare.pop_back();
  operation.arguments = arguments;
  operation.group = &group;
  operation.timeout = group.timeout;
  operation.started = false;
  operation.received = 0;
  operation.moved();
  return operation;
}

CollectiveOperation& Engine::new_collective(Group& group, const Arguments& arguments) {
  return take(collectives_, group, arguments);
}

Transfer& Engine::new_transfer(Group& group, const Arguments& arguments) {
  return take(transfers_, group, arguments);
}

void Engine::release(Operation& operation) {
  operation.error.reset();
  if (operation.arguments.is_transfer()) {
    transfers_.spare.push_back(static_cast<Transfer*>(&operation));
  } else {
    collectives_.spare.push_back(static_cast<CollectiveOperation*>(&operation));
  }
}

void Engine::note_submitted(Operation& operation) {
  ++in_flight_;
  bulk_in_flight_ += operation.bulk ? 1 : 0;
  if (setup_.trace != nullptr) operation.began_ns = Trace::now_ns();
}

void Engine::note_done(Operation& operation) {
  --in_flight_;
  bulk_in_flight_ -= operation.bulk ? 1 : 0;
  ++changes_;
  if (std::exchange(operation.scheduled, false)) {
    std::erase(scheduled_, &operation);
    std::replace(advancing_.begin(), advancing_.end(), &operation,
                 static_cast<Operation*>(nullptr));
  }
  if (setup_.trace != nullptr) {
    setup_.trace->span(std::string(name_of(operation.arguments.collective)), operation.describe(),
                       operation.began_ns);
  }
}

bool Engine::advance() {
  if (scheduled_.empty()) return false;
  advancing_.swap(scheduled_);
  for (Operation*& entry : advancing_) {
    if (Operation* operation = std::exchange(entry, nullptr)) {
      operation->scheduled = false;
      operation->advance();
    }
  }
  advancing_.clear();
  return true;
}

void Engine::tick(channel::Millis elapsed) {
  mesh_.tick(elapsed);
  // After this process was stopped, its peers get a moment to be heard before any call times out.
  elapsed = std::min(elapsed, 5 * mesh_.timers().heartbeat);
  for (const auto& entry : groups_) entry.second->tick(elapsed);
}

void Engine::fail_all(const std::string& message) {
  for (const auto& entry : groups_) entry.second->fail(ErrorCode::Internal, message);
  advancing_.clear();
}

channel::Place Engine::place(const transport::FrameHeader& header) {
  Group* group = find_group(header.stream);
  return {group == nullptr ? nullptr : group->place(header), header.stream};
}

void Engine::deliver(const transport::FrameHeader& header, const std::byte* payload) {
  if (Group* group = find_group(header.stream)) return group->deliver(header, payload);
  deliver_without_group(header, payload);
}

void Engine::deliver_without_group(const transport::FrameHeader& header, const std::byte* payload) {
  const auto past = std::find_if(destroyed_.begin(), destroyed_.end(),
                                 [&](const auto& group) { return group.first == header.stream; });
  const FrameKind kind = kind_of(header);
  if (kind != FrameKind::Query && kind != FrameKind::Prepare) {
    if (past == destroyed_.end() && kind != FrameKind::Commit) {
      orphans_.push_back({header, mesh_.pool().copy(payload, header.length)});
    }
    return;
  }
  // A Ready with no tile declines the proposal.
  transport::FrameHeader reply =
      make_header(kind == FrameKind::Query ? FrameKind::Answer : FrameKind::Ready);
  reply.stream = header.stream;
  reply.operation = header.operation;
  if (kind == FrameKind::Query) {
    Presence presence = Presence::NotYet;
    if (past != destroyed_.end()) {
      const bool made =
          channel::precedes(header.operation, static_cast<std::uint32_t>(past->second));
      presence = made ? Presence::Arrived : Presence::Never;
    }
    reply.tile = static_cast<std::uint32_t>(presence);
  }
  mesh_.send(mesh_.channel(header.source, transport::Lane::Small), reply);
}

void Engine::on_death(Rank rank, const std::string& cause) {
  deaths_.emplace(rank, cause);
  for (const auto& entry : groups_) entry.second->on_death(rank, cause);
}

}  // namespace meshccl::engine
