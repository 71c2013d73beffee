#include "lib/transport/fabric/domain.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "lib/os/platform.hpp"
#include "lib/transport/queue/library.hpp"

namespace meshccl::transport {
namespace {

/// Old enough for every distribution, and still served by libfabric 2.
constexpr std::uint32_t kFabricVersion = FI_VERSION(1, 9);

/// Libraries that libfabric depends on take over crash and termination signals as they load.
class SignalGuard {
 public:
  SignalGuard() {
    for (int signal = 1; signal < NSIG; ++signal) ::sigaction(signal, nullptr, &saved_[signal]);
  }
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard() {
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction now {};
      if (::sigaction(signal, nullptr, &now) == 0 && now.sa_handler != saved_[signal].sa_handler) {
        ::sigaction(signal, &saved_[signal], nullptr);
      }
    }
  }

 private:
  std::array<struct sigaction, NSIG> saved_{};
};

/// fi_freeinfo frees what an fi_info points to.
void* heap_copy(const char* data, std::size_t bytes) {
  void* copy = bytes == 0 ? nullptr : std::malloc(bytes);
  return copy ? std::memcpy(copy, data, bytes) : nullptr;
}

}  // namespace

FabricApi::FabricApi() {
  // One at a time, or a second thread would save the first one's stray handlers as the program's.
  static std::mutex loading;
  const std::lock_guard lock(loading);
  const SignalGuard guard;
  const LoadedLibrary library(
      os::fabric_library_name(),
      "install it with `apt install libfabric1`, or unset MESHCCL_TRANSPORT");
  library.need(getinfo, "fi_getinfo");
  library.need(dupinfo, "fi_dupinfo");
  library.need(freeinfo, "fi_freeinfo");
  library.need(fabric, "fi_fabric");
  library.need(strerror, "fi_strerror");
  search("tcp", {});  // The first search loads the providers.
}

FabricInfo FabricApi::search(const std::string& provider, const std::string& local,
                             const std::string& peer) const {
  const FabricInfo hints(dupinfo(nullptr), freeinfo);
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
  hints->mode = FI_RX_CQ_DATA;
  hints->ep_attr->type = FI_EP_MSG;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = ::strdup(provider.c_str());
  if (!local.empty()) {
    sockaddr address{};
    std::memcpy(&address, local.data(), sizeof address);
    hints->addr_format = address.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  }
  hints->src_addr = heap_copy(local.data(), hints->src_addrlen = local.size());
  hints->dest_addr = heap_copy(peer.data(), hints->dest_addrlen = peer.size());
  fi_info* found = nullptr;
  const int result = getinfo(kFabricVersion, nullptr, nullptr, 0, hints.get(), &found);
  return {result == 0 ? found : nullptr, freeinfo};
}

void FabricApi::check(std::int64_t result, const char* action) const {
  if (result >= 0) return;
  throw Error(ErrorCode::System, fmt::format("libfabric cannot {}: {}; FI_LOG_LEVEL=warn says more",
                                             action, strerror(static_cast<int>(-result))));
}

FabricDomain::FabricDomain(const FabricApi& api, fi_info& info)
    : api_(api),
      name_(info.domain_attr->name),
      virtual_addresses_((info.domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0) {
  fid_fabric* fabric = nullptr;
  api.check(api.fabric(info.fabric_attr, &fabric, nullptr), "open a fabric");
  fabric_.reset(fabric);
  fid_domain* domain = nullptr;
  api.check(fi_domain(fabric, &info, &domain, nullptr), "open a domain");
  domain_.reset(domain);
}

PinnedRegion FabricDomain::pin(std::byte* data, std::size_t bytes, bool peer_writes) {
  const std::uint64_t access = FI_SEND | FI_RECV | FI_WRITE | (peer_writes ? FI_REMOTE_WRITE : 0);
  fid_mr* region = nullptr;
  if (const int result =
          fi_mr_reg(domain(), data, bytes, access, 0, next_key_++, 0, &region, nullptr)) {
    throw_pin_error(name_, bytes, -result);
  }
  const MemoryKeys keys{reinterpret_cast<std::uintptr_t>(fi_mr_desc(region)), fi_mr_key(region),
                        virtual_addresses_ ? reinterpret_cast<std::uintptr_t>(data) : 0};
  return {data, bytes, keys, {region, FabricCloser()}};
}

}  // namespace meshccl::transport
