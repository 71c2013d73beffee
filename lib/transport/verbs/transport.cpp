// Opens devices, and connects queue pairs through offers that the two ends swap.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <random>

#include "lib/transport/queue/queue_link.hpp"
#include "lib/transport/verbs/address.hpp"
#include "lib/transport/verbs/queues.hpp"
#include "lib/transport/verbs/removal_watch.hpp"

namespace meshccl::transport {
namespace {

/// The IPv6, UDP and InfiniBand headers and the checksum around a RoCE v2 packet's payload.
constexpr int kRoceOverheadBytes = 80;

struct VerbsOffer {
  QueueTerms terms;
  VerbsGid gid{};
  std::array<std::uint32_t, 2> queue_numbers{};
  /// Random, so that late packets of an earlier connection with the same queue numbers are dropped.
  std::uint32_t first_packet = 0;
  std::uint16_t lid = 0;
  std::uint8_t mtu = 0;  ///< An ibv_mtu.
  std::uint8_t infiniband = 0;
  std::uint32_t global = 0;  ///< Its packets need GIDs: all but a physical InfiniBand port's do.
};

VerbsOffer begin_offer(const VerbsDevice& device, int number, const EndpointRequest& request) {
  const ibv_port_attr port = device.port(number);
  const bool infiniband = is_infiniband(device, port);
  if (port.state != IBV_PORT_ACTIVE || device.pd() == nullptr) {
    throw Error(ErrorCode::System,
                fmt::format("{} port {} is not active; check the cable{}", device.name(), number,
                            infiniband ? ", and that a subnet manager (opensm) runs on it" : ""));
  }
  VerbsOffer offer{
      .terms = propose_terms(request.links, device.send_only(), device.limits().max_sge >= 2),
      .gid = infiniband ? infiniband_gid(device, number) : find_source(device, number, request).gid,
      .first_packet = std::random_device()() & 0xffffff,
      .lid = port.lid,
      .mtu = static_cast<std::uint8_t>(port.active_mtu),
      .infiniband = infiniband,
      .global = !infiniband || requires_grh(port)};
  if (device.thunderbolt() && !device.api().thunderbolt_sends_long) {
    offer.terms.halvings = kMaxHalvings;
  }
  // MLX is known to work there with this MTU, whatever the port reports.
  if (device.thunderbolt()) offer.mtu = std::min<std::uint8_t>(offer.mtu, IBV_MTU_1024);
  if (!infiniband && !device.thunderbolt() && request.path_mtu > 0) {
    while (offer.mtu > IBV_MTU_256 && (128 << offer.mtu) + kRoceOverheadBytes > request.path_mtu) {
      --offer.mtu;
    }
  }
  if (port.max_msg_sz != 0 && port.max_msg_sz < QueueLayout(offer.terms)[Lane::Bulk].stride) {
    device.refuse("send whole frames", EMSGSIZE, "; set MESHCCL_TRANSPORT=tcp");
  }
  return offer;
}

class VerbsEndpoint final : public Endpoint {
 public:
  VerbsEndpoint(const std::shared_ptr<VerbsDevice>& device, int port, EndpointRequest request,
                PacketMarks marks, const std::shared_ptr<Discards>& discards)
      : device_(device),
        port_(port),
        request_(std::move(request)),
        marks_(device->thunderbolt() ? PacketMarks{} : marks),
        mine_(begin_offer(*device, port, request_)),
        buffer_(device, QueueLayout(mine_.terms).bytes),
        queues_(std::make_unique<VerbsQueues>(device, port, QueueLayout(mine_.terms), discards)) {
    for (const Lane lane : kLanes) mine_.queue_numbers[lane_index(lane)] = queues_->number(lane);
    while (!queues_->can_hold(QueueLayout(mine_.terms))) {
      if (mine_.terms.halvings == kMaxHalvings) {
        device->refuse("get queues that are deep enough", ENOSPC, "; set MESHCCL_TRANSPORT=tcp");
      }
      ++mine_.terms.halvings;
    }
  }

  std::string offer() const override { return encode_offer(mine_); }

  /// Only the kernel's search for the peer's MAC address takes time, and it has its own limit.
  std::unique_ptr<Link> connect(const std::string& peer_offer,
                                std::chrono::milliseconds /*limit*/) override {
    if (!queues_) throw Error(ErrorCode::Internal, "a verbs endpoint was connected twice");
    const auto theirs = decode_offer<VerbsOffer>(peer_offer);
    const QueueTerms terms = agree_terms(mine_.terms, theirs.terms);
    ibv_qp_attr path = path_to(theirs);
    for (const Lane lane : kLanes) {
      path.dest_qp_num = theirs.queue_numbers[lane_index(lane)];
      if (const int error = queues_->connect(lane, path)) {
        device_->refuse(theirs.infiniband ? fmt::format("reach LID {}", theirs.lid)
                                          : "reach " + gid_text(theirs.gid),
                        error, "; check the cable and the addresses at both ends");
      }
    }
    // Receives are posted only now, since Apple's driver refuses them any earlier.
    return make_queue_link(terms.send_only ? "verbs-uc" : "verbs", terms, std::move(buffer_),
                           std::move(queues_));
  }

 private:
  ibv_qp_attr path_to(const VerbsOffer& theirs) const {
    if (theirs.infiniband != mine_.infiniband || is_ipv4(theirs.gid) != is_ipv4(mine_.gid) ||
        theirs.mtu < IBV_MTU_256) {
      throw Error(ErrorCode::InvalidUsage,
                  device_->name() +
                      " and its peer are addressed differently (InfiniBand, IPv4 or "
                      "IPv6); set both ends of the cable up alike");
    }
    ibv_qp_attr path{.path_mtu = static_cast<ibv_mtu>(std::min(mine_.mtu, theirs.mtu)),
                     .rq_psn = theirs.first_packet,
                     .sq_psn = mine_.first_packet};
    path.ah_attr.port_num = port_;
    path.ah_attr.dlid = theirs.lid;
    path.ah_attr.sl = marks_.service_level;
    if (!mine_.global && !theirs.global) return path;

    EndpointRequest offered = request_;
    offered.address = gid_text(mine_.gid);
    path.ah_attr.is_global = 1;
    path.ah_attr.grh.traffic_class = marks_.traffic_class;
    path.ah_attr.grh.sgid_index =
        mine_.infiniband ? 0 : find_source(*device_, port_, offered).index;
    path.ah_attr.grh.hop_limit = device_->thunderbolt() ? 1 : 64;
    std::memcpy(path.ah_attr.grh.dgid.raw, theirs.gid.data(), theirs.gid.size());
    return path;
  }

  std::shared_ptr<VerbsDevice> device_;
  int port_;
  EndpointRequest request_;
  PacketMarks marks_;
  VerbsOffer mine_;
  LinkBuffer buffer_;
  std::unique_ptr<VerbsQueues> queues_;
};

class VerbsTransport final : public RdmaTransport {
 public:
  VerbsTransport(bool force_send_only, PacketMarks marks)
      : force_send_only_(force_send_only), marks_(marks) {}

  std::vector<RdmaPort> ports() override {
    std::vector<RdmaPort> all;
    for (auto& entry : scan().ports) all.push_back(std::move(entry.second));
    return all;
  }

  std::string trouble() override { return scan().trouble; }

  std::unique_ptr<Endpoint> open(const EndpointRequest& request) override {
    const bool by_interface = request.device.empty();
    const Scan found = scan();
    for (const auto& [device, port] : found.ports) {
      if (by_interface ? port.interface.empty() || port.interface != request.interface
                       : port.device != request.device || port.number != request.number) {
        continue;
      }
      auto endpoint =
          std::make_unique<VerbsEndpoint>(device, port.number, request, marks_, discards_);
      if (!device->send_only()) registry_->attach(device);
      return endpoint;
    }
    throw Error(ErrorCode::System,
                fmt::format("no RDMA port {}; {}",
                            by_interface ? "is behind " + request.interface
                                         : fmt::format("{} of {} exists", request.number, request.device),
                            found.trouble.empty() ? "see `rdma link` (Docker: --device "
                                                    "/dev/infiniband --network host)"
                                                  : found.trouble));
  }

  std::shared_ptr<void> register_memory(void* data, std::size_t bytes) override {
    return force_send_only_ ? nullptr : registry_->add(data, bytes);
  }

 private:
  struct Scan {
    std::vector<std::pair<std::shared_ptr<VerbsDevice>, RdmaPort>> ports;
    std::string trouble;  ///< Why a listed device is not among them.
  };

  /// Lists afresh, since devices come and go, and opens the new ones. One that fails hides no
  /// other.
  Scan scan() {
    const std::lock_guard lock(mutex_);
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(api_.get_device_list(&count),
                                                                    api_.free_device_list);
    Scan found;
    // One that has gone may be dropped here before the watch has seen to it.
    for (const auto& device : devices_) device->give_up_if_removed();
    std::vector<std::shared_ptr<VerbsDevice>> usable;
    for (ibv_device* listed : std::span(list.get(), list ? count : 0)) {
      const auto known = std::find_if(devices_.begin(), devices_.end(), [&](const auto& device) {
        return device->context()->device == listed && !device->is_stale();
      });
      try {
        const auto device = known != devices_.end()
                                ? *known
                                : std::make_shared<VerbsDevice>(api_, listed, force_send_only_);
        for (RdmaPort& port : describe_ports(*device))
          found.ports.emplace_back(device, std::move(port));
        usable.push_back(device);
        if (!removals_ && device->shows_removal()) removals_.emplace([this] { close_removed(); });
      } catch (const Error& error) {
        found.trouble = error.what();
      }
    }
    devices_ = std::move(usable);
    return found;
  }

  /// A device closes once its links have gone too.
  void close_removed() {
    const std::lock_guard lock(mutex_);
    std::erase_if(devices_, [](const auto& device) { return device->give_up_if_removed(); });
  }

  const VerbsApi api_;
  const bool force_send_only_;
  const PacketMarks marks_;
  const std::shared_ptr<MemoryRegistry> registry_ = std::make_shared<MemoryRegistry>();
  const std::shared_ptr<Discards> discards_ = std::make_shared<Discards>();
  std::mutex mutex_;
  std::vector<std::shared_ptr<VerbsDevice>> devices_;
  std::optional<RemovalWatch> removals_;  ///< It is last, so that its thread ends first.
};

}  // namespace

std::shared_ptr<RdmaTransport> load_verbs(bool force_send_only, PacketMarks marks) {
  return std::make_shared<VerbsTransport>(force_send_only, marks);
}

}  // namespace meshccl::transport
