// Each port tries its candidates in ring order, a batch at a time, until one answers. If every
// port finds the next host on its segment, the sightings connect the segment. So a switch of any
// size costs about two probes a port, and nobody's neighbour table fills up.
#include "lib/discovery/reach.hpp"

#include <algorithm>

namespace meshccl::discovery {

template <class Codec>
void fields(Codec& codec, Sighting& value) {
  codec(value.mine, value.theirs, value.ipv4, value.scoped);
}

namespace {

constexpr std::size_t kScanBatch = 32;
// For a port that may be on a large switch, where each new neighbour costs a broadcast.
constexpr std::size_t kFirstLargeBatch = 2;
// A kernel answers ARP at once. The wait grows with the time that a barrier takes.
constexpr std::chrono::milliseconds kScanWait{40}, kLastScanWait{300}, kLongestScanWait{2000};

struct PortScan {
  PortId port;
  std::vector<Aim> candidates;
  std::size_t next = 0;
  bool second_chance;
};

// With some other address, a link-local one that finds nobody is most likely just not cabled here.
bool deserves_second_chance(const Port& port, bool scoped) {
  return !scoped || !has_plain_address(port.addresses);
}

// True if this was a second chance.
bool send_batch(Prober& prober, PortScan& scan) {
  const std::size_t total = scan.candidates.size();
  const bool again = scan.next == total;
  if (again) {
    scan.next = 0;
    scan.second_chance = false;
  }
  const std::size_t batch = scan.next == 0 && total > kScanBatch ? kFirstLargeBatch : kScanBatch;
  for (const std::size_t end = std::min(total, scan.next + batch); scan.next < end; ++scan.next) {
    prober.ping(scan.candidates[scan.next]);
  }
  return again;
}

void scan_ports(control::Gathering& meeting, Prober& prober, std::vector<PortScan> scans) {
  const auto is_answered = [&](const PortScan& scan) { return prober.echoes(scan.port).count > 0; };
  for (;;) {
    prober.serve();
    std::erase_if(scans, [&](const PortScan& scan) {
      return is_answered(scan) || (scan.next == scan.candidates.size() && !scan.second_chance);
    });
    const std::vector<std::size_t> busy = meeting.gather(scans.size(), &prober);
    if (*std::max_element(busy.begin(), busy.end()) == 0) return;
    bool last = false;
    for (PortScan& scan : scans) last = send_batch(prober, scan) || last;
    const auto start = std::chrono::steady_clock::now();
    meeting.barrier(&prober);
    const auto wait =
        (last ? kLastScanWait : kScanWait) + 2 * (std::chrono::steady_clock::now() - start);
    prober.serve_until(os::deadline_in(std::min<std::chrono::nanoseconds>(wait, kLongestScanWait)),
                       [&] { return std::all_of(scans.begin(), scans.end(), is_answered); });
    // After this, even a host that had no core has answered.
    meeting.barrier(&prober);
  }
}

void share_sightings(control::Gathering& meeting, Prober& prober, Survey& survey) {
  const std::vector<Sighting> mine(prober.sightings().begin(), prober.sightings().end());
  std::vector<std::array<PortId, 2>> pairs;
  for (const std::vector<Sighting>& list : meeting.gather(mine, &prober)) {
    for (const Sighting& sighting : list) {
      for (const PortId id : pairs.emplace_back(std::array{sighting.mine, sighting.theirs})) {
        control::Decoder::require(id >= 0 && id < static_cast<PortId>(survey.ports.size()));
        Port& port = survey.ports[id];
        port.ipv4_works = port.ipv4_works || sighting.ipv4;
        port.ipv6_works = port.ipv6_works || !(sighting.ipv4 || sighting.scoped);
      }
    }
  }
  join_segments(survey, pairs);
}

// The other hosts' ports that nobody has found, whatever their subnets. A socket that is bound to a
// device takes any IPv4 address to be on its link.
std::vector<Aim> unclaimed_candidates(const Survey& survey, PortId id) {
  const Port& port = survey.ports[id];
  const std::size_t count = survey.ports.size();
  std::vector<Aim> aims;
  for (std::size_t step = 1; step < count && !port.wireless; ++step) {
    const Port& other = survey.ports[(id + step) % count];
    if (other.host == port.host || !other.carrier || other.segment != kNoSegment) continue;
    for (const int version : {4, 6}) {
      const AddressPair pair{first_address(port, version), first_address(other, version)};
      if (pair.from && pair.to && !survey.has_address(port.host, pair.to)) {
        aims.push_back({id, pair, other.host});
      }
    }
  }
  return aims;
}

}  // namespace

std::vector<Aim> candidates_of(const Survey& survey, PortId id, bool scoped) {
  const Port& port = survey.ports[id];
  const std::size_t count = survey.ports.size();
  std::vector<Aim> aims;
  for (std::size_t step = 1; step < count; ++step) {
    const Port& other = survey.ports[(id + step) % count];
    if (other.host == port.host || !other.carrier) continue;
    // One address of each IP version is enough, though a host may have many.
    std::uint8_t versions = 0;
    for (const os::Subnet& theirs : other.addresses) {
      const os::IpAddress& to = theirs.address;
      const auto mine = std::find_if(port.addresses.begin(), port.addresses.end(),
                                     [&](const os::Subnet& subnet) { return subnet.contains(to); });
      const std::uint8_t bit = to.version == 4 ? 1 : 2;
      if (mine == port.addresses.end() || to.is_scoped() != scoped || (versions & bit) != 0)
        continue;
      // A packet to an address that this host has too, as on docker0, would never leave.
      if (scoped ? mine->address == to : survey.has_address(port.host, to)) continue;
      versions |= bit;
      aims.push_back({id, {mine->address, to}, other.host});
    }
  }
  return aims;
}

void find_segments(control::Gathering& meeting, Prober& prober, Survey& survey) {
  // The addresses that somebody configured go first. Link-local IPv6 then saves a port that has
  // none, or whose cable is not where its subnet expects. Last come ends that share no subnet.
  enum class Pass { Subnets, LinkLocal, Unclaimed };
  const auto is_unclaimed = [](const Port& port) {
    return port.carrier && port.segment == kNoSegment;
  };
  for (const Pass pass : {Pass::Subnets, Pass::LinkLocal, Pass::Unclaimed}) {
    if (std::none_of(survey.ports.begin(), survey.ports.end(), is_unclaimed)) return;
    const bool scoped = pass == Pass::LinkLocal;
    std::vector<PortScan> scans;
    for (const PortId port : survey.home_of(meeting.rank()).ports) {
      if (!prober.owns(port) || survey.ports[port].segment != kNoSegment) continue;
      std::vector<Aim> aims = pass == Pass::Unclaimed ? unclaimed_candidates(survey, port)
                                                      : candidates_of(survey, port, scoped);
      const bool again = pass != Pass::Unclaimed && !aims.empty() && aims.size() <= kScanBatch &&
                         deserves_second_chance(survey.ports[port], scoped);
      scans.push_back({port, std::move(aims), 0, again});
    }
    scan_ports(meeting, prober, std::move(scans));
    share_sightings(meeting, prober, survey);
  }
}

}  // namespace meshccl::discovery
