#include "lib/join/dial_check.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/join/paths.hpp"
#include "lib/os/connection.hpp"

namespace meshccl::join {

namespace {

// Long enough for a lost SYN to be sent again.
constexpr std::chrono::milliseconds kDialCheckLimit{2500};

struct TrialDial {
  discovery::BlockedPath path;
  os::Descriptor socket;
};

void set_cause(discovery::BlockedPath& path, int error) {
  path.cause = os::describe_errno(error);
  path.has_route = error != ENETUNREACH;
}

// Returns those that did not connect.
std::vector<discovery::BlockedPath> await_dials(std::vector<TrialDial> dials,
                                                os::Deadline deadline) {
  std::vector<discovery::BlockedPath> blocked;
  for (TrialDial& dial : dials) {
    if (dial.socket) {
      const int error = os::await_connection(dial.socket.get(), deadline);
      if (error == 0) continue;
      set_cause(dial.path, error);
    }
    blocked.push_back(std::move(dial.path));
  }
  return blocked;
}

}  // namespace

void check_dialling(control::Meeting& meeting, const control::Settings& settings,
                    const discovery::Wiring& wiring, discovery::Survey& survey) {
  const Network network = build_network(wiring.topology);
  const PathFinder finder(survey, wiring, network, settings);
  ConnectorSetup setup{meeting.rank(), meeting.job_key()};
  const std::vector<LinkId>& links = network.links_of[setup.rank];
  finder.find_paths(setup, links, meeting.gather(finder.listen(setup, links)));

  // On a large switch, the next host stands for all.
  const std::vector<bool> first = links_to_connect_first(network);
  const int home = survey.host_of[setup.rank];
  const discovery::Host& next = survey.hosts[(home + 1) % survey.hosts.size()];
  std::vector<TrialDial> dials;
  for (const auto& [id, path] : setup.paths) {
    const int far = survey.host_of[path.peer];
    if (far == home || (!first[id] && path.peer != next.leader())) continue;
    const LinkSpec& link = network.links[id];
    const std::string& device = link.ports[link.side_of(path.peer)];
    TrialDial& dial = dials.emplace_back();
    dial.path = {home, far, path.route.from ? path.route.from : survey.hosts[home].management,
                 device.empty() ? survey.hosts[far].management_device : device, link.standby};
    dial.socket = os::connect_tcp(path.route);
    if (!dial.socket) set_cause(dial.path, errno);
  }
  // The listeners stay open until every rank has its answers.
  for (const std::vector<discovery::BlockedPath>& list :
       meeting.gather(await_dials(std::move(dials), os::deadline_in(kDialCheckLimit)))) {
    for (const discovery::BlockedPath& path : list) {
      control::Decoder::require(std::min(path.from, path.to) >= 0 &&
                                std::max(path.from, path.to) <
                                    static_cast<int>(survey.hosts.size()));
      survey.blocked.push_back(path);
    }
  }
}

}  // namespace meshccl::join
