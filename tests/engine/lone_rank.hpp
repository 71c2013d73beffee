// One rank with no Engine and no Group, on which a test builds a single part of the engine. The
// test plays all the other ranks: it reads what the part sends, and hands it their frames.
#pragma once

#include <numeric>

#include "lib/engine/members.hpp"
#include "tests/support/sim_link.hpp"
#include "topology/file.hpp"

namespace meshccl::testing {

class LoneRank final : public transport::Connector, private channel::FrameHandler {
 public:
  static constexpr engine::GroupId kGroup = 77;

  /// Lossless links return a lent payload at once, with no acknowledgement.
  explicit LoneRank(const std::string& shape, Rank self = 0, bool lossless = true)
      : network(std::make_shared<const Network>(build_network(load_topology(shape)))),
        endpoint(*network, self, *this, *this, channel::Timers(), {LogLevel::Error}),
        members(kGroup, all_ranks(), self, *network, endpoint) {
    for (const LinkId link : network->links_of[self]) {
      auto& cable = cables[link] = std::make_shared<SimCable>(1);
      cable->delay_percent = 0;
      cable->lossless = lossless;
      ready_.push_back({link, std::make_unique<SimLink>(cable, 0)});
    }
    endpoint.accept();
  }

  /// Takes the frames of one kind that have been sent so far, each with its destination.
  template <class Fields>
  std::vector<std::pair<Rank, Fields>> sent() {
    do {
      for (const auto& entry : cables) {
        for (auto& lane : entry.second->toward[1]) {
          for (; !lane.empty(); lane.pop_front()) sent_.push_back(lane.front().header);
        }
      }
    } while (endpoint.poll(true));
    std::vector<std::pair<Rank, Fields>> frames;
    std::erase_if(sent_, [&](const transport::FrameHeader& header) {
      if (header.kind != Fields::kKind) return false;
      frames.emplace_back(header.destination, channel::fields_of<Fields>(header));
      return true;
    });
    return frames;
  }

  void dial(LinkId) override {}
  std::vector<transport::Connection> take() override { return std::exchange(ready_, {}); }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }

  std::map<LinkId, std::shared_ptr<SimCable>> cables;
  const std::shared_ptr<const Network> network;
  channel::Endpoint endpoint;
  engine::Members members;

 private:
  std::vector<Rank> all_ranks() const {
    std::vector<Rank> ranks(network->ranks());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }
  channel::Place place(const transport::FrameHeader&) override { return {}; }
  void deliver(const transport::FrameHeader&, const std::byte*) override {}
  void on_death(Rank, const std::string&) override {}

  std::vector<transport::Connection> ready_;
  std::vector<transport::FrameHeader> sent_;
};

}  // namespace meshccl::testing
