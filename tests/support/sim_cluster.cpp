#include "tests/support/sim_cluster.hpp"

#include <algorithm>
#include <numeric>

#include "topology/disjoint_sets.hpp"
#include "topology/file.hpp"

namespace meshccl::testing {
namespace {

// Time passes when nothing has moved for this many rounds, and slowly while something does.
constexpr int kIdleRoundsPerTick = 4;
constexpr int kBusyRoundsPerTick = 200;

void add_management_network(Topology& topology) {
  const auto hub = static_cast<int>(topology.nodes.size());
  topology.nodes.push_back({"management"});
  for (int node = 0; node < hub; ++node) {
    if (topology.nodes[node].is_switch()) continue;
    topology.cables.push_back({{CableEnd{node}, CableEnd{hub}}, 1'000'000'000, 0, true});
  }
}

}  // namespace

bool stays_connected(const Network& network, const std::vector<bool>& cut,
                     const engine::MemberSet& without) {
  DisjointSets sets(network.ranks());
  std::size_t parts = network.ranks() - without.count();
  for (LinkId id = 0; id < cut.size(); ++id) {
    const auto& ends = network.links[id].ranks;
    if (!cut[id] && !without[ends[0]] && !without[ends[1]] && sets.join(ends[0], ends[1])) --parts;
  }
  return parts == 1;
}

class SimCluster::SimConnector final : public transport::Connector {
 public:
  void dial(LinkId id) override { dials.push_back(id); }
  std::vector<transport::Connection> take() override { return std::exchange(ready, {}); }
  void on_ready(std::function<void()>) override {}
  std::shared_ptr<void> register_memory(void*, std::size_t) override { return nullptr; }

  std::vector<LinkId> dials;
  std::vector<transport::Connection> ready;
};

SimCluster::SimCluster(const std::string& shape, SimOptions options)
    : options_(std::move(options)), random_(static_cast<std::uint32_t>(options_.seed)) {
  topology_ = load_topology(shape);
  if (options_.management) add_management_network(topology_);
  build({});
  paused_.resize(size());
  std::vector<Rank> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const Rank rank : ranks) {
    engine::EngineSetup setup{network_, rank, options_.planning};
    setup.log.sink = [this](LogLevel, const std::string& line) { log.push_back(line); };
    connectors_.push_back(std::make_unique<SimConnector>());
    engines_.push_back(std::make_unique<engine::Engine>(setup, *connectors_.back()));
    if (options_.helpers) engines_.back()->endpoint().use_workers(&helpers_);
    worlds_.push_back(
        &engines_.back()->create_group(engine::Engine::kWorldId, ranks, options_.timeout));
  }
  if (!options_.connected) return;
  step();
  step();
}

SimCluster::~SimCluster() = default;

void SimCluster::build(std::vector<std::size_t> earlier_cables) {
  network_ = std::make_shared<const Network>(build_network(topology_, std::move(earlier_cables)));
  states_.resize(network_->links.size());
  ailments_.resize(network_->links.size());
  cables_.resize(network_->links.size());
}

LinkId SimCluster::add_cable(Rank a, Rank b) {
  std::vector<std::size_t> earlier_cables = network_->earlier_cables;
  earlier_cables.push_back(topology_.cables.size());
  topology_.cables.push_back({{CableEnd{network_->node_of[a]}, CableEnd{network_->node_of[b]}},
                              topology_.cables.front().speed});
  build(std::move(earlier_cables));
  return static_cast<LinkId>(network_->links.size() - 1);
}

void SimCluster::dial(Rank rank, LinkId link) {
  const LinkSpec& spec = network_->links[link];
  const Rank peer = spec.peer_of(rank);
  const auto& ailment = ailments_[link];
  const bool crosses = !ailment || (ailment(0, 0) && ailment(1, 0));
  const bool unknown = engines_[peer] && link >= engine(peer).endpoint().network().links.size();
  if (states_[link] != SimCable::State::Up || !crosses || paused_[peer] || unknown) {
    connectors_[rank]->ready.push_back({link, nullptr, "no answer"});
  } else if (!engines_[peer]) {
    connectors_[rank]->ready.push_back({link, nullptr, "refused", true});
  } else {
    auto cable = cables_[link] = std::make_shared<SimCable>(random_());
    cable->delay_percent = options_.delay_percent;
    cable->lossless = spec.is_local();
    cable->lets_through = ailment;
    for (const int side : {0, 1}) {
      connectors_[spec.ranks[side]]->ready.push_back(
          {link, std::make_unique<SimLink>(cable, side)});
    }
  }
}

void SimCluster::step() {
  bool moved = false;
  const int first = static_cast<int>(random_() % size());
  for (int turn = 0; turn < size(); ++turn) {
    const Rank rank = (first + turn) % size();
    if (before_poll) before_poll();
    if (!engines_[rank] || paused_[rank]) continue;
    for (const LinkId link : std::exchange(connectors_[rank]->dials, {})) dial(rank, link);
    engines_[rank]->endpoint().accept();
    moved |= engines_[rank]->poll();
    solve_plans(rank);
  }
  idle_rounds_ = moved ? 0 : idle_rounds_ + 1;
  if (idle_rounds_ < kIdleRoundsPerTick && ++rounds_ < kBusyRoundsPerTick) return;
  idle_rounds_ = rounds_ = 0;
  const channel::Millis tick = engine::EngineSetup{}.timers.tick;
  now_ += tick;
  for (Rank rank = 0; rank < size(); ++rank) {
    if (!engines_[rank] || paused_[rank]) continue;
    engines_[rank]->endpoint().poll(true);
    engines_[rank]->tick(tick);
  }
}

void SimCluster::run_for(channel::Millis span) {
  for (const channel::Millis end = now_ + span; now_ < end;) step();
}

void SimCluster::solve_plans(Rank rank) {
  while (!planning_stalls && engine(rank).wants_plan()) {
    const auto request = engine(rank).take_plan_request();
    request->solve();
    if (options_.tiling) request->choice.tiling = *options_.tiling;
    engine(rank).take_plan(*request);
  }
}

engine::Operation& SimCluster::submit(Rank rank, engine::Group& group, const Call& call) {
  engine::Operation& operation = operations_.emplace_back(call, group.rank(), group.size());
  group.submit(operation);
  solve_plans(rank);
  return operation;
}

engine::Operation& SimCluster::start(Rank rank, engine::Group& group, const Call& call) {
  return *started_.emplace_back(rank, &submit(rank, group, call)).second;
}

std::vector<std::string> SimCluster::finish() {
  const channel::Millis limit = now_ + std::chrono::minutes(2);
  std::vector<std::string> errors;
  for (const auto& [rank, operation] : std::exchange(started_, {})) {
    while (engines_[rank] && !operation->done()) {
      if (now_ > limit) {
        throw std::runtime_error("rank " + std::to_string(rank) + " hangs in " +
                                 operation->describe());
      }
      step();
    }
    if (!engines_[rank]) continue;
    errors.emplace_back(operation->error ? operation->error->what() : "");
  }
  return errors;
}

void SimCluster::set_cable(LinkId link, SimCable::State state) {
  states_[link] = state;
  if (cables_[link] && cables_[link]->state != SimCable::State::Broken) {
    cables_[link]->state = state;
  }
}

void SimCluster::set_ailment(LinkId link,
                             const std::function<bool(int, std::size_t)>& lets_through) {
  ailments_[link] = lets_through;
  if (cables_[link]) cables_[link]->lets_through = lets_through;
}

void SimCluster::kill(Rank rank) {
  engines_[rank].reset();
  connectors_[rank]->ready.clear();
}

}  // namespace meshccl::testing
