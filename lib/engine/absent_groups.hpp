// Deals with frames for groups that do not exist on this rank. Members make a group at different
// times and wait for nobody, so its frames can arrive before it is made, or after it is destroyed.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <unordered_map>

#include "lib/channel/endpoint.hpp"
#include "lib/engine/frames.hpp"

namespace meshccl::engine {

class AbsentGroups {
 public:
  /// A group's sends can weigh 20 MiB, and its eager calls 8, before its members wait for this
  /// rank. Past the limit, the group whose frames have waited longest is given up, and fails
  /// everywhere.
  static constexpr std::size_t kMaxKeptBytes = 32 << 20;

  AbsentGroups(channel::Endpoint& endpoint, Rank self) : endpoint_(endpoint), self_(self) {}

  void deliver(const FrameHeader& header, const std::byte* payload);
  /// Hands over the frames of a group that is being made.
  std::vector<EarlyFrame> claim(GroupId group);
  /// Gives the error of a group whose frames were dropped.
  std::optional<Error> loss_of(GroupId group) const;
  /// `calls` is the number of collective calls that this rank made in it.
  void note_destroyed(GroupId group, std::uint64_t calls);
  std::size_t kept_bytes() const { return kept_bytes_; }

 private:
  struct Backlog {
    GroupId group;
    std::vector<EarlyFrame> frames = {};
    std::size_t bytes = 0;
  };

  void keep(GroupId group, const FrameHeader& header, const std::byte* payload);
  void give_up(GroupId group);
  Error given_up() const;

  channel::Endpoint& endpoint_;
  const Rank self_;
  std::list<Backlog> backlogs_;  ///< The oldest is first.
  std::unordered_map<GroupId, std::list<Backlog>::iterator> backlog_of_;
  std::size_t kept_bytes_ = 0;
  /// The latest groups to end, each with its number of calls, or kNoCall if it was given up.
  std::unordered_map<GroupId, std::uint64_t> ended_;
  std::deque<GroupId> ended_in_order_;
};

}  // namespace meshccl::engine
