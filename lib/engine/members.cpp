#include "lib/engine/members.hpp"

#include <fmt/format.h>

namespace meshccl::engine {

Members::Members(GroupId id, std::vector<Rank> ranks, Rank self, const Network& network,
                 channel::Endpoint& endpoint)
    : id_(id),
      ranks_(std::move(ranks)),
      network_(network),
      endpoint_(endpoint),
      member_of_(network.ranks(), -1),
      size_(static_cast<int>(ranks_.size())),
      channels_(size_) {
  for (int member = 0; member < size_; ++member) member_of_[ranks_[member]] = member;
  self_ = member_of_[self];
}

channel::Channel& Members::channel_to(int member) {
  channel::Channel*& known = channels_[member];
  if (known == nullptr) known = &endpoint_.channel(ranks_[member], transport::Lane::Small);
  return *known;
}

std::string Members::name(int member) const {
  const Rank rank = ranks_[member];
  const std::string& host = network_.host_of[rank];
  if (rank == member) return fmt::format("rank {} on {}", member, host);
  return fmt::format("rank {} (rank {} of the job) on {}", member, rank, host);
}

void Members::refuse_frame(int member) const {
  throw Error(
      ErrorCode::InvalidUsage,
      fmt::format("{} sent data that fits no call on rank {}; make every rank call the same "
                  "collectives in the same order",
                  name(member), self_));
}

}  // namespace meshccl::engine
