#include "lib/discovery/detect.hpp"

#include <fmt/format.h>

#include "lib/discovery/measure.hpp"
#include "lib/discovery/rdma_check.hpp"
#include "lib/discovery/reach.hpp"

namespace meshccl::discovery {

Detection detect(control::Meeting& meeting, const control::Settings& settings,
                 const DetectionRequest& request, const os::Log& log) {
  auto start = std::chrono::steady_clock::now();
  const auto done = [&](const char* stage) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> took = now - std::exchange(start, now);
    if (meeting.rank() == 0)
      log(LogLevel::Debug, fmt::format("{} took {:.3f} s", stage, took.count()));
  };
  const std::vector<RankCard> cards =
      meeting.gather(describe_rank(meeting, settings, request.wiring));
  check_agreement(cards);
  Survey survey = seat_ranks(cards);
  const Host& host = survey.hosts[survey.host_of[meeting.rank()]];
  const bool several_hosts = survey.hosts.size() > 1;
  LocalHost local;
  if (host.leader() == meeting.rank()) {
    local = inspect_host(host, cards, settings,
                         several_hosts || request.local_ports ||
                             settings.transport == control::TransportKind::Verbs);
  }
  Prober prober(several_hosts ? local.card.ports : std::vector<Port>{}, meeting.job_key());
  local.card.host.probe_port = prober.udp_port();
  add_host_cards(survey, meeting.gather(local.card));
  done("listing the hosts' ports");
  if (several_hosts && settings.transport != control::TransportKind::Shm) {
    prober.attach(survey, survey.host_of[meeting.rank()]);
    find_segments(meeting, prober, survey);
    done("finding the cables");
    measure_paths(meeting, prober, survey);
    done("measuring latency and MTU");
    measure_speeds(meeting, prober, survey);
    done("measuring speeds and caps");
    check_rdma(meeting, local.rdma.get(), survey);
    done("trying RDMA");
  }
  return {std::move(survey), std::move(local.rdma)};
}

}  // namespace meshccl::discovery
