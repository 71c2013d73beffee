#include "perf/rig/replayed_peers.hpp"

#include "topology/file.hpp"

namespace meshccl::rig {

using transport::FrameHeader;
using transport::Lane;

class ReplayedPeers::Link final : public transport::Link {
 public:
  explicit Link(ReplayedPeers& peers) : transport::Link({"replay"}), peers_(peers) {}

  bool send(Lane lane, const FrameHeader& header, const std::byte* /*payload*/) override {
    peers_.hear(header, lane);
    return true;
  }
  bool poll(Lane lane, transport::LinkSink& sink) override {
    constexpr int kWindow = 8;
    Frames& frames = peers_.arriving_[lane_index(lane)];
    const bool any = !frames.empty();
    for (int left = kWindow; left > 0 && !frames.empty(); --left) {
      const FrameHeader header = frames.front();
      frames.pop_front();
      sink.deliver(lane, header, lane == Lane::Bulk ? sink.place(header) : nullptr);
    }
    return any;
  }
  bool copies_bulk() const override { return false; }
  int descriptor(Lane /*lane*/) const override { return -1; }

 private:
  ReplayedPeers& peers_;
};

ReplayedPeers::ReplayedPeers(const std::string& wiring, const CostModel& costs)
    : network_(std::make_shared<const Network>(build_network(load_topology(wiring)))),
      rank_(network_, 0, costs) {
  for (const LinkId id : network_->links_of[0]) rank_.connect(id, std::make_unique<Link>(*this));
}

void ReplayedPeers::run(const Call& call) {
  engine::Operation operation(call, 0, network_->ranks());
  call_ = &operation.arguments;
  played_.clear();
  rank_.world->submit(operation);
  rank_.plan();
  while (!operation.done()) {
    if (!rank_.engine.poll()) rank_.engine.fail_all("the replay stands still");
  }
  if (operation.error) throw Error(*operation.error);
}

void ReplayedPeers::say(Rank peer, Lane lane, FrameHeader header) {
  header.source = static_cast<std::uint8_t>(peer);
  if (header.kind >= channel::kFirstChannelKind) {
    header.channel = static_cast<std::uint16_t>(lane);
    header.sequence = sequences_[{peer, lane}]++;
  }
  arriving_[lane_index(lane)].push_back(header);
}

void ReplayedPeers::hear(const FrameHeader& header, Lane lane) {
  if (header.kind < channel::kFirstChannelKind) return;
  if (lane == Lane::Small || (header.flags & channel::kAckNow) != 0) {
    FrameHeader ack = channel::make_header(channel::Acks{});
    ack.flags = channel::kHasAck;
    ack.ack_channel = header.channel;
    ack.ack = header.sequence + 1;
    say(header.destination, Lane::Small, ack);
  }
  if (header.kind != engine::Grant::kKind) return;
  const auto grant = channel::fields_of<engine::Grant>(header);
  if (played_.empty()) {
    engine::Grant everything = grant;
    everything.tiles = UINT32_MAX;
    for (Rank peer = 1; peer < network_->ranks(); ++peer) {
      say(peer, Lane::Small, channel::make_header(everything));
    }
  }
  play_tiles(header.destination, grant);
}

void ReplayedPeers::play_tiles(Rank peer, const engine::Grant& grant) {
  const std::vector<Step>& steps = rank_.choice.plan->programs[0].steps;
  const std::uint64_t each = rank_.choice.tiling.tile_elements, units = rank_.choice.plan->units;
  for (std::uint64_t& tile = played_[peer]; tile < grant.tiles && tile * each < call_->count;
       ++tile) {
    const std::uint64_t length = std::min(each, call_->count - tile * each);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      const Chunk& chunk = steps[step].chunk;
      const std::uint64_t count = length * chunk.end / units - length * chunk.begin / units;
      if (steps[step].kind != Step::Kind::Receive || steps[step].peer != peer) continue;
      if (count == 0 && (tile > 0 || chunk.begin > 0)) continue;
      const engine::Data data{grant.group, grant.signature, grant.count,
                              step,        grant.call,      static_cast<std::uint32_t>(tile)};
      say(peer, Lane::Bulk, channel::make_header(data, count * size_of(call_->type)));
    }
  }
}

}  // namespace meshccl::rig
