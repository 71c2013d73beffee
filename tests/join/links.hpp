// Drives a Connector and its links by hand, with no engine above them.
#pragma once

#include <cstring>
#include <map>
#include <thread>

#include "lib/join/job.hpp"
#include "lib/os/socket.hpp"

namespace meshccl::testing {

inline constexpr std::chrono::seconds kPatience{60};

/// Waits for `count` connections or failures.
inline std::vector<transport::Connection> await_connections(transport::Connector& connector,
                                                            std::size_t count) {
  std::vector<transport::Connection> all;
  for (const os::Deadline deadline = os::deadline_in(kPatience); !os::has_passed(deadline);) {
    for (transport::Connection& connection : connector.take()) all.push_back(std::move(connection));
    if (all.size() >= count) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return all;
}

/// Sends one frame on each lane of a link, and checks that the far end's belongs to the same link.
class Greeter final : public transport::LinkSink {
 public:
  static constexpr std::uint32_t kBytes = 20'000;  // Several packets of any MTU.

  Greeter(transport::Connection connection, Rank rank, Rank peer)
      : link_(std::move(connection.link)),
        mine_(payload(connection.id, rank)),
        theirs_(payload(connection.id, peer)) {}

  /// True once each end has the other's frames, so that either may close.
  bool step() {
    if (sent_ < 2 && link_->send(transport::kLanes[sent_], {.length = kBytes}, mine_.data()))
      ++sent_;
    for (const transport::Lane lane : transport::kLanes) link_->poll(lane, *this);
    if (received_ < 2 && link_->failed()) throw Error(ErrorCode::Remote, link_->failure());
    if (sent_ == 2 && received_ == 2 && link_->send(transport::Lane::Small, {}, mine_.data()))
      ++sent_;
    return link_->failed() || (sent_ == 3 && thanked_);
  }
  const transport::Link& link() const { return *link_; }

 private:
  static std::vector<std::byte> payload(LinkId id, Rank rank) {
    std::vector<std::byte> bytes(kBytes);
    for (std::size_t i = 0; i < kBytes; ++i) {
      bytes[i] = static_cast<std::byte>((id >> (i % 3 * 8)) + 7 * rank + i / 3);
    }
    return bytes;
  }
  std::byte* place(const transport::FrameHeader& /*header*/) override { return nullptr; }
  void deliver(transport::Lane /*lane*/, const transport::FrameHeader& header,
               const std::byte* data) override {
    thanked_ = thanked_ || header.length == 0;
    if (header.length == kBytes && std::memcmp(data, theirs_.data(), kBytes) == 0) ++received_;
  }

  std::unique_ptr<transport::Link> link_;
  std::vector<std::byte> mine_, theirs_;
  std::size_t sent_ = 0, received_ = 0;
  bool thanked_ = false;
};

/// Both ends dial every link at once, and greet each other over it. Throws on any failure.
inline std::map<LinkId, Greeter> greet_over(join::Job& job, const std::vector<LinkId>& ids) {
  std::map<LinkId, Greeter> greeters;
  const auto collect = [&] {
    for (transport::Connection& connection : job.connector->take()) {
      if (!connection.link) throw Error(ErrorCode::Remote, connection.error);
      const LinkId id = connection.id;
      const Rank peer = job.network->links[id].peer_of(job.rank);
      if (!greeters.try_emplace(id, std::move(connection), job.rank, peer).second) {
        throw Error(ErrorCode::Internal, "link " + std::to_string(id) + " connected twice");
      }
    }
  };
  for (const LinkId id : ids) job.connector->dial(id);
  for (const os::Deadline deadline = os::deadline_in(kPatience); !os::has_passed(deadline);) {
    collect();
    std::size_t done = 0;
    for (auto& entry : greeters) done += entry.second.step() ? 1 : 0;
    if (done == ids.size()) return greeters;
    std::this_thread::sleep_for(std::chrono::milliseconds(job.ranks_per_core));
  }
  throw Error(ErrorCode::Timeout, "not every link carried its greeting");
}

}  // namespace meshccl::testing
