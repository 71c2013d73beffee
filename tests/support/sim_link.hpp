// A simulated link. Frames cross it after seeded delays, in parts, and sends are refused at random,
// so one thread can put the layers above through the orders of events that a network would.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "lib/transport/link.hpp"

namespace meshccl::testing {

/// What the two ends share. A test pulls the cable by changing `state`.
struct SimCable {
  enum class State { Up, Silent, Broken };
  struct Frame {
    transport::FrameHeader header;
    std::vector<std::byte> payload;
  };

  explicit SimCable(std::uint64_t seed) : random(static_cast<std::uint32_t>(seed)) {}
  bool chance(unsigned percent) { return percent > 0 && random() % 100 < percent; }

  State state = State::Up;
  /// If set, a frame of that payload waits until this lets it reach that side.
  std::function<bool(int side, std::size_t bytes)> lets_through;
  unsigned delay_percent = 30;  ///< How often a send is refused, or a frame not yet there.
  bool lossless = false;
  std::uint64_t frames = 0;                                ///< Sent so far, either way.
  std::array<std::array<std::deque<Frame>, 2>, 2> toward;  ///< By side, then by lane.
  std::array<bool, 2> closed{};
  std::minstd_rand random;
};

class SimLink final : public transport::Link {
 public:
  SimLink(std::shared_ptr<SimCable> cable, int side)
      : transport::Link({"sim", false, cable->lossless}), cable_(std::move(cable)), side_(side) {}
  ~SimLink() override { cable_->closed[side_] = true; }

  bool send(transport::Lane lane, const transport::FrameHeader& header,
            const std::byte* payload) override {
    auto& queue = cable_->toward[1 - side_][static_cast<int>(lane)];
    if (failed() || queue.size() >= kFramesInFlight || cable_->chance(cable_->delay_percent)) {
      return false;
    }
    queue.push_back({header, {payload, payload + header.length}});
    ++cable_->frames;
    return true;
  }

  bool poll(transport::Lane lane, transport::LinkSink& sink) override {
    auto& lanes = cable_->toward[side_];
    auto& queue = lanes[static_cast<int>(lane)];
    if (cable_->state == SimCable::State::Broken) fail("the cable was pulled");
    if (failed() || cable_->state == SimCable::State::Silent) return false;
    if (cable_->closed[1 - side_] && lanes[0].empty() && lanes[1].empty()) {
      fail("the peer closed the link");
    }
    if (lane == transport::Lane::Bulk) place_ahead(queue, sink);
    if (queue.empty() || cable_->chance(cable_->delay_percent)) return false;
    if (cable_->lets_through && !cable_->lets_through(side_, queue.front().header.length)) {
      return false;
    }

    const SimCable::Frame frame = std::move(queue.front());
    queue.pop_front();
    Landing landing;
    if (lane == transport::Lane::Bulk && !landings_.empty()) {
      landing = landings_.front();
      landings_.pop_front();
    }
    if (landing.revoked) return true;
    if (landing.at != nullptr) std::memcpy(landing.at, frame.payload.data(), frame.header.length);
    sink.deliver(lane, frame.header, landing.at != nullptr ? landing.at : frame.payload.data());
    return true;
  }

  void revoke() override {
    for (Landing& landing : landings_) landing.revoked |= landing.at != nullptr;
  }
  int descriptor(transport::Lane) const override { return -1; }
  bool arm() override { return false; }

 private:
  static constexpr std::size_t kFramesInFlight = 8;

  struct Landing {
    std::byte* at = nullptr;
    bool revoked = false;
  };

  // As an RDMA link does, it asks for places several frames ahead, and dirties them early.
  void place_ahead(const std::deque<SimCable::Frame>& queue, transport::LinkSink& sink) {
    while (landings_.size() < queue.size() && !cable_->chance(cable_->delay_percent)) {
      const transport::FrameHeader& header = queue[landings_.size()].header;
      std::byte* at = header.length > 0 ? sink.place(header) : nullptr;
      if (at != nullptr) std::memset(at, 0xa5, header.length / 2);
      landings_.push_back({at});
    }
  }

  std::shared_ptr<SimCable> cable_;
  int side_;
  std::deque<Landing> landings_;
};

}  // namespace meshccl::testing
