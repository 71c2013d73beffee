#include "perf/rig/live_job.hpp"

#include "lib/reduce/reduce.hpp"
#include "lib/transport/queue/queue_link.hpp"
#include "topology/file.hpp"

namespace meshccl::rig {

LiveJob::LiveJob(const std::string& wiring, const CostModel& costs, int links) {
  const auto network = std::make_shared<const Network>(build_network(load_topology(wiring)));
  for (Rank rank = 0; rank < network->ranks(); ++rank) {
    ranks_.emplace_back(network, rank, costs);
    links = std::max(links, static_cast<int>(network->links_of[rank].size()));
  }
  const transport::QueueTerms terms = transport::propose_terms(links, false, true);
  for (LinkId id = 0; id < network->links.size(); ++id) {
    auto& ends = cables_.emplace_back();
    for (const int side : {0, 1}) {
      RigRank& rank = ranks_[network->links[id].ranks[side]];
      auto queues = std::make_unique<MemoryQueues>();
      ends[side] = queues.get();
      rank.connect(id,
                   make_queue_link("rig", terms, {rank.pins, transport::QueueLayout(terms).bytes},
                                   std::move(queues)));
    }
  }
}

// A link that still worked would wait for its last words to be carried.
LiveJob::~LiveJob() {
  for (const auto& ends : cables_) {
    for (MemoryQueues* queues : ends) queues->break_off("the job is over");
  }
}

void LiveJob::register_memory(Rank rank, void* data, std::size_t bytes) {
  registrations_.push_back(ranks_[rank].register_memory(data, bytes));
  ranks_[rank].engine.scratch().start_registering();
}

static Cost traffic_of(RigRank& rank) {
  Cost cost;
  for (const channel::LinkEnd& end : rank.engine.endpoint().links()) {
    cost.sent += end.counters.bytes_sent;
    cost.received += end.counters.bytes_received;
    cost.frames_relayed += end.counters.frames_relayed;
  }
  return cost;
}

template <class Work>
static void charge(Cost& cost, const Work& work) {
  const std::uint64_t copied = os::copied_bytes, reduced = reduce::reduced_bytes();
  const auto start = std::chrono::steady_clock::now();
  work();
  cost.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  cost.copied += os::copied_bytes - copied;
  cost.reduced += reduce::reduced_bytes() - reduced;
}

// A turn ends with a look that finds nothing, which is charged too.
bool LiveJob::take_turn(RigRank& rank, Cost& cost) {
  bool moved = false;
  charge(cost, [&] {
    moved = rank.engine.endpoint().poll(true);
    while (rank.engine.poll()) moved = true;
    moved |= rank.plan();
  });
  for (const auto& [a, b] : cables_) {
    moved |= a->carry_to(*b);
    moved |= b->carry_to(*a);
  }
  return moved;
}

std::vector<Cost> LiveJob::run(const std::vector<Call>& calls) {
  std::vector<Cost> costs(size()), before;
  std::deque<engine::Operation> operations;
  for (Rank at = 0; at < size(); ++at) {
    before.push_back(traffic_of(ranks_[at]));
    engine::Operation& operation = operations.emplace_back(calls[at], at, size());
    charge(costs[at], [&] { ranks_[at].world->submit(operation); });
  }
  for (bool moved = true; std::exchange(moved, false);) {
    for (Rank at = 0; at < size(); ++at) moved |= take_turn(ranks_[at], costs[at]);
  }
  for (Rank at = 0; at < size(); ++at) {
    if (!operations[at].done()) ranks_[at].engine.fail_all("the job stands still");
    const Cost after = traffic_of(ranks_[at]);
    costs[at].sent = after.sent - before[at].sent;
    costs[at].received = after.received - before[at].received;
    costs[at].frames_relayed = after.frames_relayed - before[at].frames_relayed;
  }
  for (const engine::Operation& operation : operations) {
    if (operation.error) throw Error(*operation.error);
  }
  return costs;
}

}  // namespace meshccl::rig
