#include <fmt/format.h>
#include <meshccl/meshccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <meshccl/meshccl.hpp>
#include <numeric>

#include "algorithms/names.hpp"
#include "lib/api/handles.hpp"
#include "lib/engine/shrink.hpp"
#include "lib/join/runtime_setup.hpp"
#include "topology/file.hpp"
#include "topology/host_speed.hpp"

namespace meshccl {
namespace {

engine::MemberSet check_rank_list(const char* call, std::span<const int> ranks, int size) {
  engine::MemberSet seen;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size || seen[rank]) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("{}: rank {} is out of range or listed twice; list ranks from 0 to "
                              "{}, each once",
                              call, rank, size - 1));
    }
    seen.set(rank);
  }
  return seen;
}

void check_member(const engine::MemberSet& ranks, int rank) {
  if (ranks[rank]) return;
  throw Error(
      ErrorCode::InvalidArgument,
      fmt::format("rank {} is not among the new communicator's ranks; only its members make "
                  "this call",
                  rank));
}

// A receive that waited for a send of the same batch, or the other way round, could deadlock.
void check_transfers_apart(std::vector<engine::Arguments>& transfers) {
  const auto address = [](const engine::Arguments& call) {
    return reinterpret_cast<std::uintptr_t>(call.input != nullptr ? call.input : call.output);
  };
  std::sort(transfers.begin(), transfers.end(),
            [&](const auto& a, const auto& b) { return address(a) < address(b); });
  std::uintptr_t sends_end = 0, receives_end = 0;
  for (const engine::Arguments& call : transfers) {
    const bool sends = call.collective == Collective::Send;
    const std::size_t bytes = call.input_bytes + call.output_bytes;
    if (bytes > 0 && address(call) < (sends ? receives_end : sends_end)) {
      throw Error(ErrorCode::InvalidArgument,
                  "a send and a receive of one group overlap in memory; use separate buffers");
    }
    std::uintptr_t& end = sends ? sends_end : receives_end;
    end = std::max(end, address(call) + bytes);
  }
}

}  // namespace

std::pair<std::shared_ptr<Context>, Group*> open_world(join::Job job) {
  std::optional<join::Resurvey::Start> start = std::move(job.resurvey);
  auto context = std::make_shared<Context>(join::runtime_setup(std::move(job)));
  if (start) context->resurvey.emplace(std::move(*start), *context);
  const runtime::Setup& setup = context->setup();
  std::vector<Rank> ranks(setup.network->ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  Group* group = context->with_engine([&](engine::Engine& engine) {
    return wrap(engine.create_group(engine::Engine::kWorldId, ranks, setup.call_timeout));
  });
  return {context, group};
}

Communicator Communicator::from_env(const Options& options) {
  auto [context, group] = open_world(join::join_from_env(options));
  return {context, group};
}

Communicator Communicator::from_id(const UniqueId& id, int rank, int size, const Options& options) {
  auto [context, group] = open_world(join::join_from_id(id, rank, size, options));
  return {context, group};
}

Communicator Communicator::from_store(Store& store, int rank, int size, const Options& options) {
  auto [context, group] = open_world(join::join_from_store(store, rank, size, options));
  return {context, group};
}

Communicator::Communicator(std::shared_ptr<Context> context, Group* group)
    : context_(std::move(context)), group_(group) {}

Communicator::Communicator(Communicator&& other) noexcept
    : context_(std::move(other.context_)), group_(std::exchange(other.group_, nullptr)) {}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator taken(std::move(other));
  std::swap(context_, taken.context_);
  std::swap(group_, taken.group_);
  return *this;
}

Communicator::~Communicator() {
  if (group_ != nullptr) context_->destroy(unwrap(*group_));
}

Group& Communicator::group() const {
  if (group_ == nullptr) {
    throw Error(ErrorCode::InvalidArgument,
                "this communicator is empty: it was moved from, or split with kNoColor");
  }
  return *group_;
}

int Communicator::rank() const { return unwrap(group()).rank(); }

int Communicator::size() const { return unwrap(group()).size(); }

void Communicator::run(const Call& call) {
  engine::Group& own = unwrap(group());
  context_->run(own, call);
}

Request Communicator::start(const Call& call) {
  engine::Group& own = unwrap(group());
  Request request;
  request.operation_ = wrap(context_->start(own, call));
  request.context_ = context_;
  return request;
}

void Communicator::run(std::span<const Call> calls) {
  // All are checked before any starts, so that a bad one leaves nothing in flight.
  engine::Group& own = unwrap(group());
  std::vector<engine::Arguments> transfers;
  for (const Call& call : calls) {
    const engine::Arguments arguments = context_->check(own, call);
    if (arguments.is_transfer()) transfers.push_back(arguments);
  }
  check_transfers_apart(transfers);
  context_->with_engine([&](engine::Engine&) { own.check_room(calls.size()); });
  std::vector<Request> requests;
  requests.reserve(calls.size());
  for (const Call& call : calls) requests.push_back(start(call));
  for (Request& request : requests) request.wait();
}

void Communicator::poll() {
  group();
  context_->poll();
}

int Communicator::probe(std::uint32_t tag) {
  engine::Group& own = unwrap(group());
  check();
  return context_->with_engine([&](engine::Engine&) { return own.probe(tag); });
}

Communicator Communicator::split(int color, int key) {
  const std::array<int, 2> mine = {color, key};
  std::vector<int> all(2 * static_cast<std::size_t>(size()));
  all_gather(mine, all);
  std::vector<int> ranks;
  for (int member = 0; member < size(); ++member) {
    if (all[2 * member] < kNoColor) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("split: rank {} gave the color {}; use 0 or more, or -1 for none",
                              member, all[2 * member]));
    }
    if (all[2 * member] == color) ranks.push_back(member);
  }
  if (color == kNoColor) return {};
  std::stable_sort(ranks.begin(), ranks.end(),
                   [&](int a, int b) { return all[2 * a + 1] < all[2 * b + 1]; });
  return subgroup(ranks, "\n split");
}

Communicator Communicator::subgroup(std::span<const int> ranks, const std::string& name) {
  engine::Group& parent = unwrap(group());
  check_member(check_rank_list("subgroup", ranks, size()), rank());
  std::uint64_t key = engine::mix_hash(0, name.size());
  for (const char c : name) key = engine::mix_hash(key, static_cast<unsigned char>(c));
  std::vector<Rank> members;
  for (const int member : ranks) {
    members.push_back(parent.members().ranks()[member]);
    key = engine::mix_hash(key, member);
  }
  return {context_, context_->with_engine([&](engine::Engine& engine) {
            parent.aborted = false;
            return wrap(engine.create_group(parent.lineage.child(key), members, parent.timeout));
          })};
}

Communicator Communicator::shrink(std::span<const int> excluded) {
  engine::Group& parent = unwrap(group());
  const engine::MemberSet all = ~engine::MemberSet() >> (kMaxRanks - size());
  const engine::MemberSet kept = all & ~check_rank_list("shrink", excluded, size());
  check_member(kept, rank());
  return {context_, context_->with_engine([&](engine::Engine& engine) {
            parent.aborted = false;
            return wrap(engine::shrink(engine, parent, kept));
          })};
}

Communicator Communicator::shrink() {
  engine::Group& parent = unwrap(group());
  return {context_, wrap(context_->shrink(parent))};
}

void Communicator::abort(const std::string& reason) {
  engine::Group& own = unwrap(group());
  context_->with_engine([&](engine::Engine&) {
    own.aborted = true;
    own.fail(ErrorCode::InvalidUsage, fmt::format("rank {} aborted the communicator{}{}",
                                                  own.rank(), reason.empty() ? "" : ": ", reason));
  });
}

void Communicator::check() const {
  engine::Group& own = unwrap(group());
  if (const auto error = context_->with_engine([&](engine::Engine&) { return own.error(); })) {
    throw Error(*error);
  }
}

void Communicator::set_timeout(std::chrono::milliseconds timeout) {
  engine::Group& own = unwrap(group());
  if (timeout.count() < 0) {
    throw Error(ErrorCode::InvalidArgument, "the timeout is negative; use 0 for no limit");
  }
  context_->with_engine([&](engine::Engine&) { own.timeout = timeout; });
}

#define MESHCCL_DOTTED(major, minor, patch) #major "." #minor "." #patch
#define MESHCCL_EXPANDED(major, minor, patch) MESHCCL_DOTTED(major, minor, patch)
const char* version() noexcept {
  return MESHCCL_EXPANDED(MESHCCL_MAJOR, MESHCCL_MINOR, MESHCCL_PATCH);
}

Explanation Communicator::explain(Collective collective, std::size_t bytes, DataType type,
                                  int peer) {
  if (collective > Collective::Receive || size_of(type) == 0 || peer < 0 || peer >= size()) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("explain: give a collective, a data type, and a rank from 0 to {}",
                            size() - 1));
  }
  engine::Arguments arguments;
  arguments.collective = collective;
  arguments.type = type;
  arguments.peer = peer;
  if (collective != Collective::Barrier) {
    arguments.count = bytes / size_of(type) / blocks_in_size(collective, size());
  }
  const engine::Group& own = unwrap(group());
  engine::PlanRequest request{
      {}, context_->with_engine([&](auto&) { return own.plans(); }), arguments};
  request.cache->solve(request);
  constexpr double kGiga = 1e9;
  Explanation explanation;
  if (arguments.is_transfer()) {
    explanation.algorithm = name_of(Algorithm::Direct);
    const std::vector<WeightedRoute>& routes = request.routes;
    explanation.steps = routes.empty() ? 0 : static_cast<int>(routes.front().route.size());
    for (const WeightedRoute& route : routes) explanation.algbw_gbps += double(route.speed) / kGiga;
    explanation.bound_gbps = explanation.algbw_gbps;
    return explanation;
  }
  const Choice& choice = request.choice;
  explanation.algorithm = name_of(choice.plan->algorithm);
  explanation.steps = choice.plan->steps;
  if (choice.seconds > 0) explanation.algbw_gbps = 8.0 * double(bytes) / choice.seconds / kGiga;
  if (collective != Collective::Barrier) {
    explanation.bound_gbps = request.cache->bound(collective, peer) / kGiga;
  }
  return explanation;
}

std::string Communicator::topology() const {
  group();
  return format_topology(
      context_->with_engine([this](engine::Engine&) { return context_->setup().topology; }));
}

std::vector<LinkCounters> Communicator::links() const {
  group();
  const runtime::Setup& setup = context_->setup();
  return context_->with_engine([&](engine::Engine& engine) {
    std::vector<LinkCounters> links;
    for (const channel::LinkEnd& port : engine.endpoint().links()) {
      const LinkSpec& spec = engine.endpoint().network().links[port.id];
      const int side = spec.side_of(setup.rank);
      const channel::LinkEnd::Counters& counted = port.counters;
      links.push_back({port.peer, spec.ports[side], spec.ports[1 - side],
                       std::string(port.transport), double(spec.speed) / 1e9,
                       engine.endpoint().routes().usable(port.id), port.standby, counted.bytes_sent,
                       counted.bytes_received, counted.frames_sent, counted.frames_received,
                       counted.frames_relayed, counted.frames_resent, counted.failures});
    }
    return links;
  });
}

double Communicator::host_gbps() const {
  group();
  const runtime::Setup& setup = context_->setup();
  return context_->with_engine([&](engine::Engine&) {
    return double(host_speed(setup.topology, setup.network->node_of[setup.rank])) / 1e9;
  });
}

std::vector<int> Communicator::failed_ranks() const {
  const engine::Group& own = unwrap(group());
  return context_->with_engine([&](engine::Engine&) {
    std::vector<int> failed;
    for (int member = 0; member < own.size(); ++member) {
      if (own.is_dead(member)) failed.push_back(member);
    }
    return failed;
  });
}

std::shared_ptr<void> Communicator::register_memory(void* data, std::size_t bytes) {
  group();
  if (data == nullptr && bytes > 0) {
    throw Error(ErrorCode::InvalidArgument, "cannot register a null buffer; pass its address");
  }
  auto registration = std::make_shared<std::shared_ptr<void>>();
  if (bytes > 0) *registration = context_->setup().connector->register_memory(data, bytes);
  if (*registration) {
    context_->with_engine([](engine::Engine& engine) { engine.scratch().start_registering(); });
  }
  return {registration, data};
}

std::shared_ptr<void> Communicator::allocate(std::size_t bytes) {
  struct Allocation {
    std::unique_ptr<void, decltype(&std::free)> memory{nullptr, &std::free};
    std::shared_ptr<void> registration;  // Declared last, so dropped before the memory.
  };
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t rounded = (std::max<std::size_t>(bytes, 1) + page - 1) / page * page;
  auto allocation = std::make_shared<Allocation>();
  if (rounded >= bytes) allocation->memory.reset(std::aligned_alloc(page, rounded));
  if (!allocation->memory) {
    throw Error(ErrorCode::System, fmt::format("cannot allocate {} bytes; ask for less", bytes));
  }
  allocation->registration = register_memory(allocation->memory.get(), rounded);
  return {allocation, allocation->memory.get()};
}

}  // namespace meshccl
