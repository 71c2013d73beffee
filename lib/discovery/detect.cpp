#include "lib/discovery/detect.hpp"

#include <fmt/format.h>

#include "lib/discovery/measure.hpp"
#include "lib/discovery/rdma_check.hpp"
#include "lib/discovery/reach.hpp"

namespace meshccl::discovery {

static Detection survey_hosts(control::Gathering& meeting, const std::vector<RankCard>& cards,
                              const control::Settings& settings, bool local_ports, Depth depth,
                              const os::Log& log) {
  auto start = std::chrono::steady_clock::now();
  const auto done = [&](const char* stage) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> took = now - std::exchange(start, now);
    if (meeting.rank() == 0)
      log(LogLevel::Debug, fmt::format("{} took {:.3f} s", stage, took.count()));
  };
  Survey survey = seat_ranks(cards);
  const Host& host = survey.home_of(meeting.rank());
  const bool several_hosts = survey.hosts.size() > 1;
  LocalHost local;
  if (host.leader() == meeting.rank()) {
    local = inspect_host(
        host, cards, settings,
        several_hosts || local_ports || settings.transport == control::TransportKind::Verbs);
  }
  Prober prober(several_hosts ? local.card.ports : std::vector<Port>{}, meeting.job_key());
  local.card.host.probe_port = prober.udp_port();
  std::vector<HostCard> host_cards = meeting.gather(local.card);
  for (const Host& each : survey.hosts) {
    if (meeting.is_present(each.leader())) continue;
    host_cards[each.leader()].seat_buses.assign(each.seats.size(), kNoBus);
  }
  add_host_cards(survey, std::move(host_cards));
  done("listing the hosts' ports");
  const bool probes = several_hosts && settings.transport != control::TransportKind::Shm;
  if (probes) {
    prober.attach(survey, survey.host_of[meeting.rank()]);
    find_segments(meeting, prober, survey);
    done("finding the cables");
  }
  if (probes && depth == Depth::Speeds) {
    measure_paths(meeting, prober, survey);
    done("measuring latency and MTU");
    measure_speeds(meeting, prober, survey);
    done("measuring speeds and caps");
    check_rdma(meeting, local.rdma.get(), survey);
    done("trying RDMA");
  }
  return {cards, std::move(survey), std::move(local.rdma)};
}

Detection detect(control::Meeting& meeting, const control::Settings& settings,
                 const DetectionRequest& request, const os::Log& log) {
  const std::vector<RankCard> cards =
      meeting.gather(describe_rank(meeting, settings, request.wiring));
  check_agreement(cards);
  return survey_hosts(meeting, cards, settings, request.local_ports, Depth::Speeds, log);
}

Detection detect_again(control::Gathering& meeting, const std::vector<RankCard>& cards,
                       const control::Settings& settings, Depth depth, const os::Log& log) {
  return survey_hosts(meeting, cards, settings, true, depth, log);
}

}  // namespace meshccl::discovery
