#include "lib/engine/absent_groups.hpp"

#include <fmt/format.h>

#include <set>

namespace meshccl::engine {
namespace {

// Frames for a group that has ended stop coming within moments, so only the latest are remembered.
constexpr std::size_t kRememberedGroups = 4096;
}  // namespace

void AbsentGroups::deliver(const FrameHeader& header, const std::byte* payload) {
  const auto group = fields_of<GroupId>(header);
  const auto ended = ended_.find(group);
  if (header.kind == Proposal::kKind) return endpoint_.send_to(header.source, Vote{group, kNoCall});
  if (ended == ended_.end()) {
    if (header.kind != Query::kKind && header.kind != Decision::kKind) keep(group, header, payload);
  } else if (header.kind == Query::kKind) {
    endpoint_.send_to(header.source,
                      Answer{group, ended->second == kNoCall ? 0 : ended->second, 1});
  }
}

void AbsentGroups::keep(GroupId group, const FrameHeader& header, const std::byte* payload) {
  const auto [entry, is_new] = backlog_of_.try_emplace(group);
  if (is_new) entry->second = backlogs_.insert(backlogs_.end(), Backlog{group});
  const std::size_t bytes = header.length + kKeptFrameOverhead;
  entry->second->frames.push_back({header, endpoint_.pool().copy(payload, header.length)});
  entry->second->bytes += bytes;
  kept_bytes_ += bytes;
  while (kept_bytes_ > kMaxKeptBytes) give_up(backlogs_.front().group);
}

void AbsentGroups::give_up(GroupId group) {
  std::set<Rank> senders;
  for (const EarlyFrame& frame : claim(group)) senders.insert(frame.header.source);
  for (const Rank rank : senders) {
    endpoint_.send_to(rank, Failure{group, std::int32_t(ErrorCode::InvalidUsage), Failure::kPassOn},
                      given_up().what());
  }
  note_destroyed(group, kNoCall);
}

Error AbsentGroups::given_up() const {
  return {ErrorCode::InvalidUsage,
          fmt::format("rank {} of the job was sent more than the limit of {} MiB for communicators "
                      "that it had not made, and dropped this one's data; make each communicator "
                      "on all its ranks before using it",
                      self_, kMaxKeptBytes >> 20)};
}

std::optional<Error> AbsentGroups::loss_of(GroupId group) const {
  const auto ended = ended_.find(group);
  if (ended == ended_.end() || ended->second != kNoCall) return std::nullopt;
  return given_up();
}

std::vector<EarlyFrame> AbsentGroups::claim(GroupId group) {
  const auto entry = backlog_of_.extract(group);
  if (entry.empty()) return {};
  std::vector<EarlyFrame> frames = std::move(entry.mapped()->frames);
  kept_bytes_ -= entry.mapped()->bytes;
  backlogs_.erase(entry.mapped());
  return frames;
}

void AbsentGroups::note_destroyed(GroupId group, std::uint64_t calls) {
  if (ended_.insert_or_assign(group, calls).second) ended_in_order_.push_back(group);
  if (ended_in_order_.size() <= kRememberedGroups) return;
  ended_.erase(ended_in_order_.front());
  ended_in_order_.pop_front();
}

}  // namespace meshccl::engine
