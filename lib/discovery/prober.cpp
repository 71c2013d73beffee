#include "lib/discovery/prober.hpp"

#include <net/if.h>

#include <algorithm>
#include <cerrno>

#include "lib/os/platform.hpp"

namespace meshccl::discovery {
namespace {

constexpr int kEthernetHeaderBytes = 14;
// Per socket and call, so that a flood cannot keep a rank from its other work.
constexpr int kDatagramsPerServing = 4096;

int ip_and_udp_bytes(const os::IpAddress& address) { return address.version == 4 ? 28 : 48; }

// A peer's clock readings may be anything, so sums of them wrap.
std::int64_t clock_sum(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

}  // namespace

Prober::Prober(const std::vector<Port>& ports, const control::Secret& job_key)
    : key_(control::derive_secret(job_key, "probes")) {
  // The number that the first socket gets may be in use on another device.
  for (int tries = 0; !open_sockets(ports); ++tries) {
    if (errno != EADDRINUSE || tries == 16) {
      throw Error(ErrorCode::System,
                  "cannot open a UDP socket to probe: " + os::describe_errno(errno));
    }
  }
}

// A socket on the wildcard address hears whatever comes in by its device, even if ARP has sent it
// there for a neighbouring port's address. That shows where the cable really goes.
bool Prober::open_sockets(const std::vector<Port>& ports) {
  sockets_.clear();
  udp_port_ = 0;
  const bool wildcard = !ports.empty() && os::devices_share_ports();
  for (PortId index = 0; index < static_cast<PortId>(ports.size()); ++index) {
    const Port& port = ports[index];
    const std::uint32_t scope = port.carrier ? ::if_nametoindex(port.name.c_str()) : 0;
    for (const os::Subnet& subnet : port.addresses) {
      const os::IpAddress address =
          wildcard ? os::IpAddress{subnet.address.version} : subnet.address;
      const auto is_same = [&](const Socket& other) {
        return other.address == address &&
               (other.port == index || !(wildcard || address.is_scoped()));
      };
      if (scope == 0 || std::any_of(sockets_.begin(), sockets_.end(), is_same)) continue;
      os::Descriptor descriptor = os::open_link_socket({address, udp_port_, scope}, port.name);
      if (!descriptor) return false;
      udp_port_ = os::local_address(descriptor.get()).port;
      sockets_.push_back({std::move(descriptor), index, address, scope});
    }
  }
  return true;
}

void Prober::attach(const Survey& survey, int host) {
  survey_ = &survey;
  host_ = host;
  for (Socket& socket : sockets_) socket.port = survey.hosts[host].ports[socket.port];
}

bool Prober::owns(PortId port) const {
  return std::any_of(sockets_.begin(), sockets_.end(),
                     [&](const Socket& socket) { return socket.port == port; });
}

void Prober::watch(os::Waiter& waiter) const {
  for (const Socket& socket : sockets_) waiter.watch(socket.descriptor.get());
}

void Prober::serve() {
  for (const Socket& socket : sockets_) {
    for (int count = 0; count < kDatagramsPerServing; ++count) {
      const std::optional<os::Datagram> datagram = os::receive_datagram(socket.descriptor.get());
      if (!datagram) break;
      const std::optional<Probe> probe = unseal_probe(datagram->bytes, key_);
      if (probe && is_announced(probe->from, datagram->from.ip)) handle(socket, *probe, *datagram);
    }
  }
}

bool Prober::serve_until(os::Deadline deadline, const std::function<bool()>& done) {
  for (;;) {
    const bool late = os::has_passed(deadline);
    serve();
    if (done()) return true;
    if (late) return false;
    os::Waiter waiter;
    watch(waiter);
    waiter.until(deadline);
    waiter.wait();
  }
}

bool Prober::is_announced(PortId port, const os::IpAddress& address) const {
  if (port < 0 || port >= static_cast<PortId>(survey_->ports.size())) return false;
  const int host = survey_->ports[port].host;
  return host != host_ && survey_->has_address(host, address);
}

const Prober::Socket* Prober::socket_for(const Aim& aim) const {
  for (const Socket& socket : sockets_) {
    if (socket.port == aim.from && (socket.address == aim.addresses.from ||
                                    socket.address == os::IpAddress{aim.addresses.from.version})) {
      return &socket;
    }
  }
  return nullptr;
}

int Prober::send(const Aim& aim, const Probe& probe, int packet_bytes) {
  const Socket* socket = socket_for(aim);
  if (socket == nullptr) return ENODEV;
  const std::string sealed = seal_probe(probe, key_);
  const auto size = static_cast<std::size_t>(
      std::max(static_cast<int>(sealed.size()), packet_bytes - ip_and_udp_bytes(aim.addresses.to)));
  packet_.resize(std::max(packet_.size(), size));
  sealed.copy(packet_.data(), sealed.size());
  return os::send_datagram(socket->descriptor.get(),
                           {aim.addresses.to, survey_->hosts[aim.host].probe_port, socket->scope},
                           {packet_.data(), size});
}

void Prober::ping(const Aim& aim, int packet_bytes) {
  send(aim,
       {.from = aim.from,
        .number = static_cast<std::uint32_t>(packet_bytes),
        .clock_ns = os::wall_clock_ns()},
       packet_bytes);
}

void Prober::handle(const Socket& socket, const Probe& probe, const os::Datagram& datagram) {
  const Aim back{socket.port, {socket.address, datagram.from.ip}, survey_->ports[probe.from].host};
  if (probe.kind == Probe::Kind::Ping) {
    send(back, {.kind = Probe::Kind::Echo,
                .from = socket.port,
                .asker = probe.from,
                .number = probe.number,
                .clock_ns = clock_sum(probe.clock_ns, os::wall_clock_ns() - datagram.arrived_ns)});
  } else if (probe.kind == Probe::Kind::Echo && owns(probe.asker)) {
    note_echo(socket, probe, datagram);
  } else if (probe.kind == Probe::Kind::Car) {
    Arrivals& arrivals = arrivals_[probe.from];
    if (arrivals.train != probe.number) arrivals = {probe.number, 0, {}};
    if (probe.sampled && arrivals.samples.size() < kMaxTrainSamples) {
      arrivals.samples.push_back({probe.sequence, arrivals.count, datagram.arrived_ns});
    }
    ++arrivals.count;
  } else if (probe.kind == Probe::Kind::Query) {
    Probe report = report_on(probe);
    report.from = socket.port;
    send(back, report);
  } else if (probe.kind == Probe::Kind::Report && probe.number == train_ && owns(probe.asker)) {
    for (TrainSample& sample : reports_[probe.asker] = probe.samples) {
      sample.arrived_ns = clock_sum(sample.arrived_ns, probe.clock_ns);
    }
  }
}

void Prober::note_echo(const Socket& socket, const Probe& echo, const os::Datagram& datagram) {
  const os::IpAddress& ip = datagram.from.ip;
  for (const PortId mine : {echo.asker, socket.port}) {
    sightings_.insert({mine, echo.from, ip.version == 4, ip.is_scoped()});
  }
  Echoes& echoes = echoes_[echo.asker];
  ++echoes.count;
  echoes.largest = std::max(echoes.largest, echo.number);
  if (echo.clock_ns <= 0 || echo.clock_ns >= datagram.arrived_ns) return;
  const std::int64_t round_trip = datagram.arrived_ns - echo.clock_ns;
  if (echoes.round_trip_ns == 0 || round_trip < echoes.round_trip_ns) {
    echoes.round_trip_ns = round_trip;
  }
}

Probe Prober::report_on(const Probe& query) {
  Probe report{.kind = Probe::Kind::Report, .asker = query.from, .number = query.number};
  const Arrivals& arrivals = arrivals_[query.from];
  if (arrivals.train != query.number || arrivals.samples.empty()) return report;
  report.clock_ns = arrivals.samples.front().arrived_ns;
  report.samples = arrivals.samples;
  for (TrainSample& sample : report.samples) sample.arrived_ns -= report.clock_ns;
  return report;
}

// The train that is least far along goes next, so that all of them fill their queues together.
void Prober::send_cars(const std::vector<Train>& trains, std::vector<TrainRecord>& records,
                       os::Deadline deadline) {
  std::vector<bool> blocked(trains.size());
  const auto progress = [&](std::size_t i) {
    return blocked[i] ? 1.0 : static_cast<double>(records[i].sent_ns.size()) / trains[i].packets;
  };
  while (!os::has_passed(deadline)) {
    std::size_t next = 0;
    for (std::size_t i = 1; i < trains.size(); ++i) next = progress(i) < progress(next) ? i : next;
    if (progress(next) < 1) {
      const Train& train = trains[next];
      const auto sequence = static_cast<std::uint32_t>(records[next].sent_ns.size());
      const Probe car{.kind = Probe::Kind::Car,
                      .from = train.aim.from,
                      .number = train_,
                      .sequence = sequence,
                      .sampled = sequence % (train.packets / kMaxTrainSamples + 1) == 0};
      const std::int64_t now = os::wall_clock_ns();
      // Any other failure shows as a loss.
      blocked[next] = send(train.aim, car, train.packet_bytes) == EAGAIN;
      if (!blocked[next]) records[next].sent_ns.push_back(now);
      continue;
    }
    if (std::find(blocked.begin(), blocked.end(), true) == blocked.end()) return;
    os::Waiter waiter;
    watch(waiter);
    for (std::size_t i = 0; i < trains.size(); ++i) {
      if (blocked[i]) waiter.watch(socket_for(trains[i].aim)->descriptor.get(), POLLOUT);
    }
    waiter.until(deadline);
    waiter.wait();
    serve();
    blocked.assign(trains.size(), false);
  }
}

std::vector<TrainRecord> Prober::run_trains(const std::vector<Train>& trains,
                                            os::Deadline deadline) {
  ++train_;
  reports_.clear();
  std::vector<TrainRecord> records(trains.size());
  for (std::size_t i = 0; i < trains.size(); ++i) {
    records[i].wire_bytes =
        static_cast<std::uint32_t>(trains[i].packet_bytes + kEthernetHeaderBytes);
    records[i].sent_ns.reserve(trains[i].packets);
  }
  send_cars(trains, records, deadline);
  const auto all_reported = [&] { return reports_.size() == trains.size(); };
  for (std::chrono::milliseconds pause(20); !all_reported(); pause *= 2) {
    if (os::has_passed(deadline)) return {};
    for (const Train& train : trains) {
      if (reports_.count(train.aim.from) != 0) continue;
      send(train.aim, {.kind = Probe::Kind::Query, .from = train.aim.from, .number = train_});
    }
    serve_until(std::min(deadline, os::deadline_in(pause)), all_reported);
  }
  for (std::size_t i = 0; i < trains.size(); ++i) records[i].samples = reports_[trains[i].aim.from];
  return records;
}

}  // namespace meshccl::discovery
