#include "lib/discovery/measure.hpp"

#include <algorithm>

#include "lib/discovery/gauge.hpp"

namespace meshccl::discovery {

template <class Codec>
void fields(Codec& codec, PathReading& value) {
  codec(value.latency_ns, value.largest_packet);
}

namespace {

std::vector<Flow> flows_with_addresses(const Survey& survey) {
  std::vector<Flow> flows = sample_flows(survey);
  std::erase_if(flows,
                [&](const Flow& flow) { return !choose_addresses(survey, flow.from, flow.to).to; });
  return flows;
}

// `mine` has a value for each trial, though only this host's count; the result has everyone's.
template <class T>
std::vector<T> share_readings(control::Gathering& meeting, Prober& prober, const Survey& survey,
                              const std::vector<Trial>& trials, std::vector<T> mine) {
  const auto sender_of = [&](const Trial& trial) {
    return survey.host_at(trial.front().from).leader();
  };
  std::vector<T> own;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    if (sender_of(trials[i]) == meeting.rank()) own.push_back(mine[i]);
  }
  const std::vector<std::vector<T>> all = meeting.gather(own, &prober);
  std::vector<std::size_t> used(all.size());
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const Rank sender = sender_of(trials[i]);
    control::Decoder::require(used[sender] < all[sender].size());
    mine[i] = all[sender][used[sender]++];
  }
  return mine;
}

class SpeedSurvey {
 public:
  SpeedSurvey(control::Gathering& meeting, Prober& prober, Survey& survey)
      : meeting_(meeting),
        prober_(prober),
        survey_(survey),
        gauge_(prober, survey),
        out_(survey.ports.size()),
        in_(survey.ports.size()) {}

  void measure_ports() {
    run_flows(flows_with_addresses(survey_));
    run_flows(second_looks());
    for (std::size_t port = 0; port < survey_.ports.size(); ++port) {
      const Speed low = std::min(out_[port], in_[port]), high = std::max(out_[port], in_[port]);
      const Speed speed = low != 0 && is_clearly_below(low, high) ? low : high;
      survey_.ports[port].measured = speed == kTooFastToTell ? 0 : speed;
    }
  }

  void measure_caps() {
    std::vector<Trial> trials;
    for (const Host& host : survey_.hosts) {
      if (Trial trial = cap_trial(host); trial.size() > 1) trials.push_back(std::move(trial));
    }
    const std::vector<Speed> totals = run(trials);
    for (std::size_t i = 0; i < trials.size(); ++i) {
      if (totals[i] == 0 || !is_clearly_below(totals[i], uncapped_speed(trials[i]))) continue;
      Host& host = survey_.hosts[survey_.ports[trials[i].front().from].host];
      host.cap = totals[i];
      for (const Flow& flow : trials[i]) {
        host.cap = std::max(host.cap, uncapped_speed({flow}));
        host.capped.push_back(flow.from);
      }
    }
  }

 private:
  Speed uncapped_speed(const Trial& trial) const {
    Speed sum = 0;
    for (const Flow& flow : trial) {
      sum += std::min(survey_.ports[flow.from].measured, survey_.ports[flow.to].measured);
    }
    return sum;
  }

  std::vector<Speed> run(const std::vector<Trial>& trials) {
    std::vector<Speed> speeds(trials.size());
    if (trials.empty()) return speeds;
    bool first = true;
    for (const std::vector<std::size_t>& step : schedule_trials(survey_, trials)) {
      if (!std::exchange(first, false)) meeting_.barrier(&prober_);
      for (const std::size_t i : step) {
        const Trial& trial = trials[i];
        if (!prober_.owns(trial.front().from)) continue;
        speeds[i] = gauge_.read_speed(
            trial, trial.size() > 1 ? nearly(uncapped_speed(trial)) : kTooFastToTell);
      }
    }
    return share_readings(meeting_, prober_, survey_, trials, std::move(speeds));
  }

  // A flow is as fast as its slower port, so a port is at least as fast as its best flow.
  void run_flows(const std::vector<Flow>& flows) {
    const std::vector<Speed> speeds = run(one_by_one(flows));
    for (std::size_t i = 0; i < flows.size(); ++i) {
      out_[flows[i].from] = std::max(out_[flows[i].from], speeds[i]);
      in_[flows[i].to] = std::max(in_[flows[i].to], speeds[i]);
    }
  }

  // A port on a switch that looks slow may only have had a slow partner. It tries a fast one.
  std::vector<Flow> second_looks() const {
    std::vector<Flow> flows;
    for (const Segment& segment : survey_.segments) {
      if (survey_.is_point_to_point(segment)) continue;
      Speed best = 0;
      for (const PortId port : segment.ports) best = std::max(best, out_[port]);
      std::vector<PortId> senders, hearers;
      for (const PortId port : segment.ports) {
        if (!is_clearly_below(out_[port], best)) senders.push_back(port);
        if (!is_clearly_below(in_[port], best)) hearers.push_back(port);
      }
      for (const PortId port : segment.ports) {
        if (out_[port] == 0) continue;
        const PortId hearer = partner_among(hearers, port, flows.size());
        const PortId sender = partner_among(senders, port, flows.size());
        if (hearer != kNoPort && is_clearly_below(out_[port], best))
          flows.push_back({port, hearer});
        if (sender != kNoPort && is_clearly_below(in_[port], best)) flows.push_back({sender, port});
      }
    }
    return flows;
  }

  PortId partner_among(const std::vector<PortId>& ports, PortId port, std::size_t start) const {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const PortId other = ports[(start + i) % ports.size()];
      if (survey_.ports[other].host != survey_.ports[port].host &&
          choose_addresses(survey_, port, other).to) {
        return other;
      }
    }
    return kNoPort;
  }

  // On a switch the ports send to different hosts, lest the hearer's cap pass for the sender's.
  PortId cap_partner(PortId port) const {
    const Segment& segment = survey_.segment_at(port);
    if (survey_.is_point_to_point(segment)) {
      for (const std::array<PortId, 2>& pair : direct_pairs(survey_, segment)) {
        if (pair[0] == port || pair[1] == port) return pair[0] + pair[1] - port;
      }
      return kNoPort;
    }
    const std::vector<std::vector<PortId>> by_host = usable_ports(survey_, segment);
    for (std::size_t host = 0; host < by_host.size(); ++host) {
      const std::vector<PortId>& own = by_host[host];
      const auto index =
          static_cast<std::size_t>(std::find(own.begin(), own.end(), port) - own.begin());
      if (index == own.size()) continue;
      const std::vector<PortId>& far =
          by_host[(host + 1 + index % (by_host.size() - 1)) % by_host.size()];
      return far[index % far.size()];
    }
    return kNoPort;
  }

  Trial cap_trial(const Host& host) const {
    Speed fastest = 0;
    for (const PortId port : host.ports) fastest = std::max(fastest, survey_.ports[port].measured);
    Trial trial;
    for (const PortId port : host.ports) {
      const Speed speed = survey_.ports[port].measured;
      if (speed == 0 || (survey_.is_management(port) && speed * kManagementSlowness <= fastest))
        continue;
      const PortId partner = cap_partner(port);
      if (partner != kNoPort && survey_.ports[partner].measured != 0)
        trial.push_back({port, partner});
    }
    return trial;
  }

  control::Gathering& meeting_;
  Prober& prober_;
  Survey& survey_;
  Gauge gauge_;
  std::vector<Speed> out_, in_;  ///< By port: its best flow each way.
};

}  // namespace

void measure_paths(control::Gathering& meeting, Prober& prober, Survey& survey) {
  const std::vector<Flow> flows = flows_with_addresses(survey);
  Gauge gauge(prober, survey);
  std::vector<PathReading> readings(flows.size());
  for (std::size_t i = 0; i < flows.size(); ++i) {
    if (prober.owns(flows[i].from)) readings[i] = gauge.read_path(flows[i]);
  }
  readings = share_readings(meeting, prober, survey, one_by_one(flows), std::move(readings));
  for (std::size_t i = 0; i < flows.size(); ++i) {
    const PathReading& reading = readings[i];
    for (const PortId port : {flows[i].from, flows[i].to}) {
      std::uint32_t& latency = survey.ports[port].latency_ns;
      if (latency == 0 || (reading.latency_ns != 0 && reading.latency_ns < latency))
        latency = reading.latency_ns;
    }
    // Not every pair on a switch is tried, so what holds one back is taken to hold for all.
    const int allowed = std::min(survey.path_mtu(flows[i].from, flows[i].to), kLargestProbe);
    if (reading.largest_packet > 0 && reading.largest_packet < allowed) {
      survey.segments[survey.ports[flows[i].from].segment].mtu_limit = reading.largest_packet;
    }
  }
}

void measure_speeds(control::Gathering& meeting, Prober& prober, Survey& survey) {
  SpeedSurvey speeds(meeting, prober, survey);
  speeds.measure_ports();
  speeds.measure_caps();
}

}  // namespace meshccl::discovery
