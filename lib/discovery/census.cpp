#include "lib/discovery/census.hpp"

#include <fmt/format.h>
#include <fnmatch.h>
#include <meshccl/meshccl.h>

#include <algorithm>
#include <map>
#include <set>

#include "lib/os/platform.hpp"
#include "topology/inventory/inventory.hpp"

namespace meshccl::discovery {
namespace {

constexpr std::size_t kMaxPortsPerHost = 256;
// IPv6 checks a new address for up to two seconds before it may be used.
constexpr std::chrono::seconds kNewAddressLimit{3};

std::vector<int> cpus_in(const RankCard& card) {
  std::vector<int> cpus;
  for (std::size_t bit = 0; bit < card.cpus.size() * 8; ++bit) {
    if (((card.cpus[bit / 8] >> (bit % 8)) & 1) != 0) cpus.push_back(static_cast<int>(bit));
  }
  return cpus;
}

// Each rank spreads itself evenly over the cores that it may use.
void count_cores(const std::vector<RankCard>& cards, Survey& survey) {
  constexpr std::uint64_t kWholeRank = 1 << 20;
  std::map<std::uint64_t, std::map<int, std::uint64_t>> load;
  std::uint64_t heaviest = 1;
  for (const RankCard& card : cards) {
    const std::vector<int> cpus = cpus_in(card);
    for (const int cpu : cpus) {
      heaviest = std::max(heaviest, load[card.machine][cpu] += kWholeRank / cpus.size());
    }
  }
  survey.ranks_per_core = static_cast<int>((heaviest + kWholeRank - 1) / kWholeRank);
  survey.cores_per_rank = load.empty() ? 1 : std::max(1, static_cast<int>(kWholeRank / heaviest));
  for (Host& host : survey.hosts) {
    host.cores = std::max(1, static_cast<int>(load[host.machine].size()));
  }
}

bool is_remote_address(const os::IpAddress& address) { return address && !address.is_loopback(); }

// Ranks on the root's host know no address of their own, so they take the one that others called.
os::IpAddress management_address(const Host& host, const std::vector<RankCard>& cards) {
  for (const Seat& seat : host.seats) {
    if (is_remote_address(cards[seat.rank].own_address)) return cards[seat.rank].own_address;
  }
  for (const RankCard& card : cards) {
    if (is_remote_address(card.root_address)) return card.root_address;
  }
  return os::IpAddress::loopback();
}

// A device that only carries an addressed VLAN is no second cable, whatever its link-local address.
bool only_carries_vlan(const os::Interface& device, const std::vector<os::Interface>& all,
                       const control::Settings& settings) {
  return !has_plain_address(device.addresses) &&
         std::any_of(all.begin(), all.end(), [&](const os::Interface& child) {
           return child.parent == device.name && child.up && has_plain_address(child.addresses) &&
                  could_be_port(child, settings);
         });
}

// A port with an older address to offer is not worth waiting for.
std::vector<os::Subnet> usable_addresses(const os::Interface& owner, os::Deadline deadline) {
  for (;;) {
    std::vector<os::Subnet> usable;
    for (const os::Subnet& subnet : owner.addresses) {
      if (os::is_usable(subnet.address, owner.index)) usable.push_back(subnet);
    }
    if (!usable.empty() || owner.addresses.empty() || !owner.carrier || os::has_passed(deadline)) {
      return usable;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

// Most bonds report the sum of their members, though one connection crosses only one of them.
Speed speed_of_one_flow(const os::Interface& owner, const std::vector<os::Interface>& all) {
  Speed speed = 0;
  for (const os::Interface& member : all) {
    if (member.master != owner.name || !member.carrier) continue;
    const Speed own = speed_of_one_flow(member, all);
    speed = owner.round_robin ? speed + own : std::max(speed, own);
  }
  return speed != 0 ? speed : owner.speed;
}

// The bond may lie under a bridge.
void add_bond_members(Port& port, const os::Interface& owner,
                      const std::vector<os::Interface>& all) {
  int plugged = 0;
  for (const os::Interface& member : all) {
    if (member.master != owner.name) continue;
    add_bond_members(port, member, all);
    if (owner.kind != "bond") continue;
    if (!member.carrier) port.unplugged_members.push_back(member.name);
    plugged += member.carrier ? 1 : 0;
  }
  if (plugged > 1 && !owner.round_robin) port.idle_members += plugged - 1;
}

void add_rdma_ports(const std::vector<transport::RdmaPort>& listed, std::vector<Port>& ports) {
  for (const transport::RdmaPort& rdma : listed) {
    // libfabric's tcp provider lists each interface as a device of the same name.
    if (rdma.device == rdma.interface) continue;
    auto port = std::find_if(ports.begin(), ports.end(),
                             [&](const Port& each) { return each.name == rdma.interface; });
    if (port == ports.end()) {
      if (!rdma.interface.empty() || !rdma.infiniband) continue;
      port = ports.insert(port, Port{});
      port->name = rdma.number == 1 ? rdma.device : fmt::format("{}/{}", rdma.device, rdma.number);
      port->carrier = rdma.active;
      port->mtu = rdma.mtu;
    }
    if (port->rdma_active) continue;
    // IP over Thunderbolt reports a speed of its own, which says nothing about RDMA.
    if (rdma.thunderbolt || (port->reported == 0 && rdma.infiniband)) port->reported = rdma.speed;
    port->rdma_device = rdma.device;
    port->rdma_number = rdma.number;
    port->rdma_active = rdma.active;
    port->infiniband = rdma.infiniband;
  }
}

void list_ports(LocalHost& local, const control::Settings& settings,
                const std::vector<os::Interface>& all) {
  const os::Deadline deadline = os::deadline_in(kNewAddressLimit);
  for (const os::Interface& each : all) {
    if (!could_be_port(each, settings) || only_carries_vlan(each, all, settings)) continue;
    local.card.ports.push_back({each.name, each.kind, each.up, each.carrier, each.wireless,
                                each.answers_any_arp, each.mtu, speed_of_one_flow(each, all),
                                usable_addresses(each, deadline)});
    add_bond_members(local.card.ports.back(), each, all);
  }
  try {
    local.rdma = load_rdma(settings);
    if (local.rdma) {
      add_rdma_ports(local.rdma->ports(), local.card.ports);
      local.card.host.rdma_trouble = local.rdma->trouble();
    }
  } catch (const Error& error) {
    if (settings.transport != control::TransportKind::Auto) throw;
    local.card.host.rdma_trouble = error.what();
  }
  if (local.card.ports.size() > kMaxPortsPerHost) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("this host has {} network ports and the limit is {}; leave some out "
                            "with MESHCCL_IGNORE",
                            local.card.ports.size(), kMaxPortsPerHost));
  }
}

void check_host_card(const HostCard& card, std::size_t seats) {
  const auto is_bus = [&](int bus) {
    return bus >= kNoBus && bus < static_cast<int>(card.host.buses.size());
  };
  control::Decoder::require(card.seat_buses.size() == seats &&
                            card.ports.size() <= kMaxPortsPerHost &&
                            std::all_of(card.seat_buses.begin(), card.seat_buses.end(), is_bus));
  for (const Port& port : card.ports) control::Decoder::require(is_bus(port.bus));
  int index = 0;
  for (const Bus& bus : card.host.buses)
    control::Decoder::require(is_bus(bus.parent) && bus.parent < index++);
}

std::vector<std::string> term_names() {
  std::vector<std::string> names = {"the version of meshccl", "the wiring in MESHCCL_TOPOLOGY"};
  for (const control::SettingInfo& row : control::describe_settings({})) {
    if (row.must_agree) names.push_back(row.name);
  }
  return names;
}

}  // namespace

bool could_be_port(const os::Interface& candidate, const control::Settings& settings) {
  const auto matches = [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), candidate.name.c_str(), 0) == 0;
  };
  // Virtual devices with no address abound on hosts that run containers.
  return !candidate.loopback && !candidate.tunnel && candidate.master.empty() &&
         candidate.kind != "ifb" &&
         (candidate.kind.empty() || candidate.kind == "veth" || candidate.kind == "ipoib" ||
          !candidate.addresses.empty()) &&
         std::none_of(settings.ignore.begin(), settings.ignore.end(), matches);
}

RankCard describe_rank(const control::Meeting& meeting, const control::Settings& settings,
                       const std::string& wiring) {
  RankCard card{os::host_name(), control::short_digest(os::host_identity()),
                control::short_digest(os::machine_identity())};
  for (const int cpu : os::usable_cpus()) {
    card.cpus.resize(cpu / 8 + 1);
    card.cpus.back() |= 1U << (cpu % 8);
  }
  card.terms = {fmt::format("{}.{}.{}", MESHCCL_MAJOR, MESHCCL_MINOR, MESHCCL_PATCH), wiring};
  for (const control::SettingInfo& row : control::describe_settings(settings)) {
    if (row.must_agree) card.terms.push_back(row.value);
  }
  card.own_address = meeting.own_address().ip;
  card.root_address = meeting.root_address().ip;
  card.seen_as = meeting.seen_as();
  return card;
}

void check_agreement(const std::vector<RankCard>& cards) {
  const std::vector<std::string> names = term_names();
  for (std::size_t term = 0; term < names.size(); ++term) {
    const auto value = [&](const RankCard& card) {
      return term < card.terms.size() && !card.terms[term].empty() ? card.terms[term] : "unset";
    };
    for (std::size_t rank = 1; rank < cards.size(); ++rank) {
      if (value(cards[rank]) == value(cards[0])) continue;
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("ranks differ in {}: it is {} for rank 0 on {} and {} for rank {} on "
                              "{}; make it the same everywhere",
                              names[term], value(cards[0]), cards[0].host_name, value(cards[rank]),
                              rank, cards[rank].host_name));
    }
  }
}

Survey seat_ranks(const std::vector<RankCard>& cards) {
  Survey survey;
  std::map<std::uint64_t, int> index_of;
  std::set<std::string> names;
  for (Rank rank = 0; rank < static_cast<Rank>(cards.size()); ++rank) {
    const RankCard& card = cards[rank];
    const auto known = index_of.emplace(card.host, static_cast<int>(survey.hosts.size()));
    if (known.second) {
      Host& host = survey.hosts.emplace_back();
      host.name = card.host_name;
      while (!names.insert(host.name).second) host.name += fmt::format("-{}", rank);
      host.machine = card.machine;
    }
    survey.hosts[known.first->second].seats.push_back({rank});
    survey.host_of.push_back(known.first->second);
  }
  for (Host& host : survey.hosts) {
    host.management = management_address(host, cards);
    for (const Seat& seat : host.seats) {
      const RankCard& card = cards[seat.rank];
      if (card.own_address == host.management && card.seen_as != card.own_address) {
        host.seen_as = card.seen_as;
      }
    }
  }
  count_cores(cards, survey);
  return survey;
}

std::shared_ptr<transport::RdmaTransport> load_rdma(const control::Settings& settings) {
  if (settings.transport == control::TransportKind::Fabric)
    return transport::load_fabric(settings.provider);
  if (settings.transport == control::TransportKind::Tcp ||
      settings.transport == control::TransportKind::Shm)
    return {};
  return transport::load_verbs(settings.send_only,
                               {settings.traffic_class, settings.service_level});
}

LocalHost inspect_host(const Host& host, const std::vector<RankCard>& cards,
                       const control::Settings& settings, bool with_ports) {
  LocalHost local;
  HostCard& card = local.card;
  std::vector<DeviceName> devices;
  if (with_ports) {
    const std::vector<os::Interface> all = os::list_interfaces();
    list_ports(local, settings, all);
    if (const os::Interface* owner = os::find_owner(all, {host.management})) {
      card.host.management_device = owner->name;
    }
    card.host.binds_to_devices = os::devices_share_ports();
    card.host.lockable_bytes = os::lockable_bytes();
    for (const Port& port : card.ports) {
      const auto same = std::find_if(all.begin(), all.end(), [&](const os::Interface& each) {
        return each.name == port.name;
      });
      devices.push_back(same != all.end() ? DeviceName{port.name, same->mac}
                                          : DeviceName{port.rdma_device});
    }
  }
  std::vector<std::vector<int>> cpus;
  cpus.reserve(host.seats.size());
  for (const Seat& seat : host.seats) cpus.push_back(cpus_in(cards[seat.rank]));
  Hardware hardware = read_hardware(devices, cpus);
  card.host.buses = std::move(hardware.buses);
  card.seat_buses = std::move(hardware.seat_buses);
  for (std::size_t i = 0; i < card.ports.size(); ++i) {
    const DeviceHardware& device = hardware.devices[i];
    Port& port = card.ports[i];
    port.bus = device.bus;
    port.driver = device.driver;
    if (!device.connector.empty()) port.connector = control::short_digest(device.connector);
    if (port.rdma_device.empty()) port.rdma_device = device.rdma_device;
  }
  return local;
}

void add_host_cards(Survey& survey, std::vector<HostCard> cards) {
  for (int index = 0; index < static_cast<int>(survey.hosts.size()); ++index) {
    Host& host = survey.hosts[index];
    HostCard& card = cards[host.leader()];
    check_host_card(card, host.seats.size());
    host.buses = std::move(card.host.buses);
    host.management_device = card.host.management_device;
    host.probe_port = card.host.probe_port;
    host.binds_to_devices = card.host.binds_to_devices;
    host.lockable_bytes = card.host.lockable_bytes;
    host.rdma_trouble = card.host.rdma_trouble;
    for (std::size_t i = 0; i < host.seats.size(); ++i) host.seats[i].bus = card.seat_buses[i];
    for (Port& port : card.ports) {
      port.host = index;
      host.ports.push_back(static_cast<PortId>(survey.ports.size()));
      survey.ports.push_back(std::move(port));
    }
  }
}

}  // namespace meshccl::discovery
