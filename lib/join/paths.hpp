// Which transport each link uses, and by which addresses.
#pragma once

#include <span>

#include "lib/discovery/wiring.hpp"
#include "lib/join/link_connector.hpp"
#include "lib/join/processor_rates.hpp"

namespace meshccl::join {

/// The TCP ports on which one rank listens; 0 for none.
struct Listening {
  std::uint16_t anywhere = 0;
  std::vector<std::uint16_t> by_port;  ///< In the order of Host::ports; each bound to its device.
};

template <class Codec>
void fields(Codec& codec, Listening& value) {
  codec(value.anywhere, value.by_port);
}

/// It keeps references to what it is given.
class PathFinder {
 public:
  PathFinder(const discovery::Survey& survey, const discovery::Wiring& wiring,
             const Network& network, const control::Settings& settings)
      : survey_(survey), wiring_(wiring), network_(network), settings_(settings) {}

  Medium medium_of(const LinkSpec& link) const;
  /// The same on every rank.
  Carrier carrier() const;
  /// Whether the wiring has ports behind both its ends, and they hear each other.
  bool is_cabled(const LinkSpec& link) const;
  /// Opens, into `setup`, the listeners that `setup.rank` still lacks for these links.
  Listening listen(ConnectorSetup& setup, std::span<const LinkId> links) const;
  /// Puts their paths in `setup`, given every rank's listeners.
  void find_paths(ConnectorSetup& setup, std::span<const LinkId> links,
                  const std::vector<Listening>& listening) const;

 private:
  /// How the two ends of a link reach each other.
  enum class Way : std::uint8_t { Loopback, Cable, UnboundCable, Routed };

  discovery::PortId port_at(const LinkSpec& link, int side) const;
  Way way_of(const LinkSpec& link) const;
  LinkPath path_of(const LinkSpec& link, Rank rank, const Listening& theirs) const;
  void add_cable_route(LinkPath& path, discovery::PortId mine, discovery::PortId theirs,
                       const Listening& listening) const;

  const discovery::Survey& survey_;
  const discovery::Wiring& wiring_;
  const Network& network_;
  const control::Settings& settings_;
};

}  // namespace meshccl::join
