// Feeds arbitrary frames to a rank that has calls of every kind in flight. Whatever they say, it
// must stay within its buffers; at worst its group fails.
#include <cstring>
#include <numeric>

#include "lib/engine/engine.hpp"
#include "tests/support/sim_link.hpp"
#include "topology/file.hpp"

namespace {

using namespace meshccl;
using testing::SimCable;

class FuzzConnector final : public transport::Connector {
 public:
  void dial(LinkId id) override {
    cables.push_back(std::make_shared<SimCable>(id + 1));
    ready_.push_back({id, std::make_unique<testing::SimLink>(cables.back(), 0)});
  }
  std::vector<transport::Connection> take() override { return std::exchange(ready_, {}); }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }

  std::vector<std::shared_ptr<SimCable>> cables;

 private:
  std::vector<transport::Connection> ready_;
};

void start_call(engine::Engine& engine, engine::Group& group, engine::Operation& call,
                Tiling tiling = {}) {
  group.submit(call);
  const auto request = engine.take_plan_request();
  if (!request) return;
  // Planning would take most of each run.
  static std::map<Collective, Choice> plans;
  Choice& choice = plans[call.arguments.collective];
  if (!choice.plan) {
    request->solve();
    choice = request->choice;
  }
  request->choice = {choice.plan, tiling};
  engine.take_plan(*request);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto network =
      std::make_shared<const Network>(build_network(load_topology("ring:3")));
  static std::vector<float> large(20'000);
  std::vector<float> small(6), gathered(18), tiled(40), received(4);
  FuzzConnector connector;
  engine::Engine engine({network, 0, {}, channel::Timers(channel::Millis{300}), {LogLevel::Error}},
                        connector);
  engine.endpoint().accept();
  engine::Group& group =
      engine.create_group(engine::Engine::kWorldId, {0, 1, 2}, channel::Millis{200});
  std::array<engine::Operation, 4> calls = {{{Call::all_gather(small, gathered), 0, 3},
                                             {Call::all_reduce(tiled, tiled), 0, 3},
                                             {Call::receive_at_most(received, 1), 0, 3},
                                             {Call::send(large, 2), 0, 3}}};
  start_call(engine, group, calls[0], {6, 1, true});
  start_call(engine, group, calls[1], {12, 2});
  start_call(engine, group, calls[2]);
  start_call(engine, group, calls[3]);

  // Each frame is a control byte, a header and a payload. The control bits repair the fields that
  // a fuzzer would never guess.
  std::array<std::uint32_t, 3> sequences{};
  while (size > sizeof(transport::FrameHeader)) {
    const std::uint8_t control = data[0];
    transport::FrameHeader header;
    std::memcpy(&header, data + 1, sizeof header);
    data += 1 + sizeof header;
    size -= 1 + sizeof header;
    header.length = std::min<std::size_t>(header.length % 128, size);
    header.channel %= 8;
    if ((control & 1) == 0) {
      header.kind %= 32;
      header.source = 1 + header.source % 2;
      header.destination = 0;
      header.channel = 0;
      header.sequence = sequences[header.source]++;
      std::memcpy(header.fields.data(), &engine::Engine::kWorldId, sizeof(engine::GroupId));
    }
    if ((control & 2) == 0) {
      auto fields = channel::fields_of<engine::Data>(header);
      const engine::Signature signature = calls[fields.call %= 2].signature;
      fields.signature = signature.bits;
      fields.count = signature.count;
      fields.tile %= 4;
      fields.step %= 16;
      header.fields = channel::make_header(fields).fields;
    }
    const auto* payload = reinterpret_cast<const std::byte*>(data);
    SimCable& cable = *connector.cables[control >> 2 & 1];
    cable.toward[0][control >> 3 & 1].push_back({header, {payload, payload + header.length}});
    data += header.length;
    size -= header.length;

    for (int i = 0; i < 3; ++i) engine.poll();
    cable.toward[1] = {};
    // With no routes in the answer, an accepted send takes the shortest path.
    if (const auto request = engine.take_plan_request();
        request && request->arguments.is_transfer()) {
      engine.take_plan(*request);
    }
    if ((control & 16) != 0) engine.tick(channel::Millis{6});
  }
  return 0;
}
