// One host's probe sockets. It answers other hosts whenever it is served, which every wait does.
#pragma once

#include <map>
#include <set>

#include "lib/control/meeting.hpp"
#include "lib/discovery/probe.hpp"
#include "lib/os/datagram.hpp"

namespace meshccl::discovery {

/// A probe and its answer crossed between these ports.
struct Sighting {
  PortId mine = kNoPort, theirs = kNoPort;
  bool ipv4 = false, scoped = false;
  auto operator<=>(const Sighting&) const = default;
};

/// From one of this host's ports to an address of another host's.
struct Aim {
  PortId from = kNoPort;
  AddressPair addresses;
  int host = 0;
};

/// The echoes that one port has had.
struct Echoes {
  std::uint32_t count = 0;
  std::uint32_t largest = 0;
  std::int64_t round_trip_ns = 0;  ///< The least, without the time that the far process took.
};

/// A rank that is not its host's lowest has one with no ports, which does nothing.
class Prober final : public control::Chore {
 public:
  /// `ports` are this host's, in order. All sockets get one UDP port.
  Prober(const std::vector<Port>& ports, const control::Secret& job_key);
  std::uint16_t udp_port() const { return udp_port_; }
  /// Once the ports have their ids. The survey must outlive this.
  void attach(const Survey& survey, int host);
  bool owns(PortId port) const;

  void watch(os::Waiter& waiter) const override;
  void serve() override;
  /// Serves until `done` or the deadline; returns done().
  bool serve_until(os::Deadline deadline, const std::function<bool()>& done);

  /// `packet_bytes` of zero sends the smallest.
  void ping(const Aim& aim, int packet_bytes = 0);
  Echoes& echoes(PortId port) { return echoes_[port]; }
  const std::set<Sighting>& sightings() const { return sightings_; }

  struct Train {
    Aim aim;
    int packet_bytes = 0;
    std::uint32_t packets = 0;
  };
  /// Sends the trains at once, each from a different port. Empty if one got no report in time. The
  /// samples are on the receivers' clocks.
  std::vector<TrainRecord> run_trains(const std::vector<Train>& trains, os::Deadline deadline);

 private:
  struct Socket {
    os::Descriptor descriptor;
    PortId port;  ///< Until attach(), its place in the host's list.
    os::IpAddress address;
    std::uint32_t scope;
  };
  struct Arrivals {
    std::uint32_t train = 0, count = 0;
    std::vector<TrainSample> samples;
  };

  bool open_sockets(const std::vector<Port>& ports);
  const Socket* socket_for(const Aim& aim) const;
  int send(const Aim& aim, const Probe& probe, int packet_bytes = 0);
  bool is_announced(PortId port, const os::IpAddress& address) const;
  void handle(const Socket& socket, const Probe& probe, const os::Datagram& datagram);
  void note_echo(const Socket& socket, const Probe& echo, const os::Datagram& datagram);
  Probe report_on(const Probe& query);
  void send_cars(const std::vector<Train>& trains, std::vector<TrainRecord>& records,
                 os::Deadline deadline);

  control::Secret key_;
  std::vector<Socket> sockets_;
  std::uint16_t udp_port_ = 0;
  const Survey* survey_ = nullptr;
  int host_ = -1;
  std::string packet_;

  std::set<Sighting> sightings_;
  std::map<PortId, Echoes> echoes_;
  std::map<PortId, Arrivals> arrivals_;                 ///< By the sending port.
  std::map<PortId, std::vector<TrainSample>> reports_;  ///< On the present train, by own port.
  std::uint32_t train_ = 0;
};

}  // namespace meshccl::discovery
