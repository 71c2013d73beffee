// Set-up for the transports that connect by exchanging an address out of band: verbs and libfabric.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "lib/transport/link.hpp"

namespace meshccl::transport {

/// One port of an RDMA device.
struct RdmaPort {
  std::string device;  ///< "rocep1s0f0"
  int number = 1;
  std::string interface;  ///< The network interface behind it; empty if there is none.
  bool active = false;
  bool infiniband = false;  ///< Addressed by LID, and usable with no IP address.
  bool send_only = false;   ///< The device has UC queue pairs alone.
  bool thunderbolt = false;
  std::uint64_t speed = 0;  ///< As reported, in bits per second.
  int mtu = 0;
};

struct EndpointRequest {
  std::string interface;  ///< The local interface that the cable is plugged into; may be empty.
  std::string address;    ///< Its numeric IPv4 or IPv6 address on that cable; may be empty.
  std::string device;     ///< With `number`, names the port where there is no interface.
  int number = 1;
  int path_mtu = 0;      ///< The largest IP packet that crosses the cable; 0 if unknown.
  bool passive = false;  ///< True at exactly one end.
  int links = 1;         ///< How many links this rank may open, to share out buffer memory.
};

/// Half of a link. Both ends make one, swap offer()s, call connect(), and then tell each other so
/// before either sends.
class Endpoint {
 public:
  virtual ~Endpoint() = default;
  /// At most 512 bytes.
  virtual std::string offer() const = 0;
  /// Throws an Error that names the cause and the remedy.
  virtual std::unique_ptr<Link> connect(const std::string& peer_offer,
                                        std::chrono::milliseconds limit) = 0;
};

/// Thread-safe. Links and registrations keep alive what they need of it.
class RdmaTransport {
 public:
  virtual ~RdmaTransport() = default;
  virtual std::vector<RdmaPort> ports() = 0;
  /// Why a device is missing from ports(); empty if none is.
  virtual std::string trouble() { return {}; }
  /// Resolves addresses afresh. Throws an Error that names the cause and the remedy.
  virtual std::unique_ptr<Endpoint> open(const EndpointRequest& request) = 0;
  /// See Connector::register_memory.
  virtual std::shared_ptr<void> register_memory(void* data, std::size_t bytes) = 0;
};

/// How packets are marked for a switch's queues. A lossless switch protects only certain marks.
struct PacketMarks {
  std::uint8_t traffic_class = 0;  ///< RoCE's: four times the DSCP, plus the two bits of ECN.
  std::uint8_t service_level = 0;  ///< InfiniBand's, from 0 to 15.
};

/// Each loads its library with dlopen, and throws if that is missing.
std::shared_ptr<RdmaTransport> load_verbs(bool force_send_only = false, PacketMarks marks = {});
/// `provider` is "tcp", "verbs", or empty for verbs where the port has it and tcp elsewhere.
std::shared_ptr<RdmaTransport> load_fabric(const std::string& provider);

}  // namespace meshccl::transport
