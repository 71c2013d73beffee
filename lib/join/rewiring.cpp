#include "lib/join/rewiring.hpp"

#include <fmt/format.h>

#include <set>

#include "lib/join/paths.hpp"
#include "lib/runtime/context.hpp"
#include "topology/units.hpp"

namespace meshccl::join {
namespace {

// Frames on a sick cable may never drain, and the other cables can be measured without them.
constexpr std::chrono::milliseconds kLongestDrain{2000}, kDrainPoll{5};

// Large calls stand still while this lives.
class BulkPause {
 public:
  explicit BulkPause(runtime::Context& context) : context_(context) {
    hold(true);
    const os::Deadline deadline = os::deadline_in(kLongestDrain);
    const auto is_busy = [](auto& engine) { return engine.endpoint().has_bulk_in_flight(); };
    while (context.with_engine(is_busy) && !os::has_passed(deadline)) {
      std::this_thread::sleep_for(kDrainPoll);
    }
  }
  BulkPause(const BulkPause&) = delete;
  BulkPause& operator=(const BulkPause&) = delete;
  ~BulkPause() { hold(false); }

 private:
  void hold(bool held) {
    context_.with_engine([held](auto& engine) { engine.endpoint().hold_bulk(held); });
  }

  runtime::Context& context_;
};

std::string describe_change(const Topology& topology, int index, bool is_new) {
  const Cable& cable = topology.cables[index];
  return fmt::format("the cable from {} to {} {}; planning with it at {}",
                     topology.label_of(cable.ends[0]), topology.label_of(cable.ends[1]),
                     is_new ? "is new" : "has changed its speed", format_speed(cable.speed));
}

// A topology file names each port once, so the earlier cables of a port that has had several get
// "eth0~", "eth0~~" and so on.
Topology with_distinct_ports(Topology topology) {
  std::set<std::pair<int, std::string>> named;
  for (auto cable = topology.cables.rbegin(); cable != topology.cables.rend(); ++cable) {
    for (CableEnd& end : cable->ends) {
      while (!end.port.empty() && !named.emplace(end.node, end.port).second) end.port += '~';
    }
  }
  return topology;
}

// Null if some rank would gain too many links.
std::shared_ptr<const Network> next_version(const Topology& topology, const Network& latest,
                                            std::size_t latest_cables, const Network& first) {
  std::vector<std::size_t> earlier_cables = latest.earlier_cables;
  earlier_cables.push_back(latest_cables);
  Network network = build_network(topology, std::move(earlier_cables));
  for (Rank rank = 0; rank < network.ranks(); ++rank) {
    const std::size_t added = network.links_of[rank].size() - first.links_of[rank].size();
    if (added > channel::kMostAddedLinks) return nullptr;
  }
  return std::make_shared<const Network>(std::move(network));
}

}  // namespace

Rewiring::Rewiring(control::Settings settings, std::vector<discovery::RankCard> cards,
                   discovery::KnownWiring wiring, std::shared_ptr<const Network> network,
                   const ConnectorSetup& setup)
    : settings_(std::move(settings)),
      cards_(std::move(cards)),
      first_network_(network),
      agreed_{std::move(wiring), std::move(network), setup.without_links()} {}

discovery::Survey Rewiring::run(ChannelMeeting& meeting, runtime::Context& context,
                                UpdatableConnector& connector) {
  const std::vector<std::uint64_t> numbers = meeting.gather(agreed_.number);
  const std::uint64_t latest = *std::max_element(numbers.begin(), numbers.end());
  if (prepared_ && prepared_->number == latest) commit(context, connector);
  prepared_.reset();
  if (agreed_.number != latest) {
    throw Error(ErrorCode::Remote, "this rank was left out of an earlier change of the wiring");
  }
  discovery::Survey survey = look(meeting, context);
  prepared_ = prepare(meeting, survey);
  meeting.barrier();
  commit(context, connector);
  return survey;
}

discovery::Survey Rewiring::look(ChannelMeeting& meeting, runtime::Context& context) const {
  const os::Log& log = agreed_.changes.log;
  // It outlives the pause, since its transport waits for a trial's queue pairs to be destroyed.
  discovery::Detection found =
      discovery::detect_again(meeting, cards_, settings_, discovery::Depth::Cables, log);
  agreed_.wiring.recall_readings(found.survey);
  if (!agreed_.wiring.has_news(found.survey)) return found.survey;
  const BulkPause pause(context);
  found = discovery::detect_again(meeting, cards_, settings_, discovery::Depth::Speeds, log);
  agreed_.wiring.recall_rdma(found.survey);
  return found.survey;
}

Rewiring::State Rewiring::prepare(ChannelMeeting& meeting, const discovery::Survey& survey) const {
  State next{
      agreed_.wiring, agreed_.network, agreed_.changes.without_links(), {}, agreed_.number + 1};
  const std::size_t cables = agreed_.wiring.topology().cables.size();
  const std::vector<int> changed = next.wiring.merge(survey);
  if (!changed.empty()) {
    next.network = next_version(next.wiring.topology(), *agreed_.network, cables, *first_network_);
  }
  for (const int cable : changed) {
    next.news.push_back(
        describe_change(next.wiring.topology(), cable, std::cmp_greater_equal(cable, cables)));
  }
  if (!next.network) {
    next.network = agreed_.network;
    next.wiring = agreed_.wiring;
    next.wiring.fix();
    next.wiring.merge(survey);
    next.news = {
        fmt::format("new cables stay idle until the job restarts, since a rank may gain "
                    "at most {} links",
                    channel::kMostAddedLinks)};
  }
  if (!meeting.is_chair()) next.news.clear();

  const discovery::Wiring located = next.wiring.locate(survey);
  const PathFinder finder(survey, located, *next.network, settings_);
  std::vector<LinkId> links = next.network->links_of[meeting.rank()];
  std::erase_if(links, [&](LinkId id) {
    const LinkSpec& link = next.network->links[id];
    return !meeting.is_present(link.peer_of(meeting.rank())) || !finder.is_cabled(link);
  });
  finder.find_paths(next.changes, links, meeting.gather(finder.listen(next.changes, links)));
  if (!next.changes.rdma && next.changes.uses(Medium::Rdma)) {
    next.changes.rdma = discovery::load_rdma(settings_);
  }
  return next;
}

void Rewiring::commit(runtime::Context& context, UpdatableConnector& connector) {
  const bool has_changed = prepared_->network != agreed_.network;
  agreed_ = *std::exchange(prepared_, {});
  connector.update(std::exchange(agreed_.changes, agreed_.changes.without_links()));
  if (has_changed) context.rewire(with_distinct_ports(agreed_.wiring.topology()), agreed_.network);
  for (const std::string& line : agreed_.news) agreed_.changes.log(LogLevel::Warn, line);
}

}  // namespace meshccl::join
