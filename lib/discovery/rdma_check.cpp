#include "lib/discovery/rdma_check.hpp"

#include <algorithm>
#include <set>

#include "lib/discovery/gauge.hpp"
#include "lib/discovery/rdma_trial.hpp"
#include "lib/discovery/schedule.hpp"

namespace meshccl::discovery {

template <class Codec>
void fields(Codec& codec, RdmaReading& value) {
  codec(value.trouble, value.latency_ns, value.speed, value.waited);
}

namespace {

// Two InfiniBand ports that no cable joins show it only by silence.
constexpr std::chrono::milliseconds kRdmaTrialLimit{5000}, kRdmaGuessLimit{500};

// Drives a link while its rank waits for the others.
class LinkKeeper final : public control::Chore, public transport::LinkSink {
 public:
  explicit LinkKeeper(transport::Link* link) : link_(link) {}
  void watch(os::Waiter& waiter) const override {
    if (link_ != nullptr) waiter.until(os::deadline_in(std::chrono::milliseconds(1)));
  }
  void serve() override {
    for (const transport::Lane lane : transport::kLanes) {
      if (link_ != nullptr) link_->poll(lane, *this);
    }
  }

 private:
  std::byte* place(const transport::FrameHeader& /*header*/) override { return nullptr; }
  void deliver(transport::Lane /*lane*/, const transport::FrameHeader& /*header*/,
               const std::byte* /*data*/) override {}
  transport::Link* link_;
};

std::vector<Flow> rdma_flows(const Survey& survey) {
  const auto lacks_rdma = [&](PortId port) { return !survey.ports[port].rdma_active; };
  std::vector<Flow> flows;
  for (const Segment& segment : survey.segments) {
    if (survey.is_point_to_point(segment)) {
      for (const std::array<PortId, 2>& pair : direct_pairs(survey, segment)) {
        if (!lacks_rdma(pair[0]) && !lacks_rdma(pair[1])) flows.push_back({pair[0], pair[1]});
      }
      continue;
    }
    std::vector<std::vector<PortId>> by_host = usable_ports(survey, segment);
    for (std::vector<PortId>& ports : by_host) std::erase_if(ports, lacks_rdma);
    std::erase_if(by_host, [](const std::vector<PortId>& ports) { return ports.empty(); });
    if (by_host.size() < 2) continue;
    for (const Flow& flow : flows_round(by_host, 1)) {
      if (by_host.size() > 2 || flow.from < flow.to) flows.push_back(flow);
    }
  }
  return flows;
}

class RdmaChecker {
 public:
  RdmaChecker(control::Gathering& meeting, transport::RdmaTransport* rdma, Survey& survey)
      : meeting_(meeting), rdma_(rdma), survey_(survey) {}

  /// Returns the flows that worked.
  std::vector<Flow> try_flows(const std::vector<Flow>& flows, std::chrono::milliseconds limit) {
    std::vector<Flow> working;
    // The more pairs are tried at once, the further apart their two ends may begin.
    const auto step_limit = limit * std::min((meeting_.size() + 1) / 2, 4);
    for (const std::vector<std::size_t>& step : schedule_trials(survey_, one_by_one(flows), true)) {
      std::optional<Flow> mine;
      for (const std::size_t i : step) {
        if (rank_of(flows[i].from) == meeting_.rank() || rank_of(flows[i].to) == meeting_.rank()) {
          mine = flows[i];
        }
      }
      const std::vector<RdmaReading> readings = run_step(mine, step_limit);
      for (const std::size_t i : step) {
        if (record(flows[i], readings)) working.push_back(flows[i]);
      }
    }
    return working;
  }

  // Each port tries the others in ring order until one answers, as IP probes do.
  void find_infiniband() {
    std::vector<PortId> ports;
    std::set<PortId> done;
    std::set<int> known;
    for (PortId id = 0; id < static_cast<PortId>(survey_.ports.size()); ++id) {
      const Port& port = survey_.ports[id];
      if (!port.infiniband || !port.rdma_active) continue;
      // One port stands for a network that IP probes have found, and tries nobody itself.
      if (port.segment != kNoSegment && !known.insert(port.segment).second) continue;
      if (port.segment != kNoSegment) done.insert(id);
      ports.push_back(id);
    }
    std::set<Flow> tried, joined;
    for (std::size_t shift = 1; shift < ports.size(); ++shift) {
      std::vector<Flow> flows;
      std::vector<Flow> wanted;
      for (std::size_t i = 0; i < ports.size(); ++i) {
        const Flow flow{ports[i], ports[(i + shift) % ports.size()]};
        if (done.count(flow.from) != 0 || rank_of(flow.from) == rank_of(flow.to)) continue;
        wanted.push_back(flow);
        if (tried.insert(flow).second && tried.insert({flow.to, flow.from}).second)
          flows.push_back(flow);
      }
      std::vector<std::array<PortId, 2>> pairs;
      for (const Flow& flow : try_flows(flows, kRdmaGuessLimit)) {
        joined.insert({flow, {flow.to, flow.from}});
        pairs.push_back({flow.from, flow.to});
      }
      join_segments(survey_, pairs);
      for (const Flow& flow : wanted) {
        if (joined.count(flow) != 0) done.insert(flow.from);
      }
    }
  }

 private:
  Rank rank_of(PortId port) const { return survey_.host_at(port).leader(); }

  // The far port of each RDMA link that a rank will open through `port`, more or less.
  std::vector<PortId> links_through(PortId port) const {
    std::vector<PortId> links;
    if (!survey_.ports[port].rdma_active || survey_.ports[port].segment == kNoSegment) return links;
    for (const std::vector<PortId>& far : survey_.ports_by_host(survey_.segment_at(port))) {
      if (rank_of(far[0]) == rank_of(port)) continue;
      links.insert(links.end(), survey_.host_at(far[0]).seats.size(), far[0]);
    }
    return links;
  }

  int links_of(PortId port) const {
    std::size_t links = 0;
    for (const PortId own : survey_.host_at(port).ports) links += links_through(own).size();
    return std::max(static_cast<int>(links), 1);
  }

  // A low memlock limit may let the trial's one link by, and then fail the job's later ones.
  void rehearse_memory() {
    const Host& host = survey_.home_of(meeting_.rank());
    if (std::exchange(rehearsed_, true) || host.lockable_bytes >= kEnoughLockableBytes) return;
    std::vector<std::unique_ptr<transport::Endpoint>> endpoints;
    try {
      for (const PortId port : host.ports) {
        for (const PortId far : links_through(port))
          endpoints.push_back(rdma_->open(request_for(port, far)));
      }
    } catch (const Error& error) {
      memory_trouble_ = error.what();
    }
  }

  transport::EndpointRequest request_for(PortId mine, PortId theirs) const {
    transport::EndpointRequest request =
        endpoint_on(survey_.ports[mine], choose_addresses(survey_, mine, theirs).from);
    if (survey_.ports[mine].segment != kNoSegment)
      request.path_mtu = survey_.path_mtu(mine, theirs);
    request.passive = mine < theirs;
    request.links = links_of(mine);
    return request;
  }

  // Every rank takes part in the rounds, with or without a flow. Returns the readings by rank.
  std::vector<RdmaReading> run_step(const std::optional<Flow>& flow,
                                    std::chrono::milliseconds limit) {
    const Flow ends = flow.value_or(Flow{});
    const bool leader = flow && rank_of(ends.from) == meeting_.rank();
    const PortId mine = leader ? ends.from : ends.to, theirs = leader ? ends.to : ends.from;
    RdmaReading reading;
    const auto attempt = [&](bool condition, const std::function<void()>& work) {
      try {
        if (condition) work();
      } catch (const Error& error) {
        reading.trouble = error.what();
      }
    };
    std::vector<std::byte> stream;  // Before the link, which may read it until it is destroyed.
    std::shared_ptr<void> registration;
    std::unique_ptr<transport::Endpoint> endpoint;
    attempt(flow.has_value(), [&] {
      rehearse_memory();
      if (!memory_trouble_.empty()) throw Error(ErrorCode::System, memory_trouble_);
      endpoint = rdma_->open(request_for(mine, theirs));
    });
    const auto offers = meeting_.gather(endpoint ? endpoint->offer() : std::string());
    std::unique_ptr<transport::Link> link;
    attempt(endpoint && !offers[rank_of(theirs)].empty(),
            [&] { link = endpoint->connect(offers[rank_of(theirs)], limit); });
    // Software RDMA works on its callers' cores, so its speed says nothing of the cable.
    const bool on_cards =
        link && survey_.ports[mine].bus != kNoBus && survey_.ports[theirs].bus != kNoBus;
    attempt(leader && on_cards, [&] {
      stream.resize(transport::kMaxPayloadBytes);
      registration = rdma_->register_memory(stream.data(), stream.size());
    });
    const auto connected = meeting_.gather<int>(link && reading.trouble.empty() ? 1 : 0);
    if (link && reading.trouble.empty() && connected[rank_of(theirs)] != 0) {
      reading = try_rdma_link(*link, leader, stream.empty() ? nullptr : stream.data(),
                              os::deadline_in(limit));
    }
    // The follower's last answer may still need its link to be driven.
    LinkKeeper keeper(link.get());
    return meeting_.gather(reading, &keeper);
  }

  bool record(const Flow& flow, const std::vector<RdmaReading>& readings) {
    const RdmaReading &lead = readings[rank_of(flow.from)], &follow = readings[rank_of(flow.to)];
    const bool works = lead.trouble.empty() && follow.trouble.empty();
    for (const PortId id : {flow.from, flow.to}) {
      Port& port = survey_.ports[id];
      const std::string& own = readings[rank_of(id)].trouble;
      if (!own.empty()) port.rdma_trouble = own;
      if (!works) continue;
      port.latency_ns =
          port.rdma_works ? std::min(port.latency_ns, lead.latency_ns) : lead.latency_ns;
      port.rdma_works = true;
      port.rdma_measured = std::max(port.rdma_measured, lead.speed);
      if (!lead.waited || !follow.waited) port.rdma_outran_processor = true;
    }
    return works;
  }

  control::Gathering& meeting_;
  transport::RdmaTransport* rdma_;
  Survey& survey_;
  bool rehearsed_ = false;
  std::string memory_trouble_;
};

}  // namespace

transport::EndpointRequest endpoint_on(const Port& port, os::IpAddress address) {
  if (!address && !port.addresses.empty()) address = port.addresses.front().address;
  return {port.name, address.text(), port.rdma_active ? port.rdma_device : "", port.rdma_number};
}

void apply_rdma_readings(Survey& survey) {
  for (PortId id = 0; id < static_cast<PortId>(survey.ports.size()); ++id) {
    Port& port = survey.ports[id];
    if (port.rdma_measured == 0) continue;
    // What held the packets back lies in the kernel, which RDMA does not cross.
    if (port.measured != 0 && is_clearly_below(port.measured, port.rdma_measured)) {
      port.measured = 0;
      Host& host = survey.hosts[port.host];
      if (std::count(host.capped.begin(), host.capped.end(), id) != 0) {
        host.cap = 0;
        host.capped.clear();
      }
    }
    // A short trial falls a little short of the cable, so only a reading far below counts.
    const Speed believed = port.measured != 0 ? port.measured : survey.expected_speed(id);
    if (believed == 0 || (!port.rdma_outran_processor && port.rdma_measured * 5 < believed * 4)) {
      port.measured = port.rdma_measured;
    }
  }
}

void check_rdma(control::Gathering& meeting, transport::RdmaTransport* rdma, Survey& survey) {
  RdmaChecker checker(meeting, rdma, survey);
  checker.try_flows(rdma_flows(survey), kRdmaTrialLimit);
  checker.find_infiniband();
  for (Port& port : survey.ports) {
    if (port.rdma_works) port.rdma_trouble.clear();
  }
  apply_rdma_readings(survey);
}

}  // namespace meshccl::discovery
