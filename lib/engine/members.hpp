// Who is in a group, and how to reach them. A member is an index into the group's list of ranks.
#pragma once

#include "lib/channel/endpoint.hpp"
#include "lib/engine/frames.hpp"

namespace meshccl::engine {

class Members {
 public:
  Members(GroupId id, std::vector<Rank> ranks, Rank self, const Network& network,
          channel::Endpoint& endpoint);

  GroupId id() const { return id_; }
  int self() const { return self_; }
  int size() const { return size_; }
  const std::vector<Rank>& ranks() const { return ranks_; }
  /// Gives -1 for a rank that is not in the group.
  int member_of(Rank rank) const { return member_of_[rank]; }
  const Network& network() const { return network_; }
  channel::Endpoint& endpoint() const { return endpoint_; }

  /// Sends a frame to another member. Frames sent this way arrive in order.
  template <channel::FrameFields Fields>
  void send(int member, const Fields& fields, std::span<const std::byte> payload = {}) {
    FrameHeader header = channel::make_header(fields, payload.size());
    endpoint_.send(channel_to(member), header, payload.data());
  }
  template <channel::FrameFields Fields>
  void send_to_others(const Fields& fields, std::span<const std::byte> payload = {}) {
    for (int member = 0; member < size_; ++member) {
      if (member != self_) send(member, fields, payload);
    }
  }

  /// Names the member and its host, for an error.
  std::string name(int member) const;
  /// Throws the error for a frame from that member that no call here can take.
  [[noreturn]] void refuse_frame(int member) const;

 private:
  channel::Channel& channel_to(int member);

  const GroupId id_;
  const std::vector<Rank> ranks_;
  const Network& network_;
  channel::Endpoint& endpoint_;
  std::vector<int> member_of_;
  int self_ = 0, size_;
  std::vector<channel::Channel*> channels_;  ///< Each is looked up on first use.
};

}  // namespace meshccl::engine
