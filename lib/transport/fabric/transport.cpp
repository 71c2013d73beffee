// Connects libfabric endpoints: the passive end listens, and the other dials it once per lane.
#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <map>
#include <random>

#include "lib/os/address.hpp"
#include "lib/transport/fabric/queues.hpp"
#include "lib/transport/queue/queue_link.hpp"
#include "lib/transport/rdma.hpp"

namespace meshccl::transport {
namespace {

/// Sent with a connection request, so that only whoever saw the offer is accepted.
struct FabricTicket {
  std::array<std::uint32_t, 4> secret{};
  std::uint32_t lane = 0;
};

struct FabricOffer {
  QueueTerms terms;
  std::array<char, 8> provider{};
  std::array<std::uint32_t, 4> secret{};
  std::array<std::uint8_t, 16> address{};  ///< An IPv4 address takes the first four.
  std::uint16_t port = 0;                  ///< In network order; zero at the end that dials.
  std::uint16_t ipv6 = 0;
};

/// The scope of a link-local address, the peer's too, is the local interface.
std::string socket_address(const FabricOffer& offer, const std::string& interface) {
  os::SocketAddress address{.ip = {.bytes = offer.address}, .port = ntohs(offer.port)};
  address.ip.version = offer.ipv6 ? 6 : 4;
  if (address.ip.is_scoped()) address.scope = ::if_nametoindex(interface.c_str());
  sockaddr_storage native{};
  const socklen_t length = address.to_native(native);
  return {reinterpret_cast<const char*>(&native), length};
}

FabricOffer begin_fabric_offer(const EndpointRequest& request) {
  FabricOffer offer{.terms = propose_terms(request.links, false, true)};
  const auto ip = os::IpAddress::parse(request.address.substr(0, request.address.find('%')));
  if (!ip) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("libfabric connects by IP address, and {}{} has none ('{}'); give it "
                            "one, or set MESHCCL_TRANSPORT=verbs",
                            request.interface, request.device, request.address));
  }
  offer.address = ip.bytes;
  offer.ipv6 = ip.version == 6;
  std::random_device random;
  for (std::uint32_t& word : offer.secret) word = random();
  return offer;
}

class FabricEndpoint final : public Endpoint {
 public:
  FabricEndpoint(const std::shared_ptr<FabricDomain>& domain, FabricInfo info,
                 const FabricOffer& mine, const EndpointRequest& request)
      : domain_(domain),
        api_(domain->api()),
        info_(std::move(info)),
        mine_(mine),
        interface_(request.interface),
        buffer_(domain, QueueLayout(mine.terms).bytes),
        queues_(std::make_unique<FabricQueues>(domain, QueueLayout(mine.terms))) {
    if (request.passive) listen();
  }

  std::string offer() const override { return encode_offer(mine_); }

  std::unique_ptr<Link> connect(const std::string& peer_offer,
                                std::chrono::milliseconds limit) override {
    if (!queues_) throw Error(ErrorCode::Internal, "a libfabric endpoint was connected twice");
    const auto deadline = std::chrono::steady_clock::now() + limit;
    const auto theirs = decode_offer<FabricOffer>(peer_offer);
    const QueueTerms terms = agree_terms(mine_.terms, theirs.terms);
    if (theirs.provider != mine_.provider || theirs.ipv6 != mine_.ipv6) {
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("this end uses libfabric's {} provider over IPv{} and the peer does "
                              "not; set the same MESHCCL_PROVIDER on every rank",
                              mine_.provider.data(), mine_.ipv6 ? 6 : 4));
    }
    if (!listener_) dial(theirs);
    for (std::size_t connected = 0; connected < kLanes.size();) connected += next_event(deadline);
    listener_.reset();
    return make_queue_link("fabric", terms, std::move(buffer_), std::move(queues_));
  }

 private:
  void listen() {
    fid_pep* listener = nullptr;
    api_.check(fi_passive_ep(domain_->fabric(), info_.get(), &listener, nullptr),
               "create a listener");
    listener_.reset(listener);
    api_.check(fi_pep_bind(listener, &queues_->events()->fid, 0), "bind a listener");
    api_.check(fi_listen(listener), "listen");
    sockaddr_in6 bound{};  // The port is in the same place in both families.
    std::size_t bytes = sizeof bound;
    api_.check(fi_getname(&listener->fid, &bound, &bytes), "name a listener");
    mine_.port = bound.sin6_port;
  }

  void dial(const FabricOffer& theirs) {
    const std::string peer = socket_address(theirs, interface_);
    const FabricInfo route =
        api_.search(mine_.provider.data(), socket_address(mine_, interface_), peer);
    if (!route) api_.check(-FI_EHOSTUNREACH, "find a route to the peer");
    for (const Lane lane : kLanes) {
      FabricTicket& ticket = tickets_[lane_index(lane)];
      ticket = {theirs.secret, static_cast<std::uint32_t>(lane)};
      api_.check(fi_connect(queues_->create(lane, *route), peer.data(), &ticket, sizeof ticket),
                 "connect to the peer");
    }
  }

  /// True if the event was that a lane is connected.
  bool next_event(std::chrono::steady_clock::time_point deadline) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) {
      throw Error(ErrorCode::Timeout, "libfabric did not connect on " + domain_->name() +
                                          " in time; check the cable and the firewall");
    }
    alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + 256> entry{};
    std::uint32_t event = 0;
    const ssize_t bytes = fi_eq_sread(queues_->events(), &event, entry.data(), entry.size(),
                                      static_cast<int>(left.count()), 0);
    if (bytes == -FI_EAGAIN || bytes == -FI_ETIMEDOUT || bytes == -FI_EINTR) return false;
    if (bytes == -FI_EAVAIL) {
      fi_eq_err_entry error{};
      api_.check(fi_eq_readerr(queues_->events(), &error, 0), "read an error");
      // A stranger's broken request is an error of the listener, and no reason to stop.
      if (listener_ && error.fid == &listener_->fid) return false;
      api_.check(-std::abs(error.err), "connect to the peer");
      return false;
    }
    api_.check(bytes, "wait for a connection");
    if (event == FI_SHUTDOWN) api_.check(-FI_ECONNRESET, "connect to the peer");
    if (event == FI_CONNREQ) admit(*reinterpret_cast<fi_eq_cm_entry*>(entry.data()));
    return event == FI_CONNECTED;
  }

  /// The entry was zeroed, so a request with too short a ticket has the wrong one.
  void admit(const fi_eq_cm_entry& request) {
    const FabricInfo info(request.info, api_.freeinfo);
    FabricTicket ticket;
    std::memcpy(&ticket, request.data, sizeof ticket);
    if (ticket.secret != mine_.secret || ticket.lane >= kLanes.size() ||
        queues_->endpoint(kLanes[ticket.lane])) {
      fi_reject(listener_.get(), info->handle, nullptr, 0);
      return;
    }
    api_.check(fi_accept(queues_->create(kLanes[ticket.lane], *info), nullptr, 0),
               "accept the peer");
  }

  std::shared_ptr<FabricDomain> domain_;
  const FabricApi& api_;
  FabricInfo info_;
  FabricOffer mine_;
  std::string interface_;
  std::array<FabricTicket, 2> tickets_;  ///< A provider may read them until it has connected.
  LinkBuffer buffer_;
  std::unique_ptr<FabricQueues> queues_;
  FabricHandle<fid_pep> listener_;
};

/// The interface that has the address `local`; empty if none has.
std::string interface_with(const sockaddr* local, const ifaddrs* list) {
  const os::IpAddress wanted = os::SocketAddress::from_native(local).ip;
  for (; wanted && list; list = list->ifa_next) {
    const sockaddr* address = list->ifa_addr;
    if (!address || address->sa_family != local->sa_family) continue;
    if (os::SocketAddress::from_native(address).ip == wanted) return list->ifa_name;
  }
  return "";
}

class FabricTransport final : public RdmaTransport {
 public:
  explicit FabricTransport(const std::string& provider) {
    if (provider != "tcp") providers_.emplace_back("verbs");
    if (provider != "verbs") providers_.emplace_back("tcp");
  }

  /// One per interface that has an address, under the first provider that serves it.
  std::vector<RdmaPort> ports() override {
    ifaddrs* list = nullptr;
    if (::getifaddrs(&list) != 0) return {};
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(list, ::freeifaddrs);
    std::vector<RdmaPort> all;
    for (const std::string& provider : providers_) {
      const FabricInfo found = api_.search(provider, {});
      for (const fi_info* info = found.get(); info; info = info->next) {
        const std::string name = interface_with(static_cast<sockaddr*>(info->src_addr), list);
        const auto same = [&](const RdmaPort& port) { return port.interface == name; };
        if (name.empty() || std::any_of(all.begin(), all.end(), same)) continue;
        all.push_back({.device = info->domain_attr->name, .interface = name, .active = true});
      }
    }
    return all;
  }

  std::unique_ptr<Endpoint> open(const EndpointRequest& request) override {
    FabricOffer offer = begin_fabric_offer(request);
    for (const std::string& provider : providers_) {
      FabricInfo info = api_.search(provider, socket_address(offer, request.interface));
      if (!info) continue;
      provider.copy(offer.provider.data(), offer.provider.size() - 1);
      const auto domain = domain_of(*info);
      return std::make_unique<FabricEndpoint>(domain, std::move(info), offer, request);
    }
    throw Error(ErrorCode::System,
                fmt::format("libfabric has no {} provider for {} on {}; see `fi_info -t FI_EP_MSG`",
                            providers_.size() == 1 ? providers_[0] : "verbs or tcp",
                            request.address, request.interface));
  }

  std::shared_ptr<void> register_memory(void* data, std::size_t bytes) override {
    return registry_->add(data, bytes);
  }

 private:
  std::shared_ptr<FabricDomain> domain_of(fi_info& info) {
    const std::lock_guard lock(mutex_);
    auto& domain = domains_[fmt::format("{} {} {}", info.fabric_attr->prov_name,
                                        info.fabric_attr->name, info.domain_attr->name)];
    if (!domain) domain = std::make_shared<FabricDomain>(api_, info);
    registry_->attach(domain);
    return domain;
  }

  const FabricApi api_;
  std::vector<std::string> providers_;  ///< In order of preference.
  const std::shared_ptr<MemoryRegistry> registry_ = std::make_shared<MemoryRegistry>();
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<FabricDomain>> domains_;
};

}  // namespace

std::shared_ptr<RdmaTransport> load_fabric(const std::string& provider) {
  if (!provider.empty() && provider != "tcp" && provider != "verbs") {
    throw Error(ErrorCode::InvalidArgument,
                "meshccl runs on libfabric's tcp and verbs providers, not on '" + provider + "'");
  }
  return std::make_shared<FabricTransport>(provider);
}

}  // namespace meshccl::transport
