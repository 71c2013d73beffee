// The engine alone: all ranks in one thread, on links that are queues in memory. The links are not
// marked lossless, so the figures include the sequence numbers, copies and acknowledgements that
// failover needs.
#include <benchmark/benchmark.h>

#include <cstring>
#include <numeric>
#include <optional>

#include "lib/engine/engine.hpp"
#include "topology/file.hpp"

namespace meshccl {
namespace {

/// Bulk payloads are passed by address and copied once, as a network card would move them.
struct MemoryLane {
  struct Slot {
    transport::FrameHeader header;
    const std::byte* payload = nullptr;
    std::vector<std::byte> copy;
  };
  std::array<Slot, 8> slots;
  unsigned written = 0, read = 0;
};
using MemoryCable = std::array<std::array<MemoryLane, 2>, 2>;

class MemoryLink final : public transport::Link {
 public:
  MemoryLink(MemoryCable& cable, int side)
      : transport::Link({"memory"}), in_(cable[side]), out_(cable[1 - side]) {}

  bool send(transport::Lane lane, const transport::FrameHeader& header,
            const std::byte* payload) override {
    MemoryLane& queue = out_[static_cast<int>(lane)];
    if (queue.written - queue.read == queue.slots.size()) return false;
    MemoryLane::Slot& slot = queue.slots[queue.written++ % queue.slots.size()];
    slot.header = header;
    slot.payload = payload;
    if (lane == transport::Lane::Small) {
      slot.copy.assign(payload, payload + header.length);
      slot.payload = slot.copy.data();
    }
    return true;
  }

  bool poll(transport::Lane lane, transport::LinkSink& sink) override {
    MemoryLane& queue = in_[static_cast<int>(lane)];
    if (queue.read == queue.written) return false;
    const MemoryLane::Slot& slot = queue.slots[queue.read % queue.slots.size()];
    std::byte* place = lane == transport::Lane::Bulk ? sink.place(slot.header) : nullptr;
    if (place != nullptr) std::memcpy(place, slot.payload, slot.header.length);
    sink.deliver(lane, slot.header, place != nullptr ? place : slot.payload);
    ++queue.read;
    return true;
  }

  int descriptor(transport::Lane) const override { return -1; }

 private:
  std::array<MemoryLane, 2>&in_, &out_;
};

struct MemoryConnector final : transport::Connector {
  void dial(LinkId) override {}
  std::vector<transport::Connection> take() override { return std::exchange(ready, {}); }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }
  std::vector<transport::Connection> ready;
};

class MemoryJob {
 public:
  MemoryJob(int ranks, std::size_t count)
      : network_(std::make_shared<const Network>(
            build_network(load_topology("mesh:" + std::to_string(ranks) + "@200G")))),
        cables_(network_->links.size()),
        members_(ranks) {
    std::vector<Rank> all(ranks);
    std::iota(all.begin(), all.end(), 0);
    for (const Rank rank : all) {
      Member& member = members_[rank];
      for (const LinkId id : network_->links_of[rank]) {
        member.connector.ready.push_back(
            {id, std::make_unique<MemoryLink>(cables_[id], network_->links[id].side_of(rank))});
      }
      member.engine =
          std::make_unique<engine::Engine>(engine::EngineSetup{network_, rank}, member.connector);
      member.engine->endpoint().accept();
      member.group = &member.engine->create_group(engine::Engine::kWorldId, all, {});
      member.input.assign(count, float(rank + 1));
      member.output.resize(count);
      member.call = Call::all_reduce(member.input, member.output);
    }
    for (Member& member : members_) {
      member.group->submit(member.operation.emplace(member.call, member.group->rank(), ranks));
      const auto request = member.engine->take_plan_request();
      request->solve();
      member.engine->take_plan(*request);
    }
    finish();
  }

  // It is not inlined, so that callgrind can count it alone. As in the runtime's Context, only an
  // asynchronous call has its Operation on the heap.
  [[gnu::noinline]] void all_reduce(bool blocking) {
    for (Member& member : members_) {
      engine::Group& group = *member.group;
      if (blocking) {
        group.submit(member.operation.emplace(member.call, group.rank(), group.size()));
      } else {
        member.request =
            std::make_unique<engine::Operation>(member.call, group.rank(), group.size());
        group.submit(*member.request);
      }
    }
    finish();
  }

  void finish() {
    for (bool done = false; !done;) {
      done = true;
      for (Member& member : members_) {
        member.engine->poll();
        done &= member.group->is_idle();
      }
    }
  }

  bool is_right() const {
    const auto ranks = float(members_.size());
    return members_.back().output.back() == ranks * (ranks + 1) / 2;
  }

 private:
  struct Member {
    MemoryConnector connector;
    std::unique_ptr<engine::Engine> engine;
    engine::Group* group = nullptr;
    std::optional<engine::Operation> operation;
    std::unique_ptr<engine::Operation> request;
    std::vector<float> input, output;
    Call call;
  };

  std::shared_ptr<const Network> network_;
  std::vector<MemoryCable> cables_;
  std::vector<Member> members_;
};

// One core does every rank's work, so the rate that it reports is the bus bandwidth per core.
void engine_allreduce(benchmark::State& state, bool blocking) {
  const auto ranks = static_cast<int>(state.range(0));
  const std::int64_t bytes = state.range(1);
  MemoryJob job(ranks, bytes / sizeof(float));
  job.all_reduce(blocking);
  for ([[maybe_unused]] auto _ : state) job.all_reduce(blocking);
  if (!job.is_right()) state.SkipWithError("wrong result");
  state.SetBytesProcessed(state.iterations() * bytes * 2 * (ranks - 1));
}
BENCHMARK_CAPTURE(engine_allreduce, asynchronous, false)
    ->ArgNames({"ranks", "bytes"})
    ->Args({2, 8});
BENCHMARK_CAPTURE(engine_allreduce, blocking, true)
    ->ArgNames({"ranks", "bytes"})
    ->ArgsProduct({{2, 4}, {8, 8 << 10, 48 << 10, 1 << 20, 64 << 20}});

void plain_memcpy(benchmark::State& state) {
  const std::vector<std::byte> from(state.range(0), std::byte{1});
  std::vector<std::byte> to(from.size());
  for ([[maybe_unused]] auto _ : state) {
    std::memcpy(to.data(), from.data(), from.size());
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(plain_memcpy)->ArgName("bytes")->Arg(64 << 20);

}  // namespace
}  // namespace meshccl
