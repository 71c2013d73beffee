// The first rounds of joining: who the ranks are, and what ports their hosts have.
#pragma once

#include <memory>

#include "lib/control/meeting.hpp"
#include "lib/control/settings.hpp"
#include "lib/discovery/survey.hpp"
#include "lib/os/host.hpp"
#include "lib/transport/rdma.hpp"

namespace meshccl::discovery {

/// What each rank tells all the others.
struct RankCard {
  std::string host_name;
  std::uint64_t host = 0;
  std::uint64_t machine = 0;
  std::vector<std::uint8_t> cpus;  ///< A bit for each processor that it may run on.
  std::vector<std::string> terms;  ///< The version, then what all ranks must agree on.
  os::IpAddress own_address, root_address, seen_as;
};

/// What the lowest rank of each host tells all the others.
struct HostCard {
  Host host;
  std::vector<Port> ports;
  std::vector<int> seat_buses;
};

template <class Codec>
void fields(Codec& codec, RankCard& value) {
  codec(value.host_name, value.host, value.machine, value.cpus, value.terms, value.own_address,
        value.root_address, value.seen_as);
}
template <class Codec>
void fields(Codec& codec, Port& value) {
  codec(value.name, value.kind, value.up, value.carrier, value.wireless, value.answers_any_arp,
        value.mtu, value.reported, value.addresses, value.bus, value.connector, value.rdma_device,
        value.rdma_number, value.rdma_active, value.infiniband, value.unplugged_members,
        value.idle_members, value.driver);
}
template <class Codec>
void fields(Codec& codec, HostCard& value) {
  Host& host = value.host;
  codec(host.buses, host.management_device, host.probe_port, host.binds_to_devices,
        host.lockable_bytes, host.rdma_trouble, value.ports, value.seat_buses);
}

/// Whether a cable to another host might end at this device, and the settings allow its use.
bool could_be_port(const os::Interface& candidate, const control::Settings& settings);

/// `wiring` identifies the contents of MESHCCL_TOPOLOGY.
RankCard describe_rank(const control::Meeting& meeting, const control::Settings& settings,
                       const std::string& wiring);
/// Throws an Error that names the first difference.
void check_agreement(const std::vector<RankCard>& cards);
/// A Survey with hosts and seats, and no ports yet.
Survey seat_ranks(const std::vector<RankCard>& cards);

/// Verbs, unless the settings ask for another transport; null if they ask for no RDMA.
std::shared_ptr<transport::RdmaTransport> load_rdma(const control::Settings& settings);

struct LocalHost {
  HostCard card;
  std::shared_ptr<transport::RdmaTransport> rdma;
};
/// Looks at this host's seats and, if `with_ports`, its ports.
LocalHost inspect_host(const Host& host, const std::vector<RankCard>& cards,
                       const control::Settings& settings, bool with_ports);
/// `cards` are by rank. Throws if one is malformed.
void add_host_cards(Survey& survey, std::vector<HostCard> cards);

}  // namespace meshccl::discovery
