// One rank's engine on links that the rig has made.
#pragma once

#include <numeric>

#include "lib/engine/engine.hpp"
#include "perf/rig/memory_card.hpp"

namespace meshccl::rig {

class RigRank final : public transport::Connector {
 public:
  RigRank(const std::shared_ptr<const Network>& network, Rank rank, const CostModel& costs)
      : engine({network, rank, {.costs = costs}}, *this) {
    registry_->attach(pins);
    std::vector<Rank> all(network->ranks());
    std::iota(all.begin(), all.end(), 0);
    world = &engine.create_group(engine::Engine::kWorldId, all, {});
  }

  void connect(LinkId id, std::unique_ptr<transport::Link> link) {
    ready_.push_back({id, std::move(link)});
    engine.endpoint().accept();
  }
  /// Makes the plan that the engine asks for, if any, and keeps it in `choice`.
  bool plan() {
    const auto request = engine.take_plan_request();
    if (!request) return false;
    request->solve();
    choice = request->choice;
    engine.take_plan(*request);
    return true;
  }

  void dial(LinkId /*id*/) override {}
  std::vector<transport::Connection> take() override { return std::exchange(ready_, {}); }
  void on_ready(std::function<void()> /*notify*/) override {}
  std::shared_ptr<void> register_memory(void* data, std::size_t bytes) override {
    return registry_->add(data, bytes);
  }

  const std::shared_ptr<MemoryPins> pins = std::make_shared<MemoryPins>();
  engine::Engine engine;
  engine::Group* world = nullptr;
  Choice choice;

 private:
  std::shared_ptr<transport::MemoryRegistry> registry_ =
      std::make_shared<transport::MemoryRegistry>();
  std::vector<transport::Connection> ready_;
};

}  // namespace meshccl::rig
